"""The old home of `Flags`."""

from icl_tasks.harness.setup import Flags as Flags
