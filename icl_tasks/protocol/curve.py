"""The old home of `shown_points`."""

from icl_tasks.experiments.curves import shown_points as shown_points
