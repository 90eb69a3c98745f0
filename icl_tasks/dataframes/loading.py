"""`icl_tasks.load`, which gives the frames that a report is made from."""

import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from icl_tasks.analysis.confidence import with_confidence
from icl_tasks.analysis.runs import Run, runs_of
from icl_tasks.analysis.table import Runs
from icl_tasks.dataframes.predictions import predictions_frame
from icl_tasks.errors import IclError, did_you_mean
from icl_tasks.experiments.scores import score_row
from icl_tasks.experiments.sections import analyses
from icl_tasks.report.document import Rows
from icl_tasks.results.reading import read_results

Folder = str | os.PathLike[str]

_BOUNDED = ("estimate", "low", "high")


class Results:
    """Stored results as DataFrames. Each is made when it is first asked for.

    Besides those below, each frame of a report's sections is an attribute, such as `effects`.
    """

    def __init__(self, runs: Sequence[Run]) -> None:
        self._runs = Runs(runs)

    def __repr__(self) -> str:
        models = ", ".join(dict.fromkeys(run.model for run in self._runs.rows))
        return f"<{len(self._runs.rows):,} results of {models or 'no model'}>"

    def __dir__(self) -> list[str]:
        return [*{*super().__dir__(), *(name for a in analyses() for name in a.frames)}]

    def __getattr__(self, name: str) -> pd.DataFrame:
        for analysis in (analysis for analysis in analyses() if name in analysis.frames):
            sections = analysis.sections(self._runs)
            for frame, columns in analysis.frames.items():
                rows = [row for section in sections for row in section.frames.get(frame, ())]
                vars(self)[frame] = _frame(rows, columns)
            return getattr(self, name)  # type: ignore[no-any-return]
        raise AttributeError(f"The results have no {name!r}. {did_you_mean(name, dir(self))}")

    @cached_property
    def scores(self) -> pd.DataFrame:
        """A row for each model and task, with the columns of `scores.csv`."""
        return _frame(self._rows)

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """A row for each model, task, seed and example."""
        return predictions_frame(self._runs.rows, self._rows)

    def with_texts(self, **settings: Any) -> pd.DataFrame:
        """Gives the predictions with each example's `text`, which is read from its dataset.

        `settings`, such as `icl_data` or `icl_data_dir`, say where the data is if it has moved.
        `demonstrations=True` adds the demonstrations that each seed showed.
        """
        from icl_tasks.dataframes.texts import Texts  # the readers of data are slow to import

        return predictions_frame(self._runs.rows, self._rows, Texts(settings).queries)

    def only(self, **values: Any) -> "Results":
        """Keeps the results that have a value, or one of a list, in these columns of `scores`."""
        kept = list(zip(self._runs.rows, self._rows, strict=True))
        for column, value in values.items():
            wanted = list(value) if pd.api.types.is_list_like(value) else [value]
            if kept and column not in (columns := {c for _, row in kept for c in row}):
                raise IclError(f"scores has no column {column!r}. {did_you_mean(column, columns)}")
            present = list(dict.fromkeys(row.get(column) for _, row in kept))
            if missing := [one for one in wanted if one not in present]:
                raise IclError(f"No result has {column}={missing[0]!r}. They have {present[:20]}.")
            kept = [(run, row) for run, row in kept if row.get(column) in wanted]
        return Results([run for run, _ in kept])

    @cached_property
    def _rows(self) -> Rows:
        return [*map(score_row, self._runs.rows)]


def load(*folders: Folder | Iterable[Folder], metric: str | None = None) -> Results:
    """Reads the results in each `--output_path` of `icl-eval run` or `lm_eval`, or list of them.

    `metric` is as `--metric` of `icl-eval report`.
    """
    lists = ([given] if isinstance(given, str | os.PathLike) else given for given in folders)
    paths = [Path(folder).expanduser() for listed in lists for folder in listed]
    if not (runs := read_runs(paths, metric)):
        raise IclError(
            f"There are no results of icl_* tasks in {', '.join(map(str, paths)) or 'no folder'}. "
            "Name a folder that was the --output_path of icl-eval run or of lm_eval."
        )
    return Results(runs)


def read_runs(paths: Sequence[Path], metric: str | None = None) -> list[Run]:
    # Predictions are read later, when a notebook may be in another directory.
    results = read_results([path.absolute() for path in paths], measure=with_confidence)
    return runs_of(results, metric)


def _frame(rows: Rows, columns: Sequence[str] = ()) -> pd.DataFrame:
    frame = pd.DataFrame(rows, columns=list(columns) or None)
    # A column with no value has no type. With no rows, those of text stay objects, to be searched.
    empty = [name for name in frame if frame[name].isna().all() and (rows or name in _BOUNDED)]
    return frame.astype(dict.fromkeys(empty, float))
