"""`icl_tasks.load`, which gives the numbers of a report as DataFrames."""

import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from icl_tasks.analysis.confidence import with_confidence
from icl_tasks.dataframes.effects import effect_differences, effects_by_dataset, mean_effects
from icl_tasks.dataframes.predictions import predictions_frame
from icl_tasks.errors import IclError, did_you_mean
from icl_tasks.report.comparisons import comparisons_of
from icl_tasks.report.curve_parts import curve_rows
from icl_tasks.report.curves import curves_of
from icl_tasks.report.model_effects import ModelEffects, effects_of
from icl_tasks.report.runs import Run, runs_of
from icl_tasks.report.scores import score_rows
from icl_tasks.report.series import series_of
from icl_tasks.results.reading import read_results

Folder = str | os.PathLike[str]


class Results:
    """Stored results as DataFrames. Each is made when it is first asked for."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._runs = runs

    def __repr__(self) -> str:
        models = ", ".join(dict.fromkeys(run.model for run in self._runs))
        return f"<{len(self._runs):,} results of {models or 'no model'}>"

    @cached_property
    def scores(self) -> pd.DataFrame:
        """A row for each model and task, with the columns of `scores.csv`."""
        return _frame(self._rows)

    @cached_property
    def effects(self) -> pd.DataFrame:
        """A row for each model and effect, averaged over datasets, with its 95% interval."""
        return mean_effects(self._effects)

    @cached_property
    def effects_by_dataset(self) -> pd.DataFrame:
        """A row for each model, effect and dataset."""
        return effects_by_dataset(self._effects)

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        """A row for each effect of a model or condition, less that of its reference."""
        return effect_differences(comparisons_of(series_of(self._runs)))

    @cached_property
    def curves(self) -> pd.DataFrame:
        """A row for each point of each learning curve, with the columns of `curves.csv`."""
        return _frame(curve_rows(curves_of(self._runs)))

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """A row for each model, task, seed and example."""
        return predictions_frame(self._runs, self._rows)

    def with_texts(self, **settings: Any) -> pd.DataFrame:
        """Gives the predictions with each example's `text`, which is read from its dataset.

        `settings`, such as `icl_data` or `icl_data_dir`, say where the data is if it has moved.
        """
        from icl_tasks.dataframes.texts import Texts  # the readers of data are slow to import

        return predictions_frame(self._runs, self._rows, Texts(settings).queries)

    def only(self, **values: Any) -> "Results":
        """Keeps the results that have a value, or one of a list, in these columns of `scores`."""
        kept = list(zip(self._runs, self._rows, strict=True))
        for column, value in values.items():
            wanted = list(value) if pd.api.types.is_list_like(value) else [value]
            if kept and column not in (columns := kept[0][1]):
                raise IclError(f"scores has no column {column!r}. {did_you_mean(column, columns)}")
            present = list(dict.fromkeys(row[column] for _, row in kept))
            if missing := [one for one in wanted if one not in present]:
                raise IclError(f"No result has {column}={missing[0]!r}. They have {present[:20]}.")
            kept = [(run, row) for run, row in kept if row[column] in wanted]
        return Results([run for run, _ in kept])

    @cached_property
    def _rows(self) -> list[dict[str, Any]]:
        return score_rows(self._runs)

    @cached_property
    def _effects(self) -> Sequence[ModelEffects]:
        return effects_of(series_of(self._runs))


def load(*folders: Folder | Iterable[Folder]) -> Results:
    """Reads the results in each `--output_path` of `icl-eval run` or `lm_eval`, or list of them."""
    lists = ([own] if isinstance(own, str | os.PathLike) else own for own in folders)
    paths = [Path(folder).expanduser() for own in lists for folder in own]
    if not (runs := read_runs(paths)):
        raise IclError(
            f"There are no results of icl_* tasks in {', '.join(map(str, paths)) or 'no folder'}. "
            "Name a folder that was the --output_path of icl-eval run or of lm_eval."
        )
    return Results(runs)


def _frame(rows: Sequence[dict[str, Any]]) -> pd.DataFrame:
    frame = pd.DataFrame(rows)
    empty = [name for name in frame if frame[name].isna().all()]
    return frame.astype(dict.fromkeys(empty, float))


def read_runs(paths: Sequence[Path]) -> list[Run]:
    # Predictions are read later, when a notebook may be in another directory.
    return runs_of(read_results([path.absolute() for path in paths], measure=with_confidence))
