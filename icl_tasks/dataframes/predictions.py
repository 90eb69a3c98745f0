"""Lays the stored tables of seeds by examples out as a row for each prediction."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from icl_tasks.analysis.confidence import probabilities
from icl_tasks.analysis.intervals import score_table
from icl_tasks.analysis.runs import Run
from icl_tasks.data.example import Example
from icl_tasks.errors import IclError, warn_once
from icl_tasks.protocol.metrics import UNANSWERED, without_missing
from icl_tasks.results.reading import whole_predictions
from icl_tasks.results.result import POOL_ROWS, PROBABILITIES, SUBTASK, Predictions, TaskResult

Queries = Callable[..., tuple[Sequence[Example] | None, dict[str, Any]]]
"""Gives the queries and the columns of text of one row of a result, as `Texts.queries` does."""

_OF_TASK = ("model", "task", "dataset", "variant", "method", "k")
_COLUMN_OF_AXIS = {"point": "k"}
_OF_TRIAL = ("seed", "example", "answer", "prediction", "correct", "probabilities", "options")


def predictions_frame(
    runs: Sequence[Run], rows: Sequence[Mapping[str, Any]], queries: Queries | None = None
) -> pd.DataFrame:
    """Reads the predictions of `runs`, whose rows of `scores.csv` are `rows`."""
    parts = [
        pd.DataFrame(
            {name: row[name] for name in _OF_TASK} | columns | {"settings": row["settings"]}
        )
        for run, row in zip(runs, rows, strict=True)
        for columns in _by_seed(run.result, queries)
    ]
    if lacking := sum(run.result.predictions is None for run in runs):
        message = (
            f"{lacking} of {len(runs)} results have no predictions, which lm_eval keeps only with "
            "--log_samples."
        )
        if not parts:
            raise IclError(message)
        warn_once(message)
    if any(run.result.superseded for run in runs):
        warn_once("Some of these predictions are of superseded results. See `marks` in `scores`.")
    if not parts:
        return pd.DataFrame(columns=[*_OF_TASK, *_OF_TRIAL, "settings"])
    return pd.concat(parts, ignore_index=True)


def _by_seed(result: TaskResult, queries: Queries | None) -> Iterator[dict[str, Any]]:
    """Gives the columns of each row of a result's tables."""
    if result.predictions is None or (tables := whole_predictions(result)) is None:
        return
    record, count = result.record, len(tables.examples)
    correct = _correct(result, tables)
    for row, (answers, predicted) in enumerate(zip(tables.answers, tables.predicted, strict=True)):
        seed = record.icl_seeds[row] if record.icl_seeds else None
        asked, texts = queries(result, seed, tables, row) if queries else (None, {})
        options = _options(tables, row, asked)
        missing = predicted == UNANSWERED
        columns: dict[str, Any] = {
            "seed": pd.array([seed] * count, "Int64"),
            "example": tables.examples,
            "answer": _words(answers.tolist(), options),
            "prediction": _words(predicted.tolist(), options),
            "correct": correct[row],
            "probabilities": _probabilities(tables, row),
            "options": options,
        }
        if tables.written:
            said = zip(tables.written[row], missing, strict=True)
            columns["written"] = [None if is_missing else text for text, is_missing in said]
        if words := tables.answer_words:
            hits = [None if miss else word for word, miss in zip(words, predicted, strict=True)]
            columns |= {
                "answer": words,
                "prediction": columns.get("written", hits),
                "options": None,
            }
        elif record.free_answers:  # only whether each was right is stored
            columns |= {"answer": None, "prediction": None}
        if (axis := tables.axes[0]) != "seed":
            columns[_COLUMN_OF_AXIS.get(axis, axis)] = row
        columns |= _array_columns(tables, row, result)
        for metric in (m for m in result.metrics if m in tables.arrays and m not in columns):
            columns[metric] = np.where(missing, np.nan, tables.arrays[metric].values[row])
        if record.subtasks:
            columns[SUBTASK] = np.array(record.subtasks, object)[tables.arrays[SUBTASK].values[row]]
        if record.icl_calibration == "batch":  # its predictions do not follow them
            columns["uncalibrated_probabilities"] = columns["probabilities"]
            columns["probabilities"] = None
        yield columns | texts


def _correct(result: TaskResult, tables: Predictions) -> Any:
    """Whether each trial is right by the headline. Missing if that gives partial credit."""
    table = score_table(tables, result.method.headline or "acc")
    if not result.method.headline or not np.isin(without_missing(table), (0, 1)).all():
        table = np.full_like(table, np.nan)
    return [pd.array(row, "boolean") for row in table] if np.isnan(table).any() else table == 1


def _array_columns(tables: Predictions, row: int, result: TaskResult) -> dict[str, Any]:
    """The method's own values. Those on a further axis are a list in each cell."""
    return {
        name: values[row].tolist() if len(axes) > 2 else pd.array(values[row].tolist())
        for name, (axes, values) in tables.arrays.items()
        if name in result.method.arrays
        or (len(axes) > 2 and name not in (POOL_ROWS, PROBABILITIES))
    }


def _options(
    tables: Predictions, row: int, asked: Sequence[Example] | None
) -> list[tuple[str, ...]] | None:
    if tables.label_words:
        return [tuple(tables.label_words[row])] * len(tables.examples)
    return [query.options for query in asked] if asked else None


def _words(places: list[int], options: Sequence[Sequence[str]] | None) -> Any:
    """Turns places among the options into their texts. A reply that was no option has none."""
    if options is None:  # as objects, so that a column of several tasks keeps whole numbers
        return np.array([None if place == UNANSWERED else place for place in places], object)
    pairs = zip(options, places, strict=True)
    return [texts[place] if 0 <= place < len(texts) else None for texts, place in pairs]


def _probabilities(tables: Predictions, row: int) -> list[list[float]] | None:
    if tables.option_scores is None or tables.option_scores.shape[2] < 2:
        return None
    scores = tables.option_scores[row : row + 1].astype(float)
    counts = np.isfinite(scores[0]).sum(axis=1).tolist()
    table = probabilities(scores)[:, 0].T.tolist()
    return [chances[:count] for chances, count in zip(table, counts, strict=True)]
