"""Makes a result from what the harness returns, or writes to its files."""

import math
from collections.abc import Iterable, Mapping, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from icl_tasks.protocol import calibration
from icl_tasks.protocol.metrics import UNANSWERED
from icl_tasks.protocol.outcome import Outcome, Unanswered
from icl_tasks.results import legacy
from icl_tasks.results.identity import computing_dtype
from icl_tasks.results.record import Record
from icl_tasks.results.result import Predictions, TaskResult

Sample = Mapping[str, Any]
"""One evaluation example, as a line of `--log_samples`."""

_OF_OUTCOME = itemgetter("options", "answer", "prediction", "scores")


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
    scores = {
        key.removesuffix(",none"): float(value)
        for key, value in output["results"][task].items()
        if key.endswith(",none") and isinstance(value, int | float) and math.isfinite(value)
    }
    k, count = int(config["num_fewshot"]), int(output["n-samples"][task]["effective"])
    samples = output.get("samples", {}).get(task)
    predictions = predictions_of(samples, record) if samples else None
    dtype = computing_dtype(model[1]["arguments"], weights_dtype)
    return TaskResult(*model, task, k, record, count, scores, predictions, source, dtype)


def predictions_of(samples: Iterable[Sample], record: Record) -> Predictions:
    """Gathers the examples' outcomes into tables."""
    # The prompts are let go, since they can be huge.
    kept = ((s["doc"].get("index", s["doc_id"]), s["doc"], s["acc_stderr"]) for s in samples)
    if not (rows := sorted(kept, key=lambda row: row[0])):
        raise ValueError("it has no examples")
    examples, docs, pairs = zip(*rows, strict=True)
    if "outcomes" not in docs[0]:
        classes = [_classes_from_pairs(docs, own) for own in zip(*pairs, strict=True)]
        return Predictions(examples, *np.array(classes, np.int32).swapaxes(0, 1))
    logged = list(zip(*(doc["outcomes"] for doc in docs), strict=True))
    by_seed = [[_outcome(fields) for fields in own] for own in logged]
    has_answers = record.free_answers and record.method != "curve"  # a point has its own answer
    # The symbols of abstract_labels differ between a curve's repeats, which are its columns.
    has_words = record.classes and all(o.options == by_seed[0][0].options for o in by_seed[0])
    is_written = record.method == "generate"
    is_choice = not (record.classes or record.free_answers)
    answers = [[outcome.place(outcome.answer) for outcome in own] for own in by_seed]
    predicted = [_predicted(own, record) for own in by_seed]
    blocks = [own[0]["block"] for own in logged] if "block" in logged[0][0] else None
    return Predictions(
        examples,
        np.array(answers, np.int32),
        np.array(predicted, np.int32),
        _option_scores(by_seed),
        # The options of multiple choice are input text, which results do not keep.
        [list(own[0].options) for own in by_seed] if has_words else None,
        [outcome.answer for outcome in by_seed[0]] if has_answers else None,
        [[o.prediction for o in own] for own in by_seed] if is_written else None,
        [len(outcome.options) for outcome in by_seed[0]] if is_written and is_choice else None,
        legacy.axes_of(record.method),
        legacy.arrays_of(blocks, np.shape(answers)),
    )


def _outcome(fields: Sample) -> Outcome:
    if "unanswered" in fields:
        return Unanswered(*_OF_OUTCOME(fields), unanswered=fields["unanswered"])
    return Outcome(*_OF_OUTCOME(fields))


def _predicted(outcomes: Sequence[Outcome], record: Record) -> list[int]:
    if record.icl_calibration == "batch":
        return calibration.batch([outcome.probabilities for outcome in outcomes])
    return [UNANSWERED if isinstance(o, Unanswered) else o.place(o.prediction) for o in outcomes]


def _option_scores(by_seed: Sequence[Sequence[Outcome]]) -> Any:
    rows = [outcome.scores for own in by_seed for outcome in own if outcome.scores is not None]
    if not rows:
        return None
    width = max(map(len, rows))
    padded = [[*row, *[math.nan] * (width - len(row))] for row in rows]
    return np.array(padded, np.float32).reshape(len(by_seed), len(by_seed[0]), width)


def _classes_from_pairs(docs: Sequence[Sample], pairs: Sequence[Any]) -> list[list[int]]:
    """One seed's answers and predictions, from samples of format 1, which have no outcomes."""
    answers, predicted = zip(*pairs, strict=True)
    if not isinstance(predicted[0], str):  # batch calibration logs probabilities
        return [list(answers), calibration.batch(predicted)]
    options = [doc["options"] for doc in docs]
    if all(text in own for own, pair in zip(options, pairs, strict=True) for text in pair):
        return [
            [own.index(text) for own, text in zip(options, texts, strict=True)]
            for texts in (answers, predicted)
        ]
    # The variant has its own words for the classes. The answers tell which is which.
    places = {a: doc["options"].index(doc["answer"]) for a, doc in zip(answers, docs, strict=True)}
    unused = sorted(set(range(len(options[0]))) - set(places.values()))
    places |= dict(zip(sorted(set(predicted) - places.keys()), unused, strict=False))
    return [[places[text] for text in texts] for texts in (answers, predicted)]
