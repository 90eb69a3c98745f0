"""Makes a result from what the harness returns, or writes to its files."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from numpy.typing import NDArray
from scipy.special import softmax

from icl_tasks.errors import IclError, brief
from icl_tasks.protocol.method import DEFAULT_METHOD, method_of
from icl_tasks.protocol.scores import tables_of
from icl_tasks.results import legacy
from icl_tasks.results.identity import computing_dtype, default_name, model_identity, without_paths
from icl_tasks.results.record import Record
from icl_tasks.results.result import (
    POOL_ROWS,
    PROBABILITIES,
    Array,
    Predictions,
    TaskResult,
    check_whole,
)

Sample = Mapping[str, Any]
"""One evaluation example, as a line of `--log_samples`."""

LM_EVAL_NAME = re.compile(r".*_(\d{4}-\d\d-\d\dT[\d.-]+)\.json|results\.json")

_HASHES = {"pretrained": "model_sha", "peft": "peft_sha", "delta": "delta_sha"}


def read_lm_eval(path: Path, only: str | None = None) -> Iterator[TaskResult]:
    """Reads the results of our tasks, or `only` of one."""
    with _named(path):
        output = json.loads(path.read_bytes())
        if path.name == "results.json" and not (isinstance(output, dict) and "configs" in output):
            return  # some other program's
        tasks = [name for name, config in output["configs"].items() if _is_ours(config)]
    for task in tasks:
        with _named(path):
            name = _name_as_run(task, output["configs"][task]["metadata"])
            if only not in (None, name):
                continue
            config, date = output["config"], float(output["date"])
            identity, dtype = _identity(config), config.get("model_dtype")
            result = task_result(output, task, (default_name(identity), identity), path, dtype)
            check_whole(result)
        is_exact = bool(config.get("icl_float32_logits"))
        result = _with_samples(replace(result, float32_logits=is_exact, finished=date, asked=date))
        yield replace(result, task=name)


def _name_as_run(task: str, record: Mapping[str, Any]) -> str:
    """A task of the default method is named after the method that took its place, as in a study."""
    if "variant" in record and task == method_of(DEFAULT_METHOD).task_name.format_map(record):
        return method_of(record.get("method", DEFAULT_METHOD)).task_name.format_map(record)
    return task


def _with_samples(result: TaskResult) -> TaskResult:
    """Adds the predictions, if `--log_samples` left them beside the result's file."""
    match = LM_EVAL_NAME.fullmatch(result.source.name)
    path = result.source.parent / f"samples_{result.task}_{match and match[1]}.jsonl"
    if not path.exists():
        return result
    with _named(path), path.open(encoding="utf-8") as lines:
        samples = (json.loads(line) for line in lines if line.strip())
        result = replace(result, predictions=predictions_of(samples, result.record))
        check_whole(result)
    return result


@contextmanager
def _named(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError) as error:
        raise IclError(f"{path}: {brief(error)}") from None


def _is_ours(config: Mapping[str, Any]) -> bool:
    """Knows our tasks by their record: users rename them, and others' may start with `icl_`."""
    record = config.get("metadata") or {}
    return "dataset" in record and "version" in record and bool({"variant", "setting"} & {*record})


def _identity(config: Mapping[str, Any]) -> dict[str, Any]:
    arguments = config["model_args"] or {}
    if isinstance(arguments, str):  # as `simple_evaluate` was given them
        pairs = (pair.partition("=") for pair in arguments.split(",") if pair)
        arguments = {key.strip(): yaml.safe_load(value) for key, _, value in pairs}
    arguments = arguments | config.get("icl_model_args", {})  # what a server said that it serves
    weights = {key: config[field] for key, field in _HASHES.items() if config.get(field)}
    if config.get("metaicl_sha256") and Path(config["metaicl_checkpoint"]).suffix:
        weights["checkpoint"] = config["metaicl_sha256"]
    return without_paths(model_identity(config["model"], arguments, weights))


