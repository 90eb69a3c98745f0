"""Joins and cuts results that differ only in their seeds and their number of examples.

A result is a rectangle of trials. Its scores are computed again from the trials that it has.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from icl_tasks.protocol.scores import RARE, batch_calibrated
from icl_tasks.protocol.variants import VARIANTS
from icl_tasks.results.record import Record
from icl_tasks.results.result import (
    LOG_LOSS,
    PROBABILITIES,
    Array,
    Predictions,
    TaskResult,
    scores_of,
)

_Piece = tuple[Sequence[int], Predictions]
"""Some trials, and what each of their rows is called."""


def seeds_of(record: Record) -> tuple[int, ...]:
    """The seeds that tell a result's rows apart. There are none if a seed changes nothing."""
    variant = VARIANTS.get(record.variant or "")
    is_unread = variant and not variant.uses_demos and record.icl_vary != "format"
    return () if is_unread and len(record.icl_seeds) == 1 else record.icl_seeds


def size_of(result: TaskResult) -> tuple[frozenset[int], int]:
    return frozenset(seeds_of(result.record)), result.example_count


def covers(whole: TaskResult, part: TaskResult) -> bool:
    """Whether `whole` has every seed of `part`, and as many examples."""
    has_seeds = {*seeds_of(part.record)} <= {*seeds_of(whole.record)}
    return has_seeds and part.example_count <= whole.example_count


def can_grow(result: TaskResult) -> bool:
    """Whether all its scores follow from what it holds of each trial."""
    if not (tables := result.predictions):
        return False
    if result.record.icl_calibration == "batch" and PROBABILITIES not in tables.arrays:
        return False
    scores = scores_of(result)
    return result.method.separable(result.record.written()) and all(
        math.isclose(scores.get(name, math.nan), score, rel_tol=1e-6, abs_tol=1e-6)
        for name, score in result.scores.items()
    )


def assembled(pieces: Sequence[TaskResult], wanted: TaskResult) -> TaskResult:
    """Gives `wanted` the trials of its seeds and examples, each from the first piece that has it.

    Raises a `ValueError` if that would not be what one run of them all gives.
    """
    wanted = _like_pieces(wanted, pieces)
    tables = [(_rows(piece), piece.predictions) for piece in pieces if piece.predictions]
    examples = sorted({example for _, table in tables for example in table.examples})
    rows = seeds_of(wanted.record) or tables[0][0]
    predictions = _gathered(tables, rows, examples[: wanted.example_count])
    for name in predictions.arrays.keys() & wanted.method.fixed_by_seed:
        if len(pieces) > 1 and np.ptp(predictions.arrays[name].values, axis=1).any():
            raise ValueError(f"its trials differ in their {name}")
    if chances := predictions.arrays.get(PROBABILITIES):
        predicted = np.array([batch_calibrated(row) for row in chances.values], np.int32)
        predictions = replace(predictions, predicted=predicted)
    if losses := predictions.arrays.get(LOG_LOSS):
        # Rounded as the float32 scores round it, it takes no room in a file.
        rounded = predictions.log_losses()
        values = np.where(abs(rounded - losses.values) < 1e-4, rounded, losses.values)
        arrays = {**predictions.arrays, LOG_LOSS: Array(losses.axes, values)}
        predictions = replace(predictions, arrays=arrays)
    result = replace(wanted, predictions=predictions)
    alike = (piece.scores for piece in pieces if size_of(piece) == size_of(wanted))
    whole = {n: x for n, x in next(alike, {}).items() if n in wanted.method.corpus_metrics}
    return replace(result, scores=scores_of(result) | whole)


