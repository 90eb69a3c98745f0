"""The old home of `Marked`."""

from icl_tasks.experiments.task_vectors import Marked as Marked
