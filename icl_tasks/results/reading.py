"""Reads the folders of `icl-eval run` and of `lm_eval --output_path`, without torch or lm-eval."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from icl_tasks.errors import IclError
from icl_tasks.results import growth
from icl_tasks.results.comparable import name_scope, run_key
from icl_tasks.results.naming import named_apart
from icl_tasks.results.record import Record
from icl_tasks.results.redaction import digest
from icl_tasks.results.result import Predictions, TaskResult
from icl_tasks.results.samples import LM_EVAL_NAME, read_lm_eval
from icl_tasks.results.store import SUFFIX, read_file
from icl_tasks.results.versions import with_superseded_marked

_Change = Callable[[TaskResult], TaskResult]


def read_results(
    folders: Iterable[Path | str],
    *,
    option_scores: bool = False,
    measure: _Change = lambda result: result,
) -> list[TaskResult]:
    """Reads all results at any depth, sorted by model, task and k, and then oldest first.

    Of repeats of one run, the latest of the most precise is kept. Runs that differ only in their
    seeds or their number of examples become one, with the smaller as its `parts`. A name that
    stands for several models becomes one for each, such as `mine@step500`. Option scores and arrays
    take much memory, so a ranked method's are kept only if asked. `measure` sees the option scores.
    """

    def lean(result: TaskResult) -> TaskResult:
        result = measure(result)
        if option_scores or not (result.method.ranked and result.predictions):
            return result
        arrays = result.predictions.arrays if result.reports_arrays else {}
        tables = replace(result.predictions, option_scores=None, arrays=arrays)
        return replace(result, predictions=tables)

    paths = {os.path.realpath(p): p for folder in folders for p in _files(Path(folder))}
    stored: list[TaskResult] = []
    logged: list[TaskResult] = []
    faults = []
    for path in sorted(paths.values()):
        try:
            if path.name.endswith(SUFFIX):
                stored.append(lean(read_file(path, "all" if option_scores else "scores")))
            elif LM_EVAL_NAME.fullmatch(path.name):
                logged += map(lean, read_lm_eval(path))
        except IclError as error:
            faults.append(f"\n  {error}")
    if faults:
        raise IclError(
            "These result files cannot be read. Remove them, or run their tasks again:"
            + "".join(faults)
        )
    stored, logged = (sorted(side, key=lambda r: r.last_asked) for side in (stored, logged))
    # Those of `run` come last and so win, since they always have predictions.
    results = list(_one_for_each_run([*_recognised(logged, stored), *stored], lean))
    results = with_superseded_marked(results)
    named = named_apart(_in_one_seed_order(sorted(results, key=lambda r: r.finished or 0)))
    return sorted(named, key=lambda result: (result.model, result.task, result.k))


def whole_predictions(result: TaskResult) -> Predictions | None:
    """Reads a result's predictions again, with all that `read_results` let go."""
    again = _read_again(result)
    if growth.size_of(again) != growth.size_of(result):  # it was joined as it was read
        pieces = (part for part in result.parts if part.example_count == result.example_count)
        again = growth.assembled(list(map(_read_again, pieces)), result)
    return growth.in_seed_order(again, result.record).predictions


def _read_again(result: TaskResult) -> TaskResult:
    path = result.source
    again = read_file(path) if path.name.endswith(SUFFIX) else next(read_lm_eval(path, result.task))
    return replace(again, model=result.model, model_identity=result.model_identity)


def _one_for_each_run(results: Sequence[TaskResult], lean: _Change) -> Iterator[TaskResult]:
    def join(pieces: Sequence[TaskResult]) -> TaskResult:
        return lean(growth.joined(list(map(_read_again, pieces))))

    runs: dict[object, dict[object, list[TaskResult]]] = defaultdict(lambda: defaultdict(list))
    for result in sorted(results, key=_precision):
        # The earlier versions of a user's variant are kept, to be marked as superseded.
        variant = result.record.prompt_version if result.record.variant_sha256 else None
        runs[result.model, run_key(result), variant][_prompts(result)].append(result)
    for by_prompts in runs.values():
        wholes: list[TaskResult] = []
        for run in by_prompts.values():
            wholes += run if len(run) == 1 else growth.wholes_of(run, join)
        yield from (old for old in wholes if not any(_replaces(new, old) for new in wholes))


def _prompts(result: TaskResult) -> tuple[int, str | None]:
    """Tells apart the results of one run whose prompts are known to differ."""
    return result.record.prompt_version, result.record.chat_template_sha256


def _replaces(new: TaskResult, old: TaskResult) -> bool:
    """Whether `new` repeats all of `old` with other prompts, as after a correction."""
    is_later = (_precision(new), new.last_asked) > (_precision(old), old.last_asked)
    return is_later and _prompts(new) != _prompts(old) and growth.covers(new, old)


def _in_one_seed_order(results: Sequence[TaskResult]) -> list[TaskResult]:
    """Gives the results that have the same seeds the same order of rows, to pair them."""
    first: dict[object, Record] = {}

    def ordered(result: TaskResult) -> TaskResult:
        seeds, parts = result.record.icl_seeds, tuple(map(ordered, result.parts))
        key = frozenset(seeds), seeds[:1] if result.record.icl_vary != "demos" else ()
        result = growth.in_seed_order(result, first.setdefault(key, result.record))
        return replace(result, parts=parts) if parts else result

    return list(map(ordered, results))


def _files(folder: Path) -> Iterator[Path]:
    if folder.is_file():
        yield folder
        return
    seen = set()
    for parent, children, names in os.walk(folder, onerror=_unreadable, followlinks=True):
        seen.add(Path(parent).resolve())
        children[:] = [c for c in children if _is_read(c) and Path(parent, c).resolve() not in seen]
        yield from (Path(parent, name) for name in names if name[0] != ".")


def _is_read(folder: str) -> bool:
    """Whether to look in a folder: not in `.git`, but in `lm_eval`'s `.__model` for `./model`."""
    return not folder.startswith(".") or "__" in folder


def _unreadable(error: OSError) -> None:
    raise IclError(f"Cannot read the folder {error.filename}: {error.strerror}. Check the path.")


def _recognised(logged: Sequence[TaskResult], stored: Sequence[TaskResult]) -> Iterator[TaskResult]:
    """Gives each result of `lm_eval` to the model that agrees with it, if there is just one.

    `lm_eval` hashes no local weights, and no others when it is offline.
    """
    if not logged:
        return
    models = list({digest(r.model_identity): r for r in (*logged, *stored)}.values())
    names = {(digest(r.model_identity), name_scope(r)): r.model for r in stored}
    for result in logged:
        fitting = [m for m in models if _agrees(result.model_identity, m.model_identity)]
        fullest = [
            model
            for model in fitting
            if sum(_agrees(model.model_identity, other.model_identity) for other in fitting) == 1
        ]
        identity = (fullest[0] if len(fullest) == 1 else result).model_identity
        name = names.get((digest(identity), name_scope(result)), result.model)
        yield replace(result, model=name, model_identity=identity)


def _agrees(part: Mapping[str, Any], whole: Mapping[str, Any]) -> bool:
    same = all(part[key] == whole.get(key) for key in ("back_end", "arguments"))
    return same and part["weights"].items() <= whole.get("weights", {}).items()


def _precision(result: TaskResult) -> tuple[bool, bool]:
    """Ranks float32 first, then half precision with float32 logits, and then any other."""
    return result.dtype == "float32", result.float32_logits