def wholes_of(
    run: Sequence[TaskResult], join: Callable[[Sequence[TaskResult]], TaskResult]
) -> Iterator[TaskResult]:
    """Gives the results of one run that no larger one contains, each with its `parts`.

    Of equal sizes the last counts. `join` is `joined`, for results that were not read in full.
    """
    sizes = {size_of(result): result for result in run}
    for count in sorted({count for _, count in sizes}, reverse=True):
        pieces = [result for result in sizes.values() if result.example_count == count]
        # Runs of lm_eval, or the folders of two people, have no file with all their seeds.
        if not any(all(covers(other, piece) for piece in pieces) for other in sizes.values()):
            with suppress(ValueError):  # then they stay apart
                whole = join(pieces)
                sizes[size_of(whole)] = whole
    rest = largest_first = sorted(sizes, key=lambda size: (size[1], len(size[0])), reverse=True)
    while rest:
        whole = sizes[rest[0]]
        parts = {s: sizes[s] for s in largest_first if s != rest[0] and _is_part(sizes[s], whole)}
        asked = max(result.last_asked for result in (whole, *parts.values()))
        yield replace(whole, parts=tuple(parts.values()), asked=asked)
        rest = [size for size in rest[1:] if size not in parts]


def joined(pieces: Sequence[TaskResult]) -> TaskResult:
    """Joins runs of other seeds on the same examples, the oldest first, or raises a `ValueError`.

    Where they hold too little of each trial, the result has only the scores that still follow.
    """
    seeds = [*dict.fromkeys(seed for piece in pieces for seed in piece.record.icl_seeds)]
    whole = replace(_with_seeds(pieces[0], seeds, *pieces), finished=pieces[-1].finished)
    whole = _like_pieces(whole.with_record(grown_from=[]), pieces)
    means = {} if all(map(can_grow, pieces)) else _means_over_seeds(pieces, len(seeds))
    if not all(piece.predictions for piece in pieces):
        return replace(whole, scores=means, predictions=None)
    whole = assembled(pieces, whole)
    if not all(_is_part(piece, whole) for piece in pieces):
        raise ValueError("their predictions disagree")
    return replace(whole, scores={**means, **whole.scores})


def _means_over_seeds(pieces: Sequence[TaskResult], seeds: int) -> dict[str, float]:
    """Averages the scores that all pieces have, and that are means over their seeds."""
    weights = [len(piece.record.icl_seeds) for piece in pieces]
    is_separable = pieces[0].method.separable(pieces[0].record.written())
    if any(map(can_grow, pieces)) or sum(weights) > seeds or not is_separable:
        raise ValueError("they are of several releases, overlap, or depend on each other")
    return {
        name: fmean([piece.scores.get(name, 0) for piece in pieces], weights)
        for name in dict.fromkeys(name for piece in pieces for name in piece.scores)
        if name in RARE or all(name in piece.scores for piece in pieces)
        if not name.endswith(("_stderr", "_sd")) and name != "inputs_cut"
    }


def _like_pieces(wanted: TaskResult, pieces: Sequence[TaskResult]) -> TaskResult:
    """Says of a result how its trials were computed."""
    if len({(piece.dtype, piece.float32_logits) for piece in pieces}) > 1:
        raise ValueError("its trials were computed in several precisions")
    if any(piece.record.sampled for piece in pieces):
        wanted = wanted.with_record(sampled=True)
    if by_seed := {s: x for piece in pieces for s, x in piece.record.by_seed.items()}:
        seeds = filter(by_seed.__contains__, map(str, wanted.record.icl_seeds))
        wanted = wanted.with_record(by_seed={seed: by_seed[seed] for seed in seeds})
    return replace(wanted, dtype=pieces[0].dtype, float32_logits=pieces[0].float32_logits)


def _with_seeds(result: TaskResult, seeds: Sequence[int], *others: TaskResult) -> TaskResult:
    """Gives a result's record these seeds, which it or one of `others` has."""
    if not result.record.formats:
        return result.with_record(icl_seeds=tuple(seeds))
    records = (each.record for each in (result, *others))
    formats = {s: f for r in records for s, f in zip(r.icl_seeds, r.formats or (), strict=True)}
    return result.with_record(icl_seeds=tuple(seeds), formats=[formats[seed] for seed in seeds])


