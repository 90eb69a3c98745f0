"""`icl_tasks.run`, which is `icl-eval run` for Python."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec

from icl_tasks.dataframes.loading import Results, read_runs
from icl_tasks.plugins import reload_plugins
from icl_tasks.study.run import run_study

Flags = ParamSpec("Flags")


def _with_results(study: Callable[Flags, list[Path]]) -> Callable[Flags, Results]:
    def run(*presets: Flags.args, **flags: Flags.kwargs) -> Results:
        """Runs what a study lacks, and gives all its results. Takes the flags of `icl-eval run`."""
        reload_plugins()
        return Results(read_runs(study(*presets, **flags)))

    vars(run)["__signature__"] = inspect.signature(study).replace(return_annotation=Results)
    return run


run = _with_results(run_study)