def task_result(
    output: Mapping[str, Any],
    task: str,
    model: tuple[str, Mapping[str, Any]],
    source: Path,
    weights_dtype: object = None,
) -> TaskResult:
    """A task's result, with predictions if `output` has samples. `model` is name and identity."""
    config = output["configs"][task]
    record = Record.model_validate(config["metadata"])
    scores = scores_in(output["results"][task])
    k, count = int(config["num_fewshot"]), int(output["n-samples"][task]["effective"])
    samples = output.get("samples", {}).get(task)
    predictions = predictions_of(samples, record) if samples else None
    dtype = computing_dtype(model[1]["arguments"], weights_dtype)
    return TaskResult(*model, task, k, record, count, scores, predictions, source, dtype)


def scores_in(row: Mapping[str, Any]) -> dict[str, float]:
    """Picks the defined scores from a task's row of the harness's results."""
    return {
        key.removesuffix(",none"): float(value)
        for key, value in row.items()
        if key.endswith(",none") and isinstance(value, int | float) and math.isfinite(value)
    }


def predictions_of(samples: Iterable[Sample], record: Record) -> Predictions:
    """Gathers the examples' outcomes into tables."""
    # The prompts are let go, since they can be huge.
    kept = ((s["doc"].get("index", s["doc_id"]), s["doc"], s.get("acc_stderr")) for s in samples)
    if not (lines := sorted(kept, key=lambda line: line[0])):
        raise ValueError("it has no examples")
    examples, docs, pairs = zip(*lines, strict=True)
    if "outcomes" not in docs[0]:
        return legacy.predictions_of_pairs(examples, docs, pairs)
    method, is_batch = record.scorer, record.icl_calibration == "batch"
    columns = [doc["outcomes"] for doc in docs]
    answers, predicted, values = tables_of(columns, batch=is_batch)
    rows = list(zip(*columns, strict=True))
    first, prints = rows[0], [doc.get("fingerprint") for doc in docs]

    def table(key: str) -> list[list[Any]]:
        return [[outcome[key] for outcome in row] for row in rows]

    def array(values: NDArray[Any], *further: str) -> Array:
        unnamed = (f"axis_{place}" for place in range(2 + len(further), values.ndim))
        return Array((*method.axes, *further, *unnamed), values)

    arrays = {n: array(_whole_numbers(v), *method.arrays.get(n, ())) for n, v in values.items()}
    if POOL_ROWS in first[0]:
        arrays[POOL_ROWS] = array(_padded(table(POOL_ROWS), -1, np.int32), "demonstration")
    if is_batch:  # a larger batch needs them in full precision
        arrays[PROBABILITIES] = array(softmax(table("scores"), axis=2), "option")
    # Where the columns are repeats, abstract_labels has other symbols in each.
    has_words = record.classes and all(o["options"] == first[0]["options"] for o in first)
    has_answers = record.free_answers and method.over_seeds  # else each trial has its own
    is_choice = not (record.classes or record.free_answers)
    return Predictions(
        *(examples, answers, predicted),
        None if first[0]["scores"] is None else _padded(table("scores"), math.nan, np.float32),
        # The options of multiple choice are input text, which results do not keep.
        label_words=[list(row[0]["options"]) for row in rows] if has_words else None,
        answer_words=[outcome["answer"] for outcome in first] if has_answers else None,
        written=table("prediction") if method.writes else None,
        option_counts=[len(o["options"]) for o in first] if method.writes and is_choice else None,
        axes=method.axes,
        arrays=arrays if values else legacy.arrays_of([r[0].get("block") for r in rows], answers),
        fingerprints=None if None in prints else np.array(prints, np.uint64),
    )


def _padded(rows: Sequence[Sequence[Sequence[float]]], padding: float, kind: Any) -> NDArray[Any]:
    width = max(len(cell) for row in rows for cell in row)
    table = np.full((len(rows), len(rows[0]), width), padding, kind)
    for filled, row in zip(table, rows, strict=True):
        filled[:] = [[*cell, *[padding] * (width - len(cell))] for cell in row]
    return table


def _whole_numbers(values: NDArray[np.float64]) -> NDArray[Any]:
    """Turns a table into integers, if that is what it holds."""
    with np.errstate(invalid="ignore"):
        integers = values.astype(np.int32)
    return integers if np.array_equal(integers, values) else values