def in_seed_order(result: TaskResult, like: Record) -> TaskResult:
    """Lists a result's seeds as `like` does, if they are the same or change nothing."""
    now, seeds = result.record.icl_seeds, like.icl_seeds
    if now == seeds or {*seeds_of(result.record)} != {*seeds_of(like)} or len(now) != len(seeds):
        return result
    if like.icl_vary != "demos" and now[0] != seeds[0]:  # the first draws the demonstrations
        return result
    if (tables := result.predictions) and len(seeds) > 1:
        result = replace(result, predictions=_gathered([(now, tables)], seeds, tables.examples))
    return _with_seeds(result, seeds)


def _is_part(part: TaskResult, whole: TaskResult) -> bool:
    """Whether `whole` has all the trials of `part`, which is of the same run."""
    if not covers(whole, part):
        return False
    if not (part.predictions and whole.predictions) or part.source.name in whole.record.grown_from:
        return True
    # Nothing else has compared their prompts, which a release or a user may have changed.
    count = part.example_count
    if part.predictions.examples != whole.predictions.examples[:count]:
        return False
    if part.record.icl_calibration == "batch" and count < whole.example_count:
        return True
    predicted = whole.predictions.predicted[list(map(_rows(whole).index, _rows(part))), :count]
    return bool(np.array_equal(predicted, part.predictions.predicted))


def _rows(result: TaskResult) -> Sequence[int]:
    return seeds_of(result.record) or range(len(getattr(result.predictions, "answers", ())))


def _gathered(
    pieces: Sequence[_Piece], rows: Sequence[int], examples: Sequence[int]
) -> Predictions:
    """Takes each of these trials from the first piece that has it."""
    tables = [table for _, table in pieces]
    if any(table.arrays.keys() != tables[0].arrays.keys() for table in tables):
        raise ValueError("its trials do not have the same values")
    places = []
    for labels, table in pieces:
        _, to_rows, from_rows = np.intersect1d(rows, labels, return_indices=True)
        _, to_columns, from_columns = np.intersect1d(examples, table.examples, return_indices=True)
        places.append((np.ix_(to_rows, to_columns), np.ix_(from_rows, from_columns)))

    def gather(parts: Sequence[Any], index: Any = ..., kind: Any = None) -> Any:
        """`index` gives a list by row or by example the axis that it lacks."""
        if any(part is None for part in parts):
            return None
        arrays = (np.asarray(part, kind)[index] for part in parts)
        taken = [
            (target, np.broadcast_to(array, table.answers.shape + array.shape[2:])[source])
            for array, table, (target, source) in zip(arrays, tables, places, strict=True)
        ]
        return _filled((len(rows), len(examples)), taken)

    def field(name: str, index: Any = ..., kind: Any = None) -> Any:
        return gather([getattr(table, name) for table in tables], index, kind)

    def by_example(name: str) -> Any:
        table = field(name, np.newaxis, object)
        return None if table is None else table[0].tolist()

    answers = field("answers")
    if len(examples) == 0 or answers.min() < 0:
        raise ValueError("some of its trials are missing")
    words, written = field("label_words", np.s_[:, None], object), field("written", kind=object)
    has_words = words is not None and (words == words[:, :1]).all()
    prints = by_example("fingerprints")
    return Predictions(
        *(tuple(examples), answers, field("predicted"), field("option_scores")),
        label_words=words[:, 0].tolist() if has_words else None,
        answer_words=by_example("answer_words"),
        written=None if written is None else written.tolist(),
        option_counts=by_example("option_counts"),
        axes=tables[0].axes,
        arrays={
            name: Array(array.axes, gather([table.arrays[name].values for table in tables]))
            for name, array in tables[0].arrays.items()
        },
        fingerprints=prints and np.array(prints, np.uint64),
    )


def _filled(shape: tuple[int, int], parts: Sequence[tuple[Any, NDArray[Any]]]) -> NDArray[Any]:
    """Puts each part at its places, the first on top. NaN, or else -1, pads a further axis."""
    kind = np.result_type(*(values for _, values in parts))
    further = map(max, zip(*(values.shape[2:] for _, values in parts), strict=True))
    table = np.full((*shape, *further), padding := np.nan if kind.kind == "f" else -1, kind)
    for places, values in reversed(parts):
        table[places] = padding
        table[(*places, *map(slice, values.shape[2:]))] = values
    return table
