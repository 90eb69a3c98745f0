"""Reads the folders of `icl-eval run` and of `lm_eval --output_path`, without torch or lm-eval."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from icl_tasks.errors import IclError
from icl_tasks.results.comparable import name_scope, run_key
from icl_tasks.results.lm_eval_files import LM_EVAL_NAME, read_lm_eval, with_samples
from icl_tasks.results.naming import named_apart
from icl_tasks.results.redaction import digest
from icl_tasks.results.result import Predictions, TaskResult
from icl_tasks.results.store import SUFFIX, Stored, read_file
from icl_tasks.results.versions import with_superseded_marked

T = TypeVar("T")
R = TypeVar("R")


def read_results(
    folders: Iterable[Path | str],
    *,
    option_scores: bool = False,
    measure: Callable[[TaskResult], TaskResult] = lambda result: result,
) -> list[TaskResult]:
    """Reads all results at any depth, sorted by model, task and k, and then oldest first.

    Of repeats of one run, the latest of the most precise is kept. Runs with other settings or
    examples are all kept. A name that stands for several models becomes one for each, such as
    `mine@step500`. Option scores take much memory, so they are kept only if asked, or for a curve.
    `measure` sees each result while it still has them.
    """

    def lean(stored: Stored) -> Stored:
        result = measure(stored.result)
        is_kept = option_scores or result.record.method == "curve"
        if not is_kept and (found := result.predictions) is not None:
            result = replace(result, predictions=replace(found, option_scores=None))
        return replace(stored, result=result)

    paths = sorted({p.resolve(): p for folder in folders for p in _files(Path(folder))}.values())
    faults: list[str] = []
    ours = _each(
        lambda p: lean(read_file(p)), [p for p in paths if p.name.endswith(SUFFIX)], faults
    )
    files = _each(read_lm_eval, [p for p in paths if LM_EVAL_NAME.fullmatch(p.name)], faults)
    theirs = _each(lambda s: lean(_completed(s)), [s for file in files for s in file], faults)
    if faults:
        raise IclError(
            "These result files cannot be read. Remove them, or run their tasks again:\n"
            + "\n".join(f"  {fault}" for fault in faults)
        )
    ours_by_age, theirs_by_age = (
        [stored.result for stored in sorted(found, key=lambda stored: stored.finished)]
        for found in (ours, theirs)
    )
    # Ours come last and so win, since they always have predictions.
    results = [*_recognised(theirs_by_age, ours_by_age), *ours_by_age]
    ranked = sorted(enumerate(results), key=lambda placed: _precision(placed[1]))
    latest = sorted({_run(result): place for place, result in ranked}.values())
    named = named_apart(with_superseded_marked([results[place] for place in latest]))
    return sorted(named, key=lambda result: (result.model, result.task, result.k))


def whole_predictions(result: TaskResult) -> Predictions | None:
    """Reads a result's predictions again, with the option scores that `read_results` let go."""
    is_ours = result.source.name.endswith(SUFFIX)
    return (read_file(result.source).result if is_ours else with_samples(result)).predictions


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


def _each(read: Callable[[T], R], items: Iterable[T], faults: list[str]) -> list[R]:
    found = []
    for item in items:
        try:
            found.append(read(item))
        except IclError as error:
            faults.append(str(error))
    return found


def _completed(stored: Stored) -> Stored:
    return replace(stored, result=with_samples(stored.result))


def _recognised(theirs: Sequence[TaskResult], ours: Sequence[TaskResult]) -> Iterator[TaskResult]:
    """Gives each result of `lm_eval` to the model that agrees with it, if there is just one.

    `lm_eval` hashes no local weights, and no others when it is offline.
    """
    models = list({digest(r.model_identity): r for r in (*theirs, *ours)}.values())
    names = {(digest(r.model_identity), name_scope(r)): r.model for r in ours}
    for result in theirs:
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


def _run(result: TaskResult) -> tuple[object, ...]:
    # The examples are the first ones, or those of --samples, whose hash is in the record.
    return result.model, run_key(result), result.record.icl_seeds, result.example_count
