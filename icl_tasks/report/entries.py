"""An alias of `runs.py`."""

from icl_tasks.report.runs import runs_of as entries_of

__all__ = ["entries_of"]
