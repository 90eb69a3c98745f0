"""Works out which trials a task still lacks, given the smaller results that are stored.

A command leaves a file with just what it asked for. If other seeds or more examples are stored, it
also leaves one with them all. No stored trial is computed again, and no file is removed.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from icl_tasks.errors import IclError
from icl_tasks.protocol.artifact import TaskArtifact, artifacts
from icl_tasks.results.comparable import run_key
from icl_tasks.results.growth import assembled, can_grow, covers, seeds_of, size_of
from icl_tasks.results.result import TaskResult, check_whole
from icl_tasks.results.store import SUFFIX, read_file
from icl_tasks.study.outdated import is_outdated, with_trial_values
from icl_tasks.study.planning import Step, Study

_BATCH = 256  # examples, and at most twice as many

OWNER = "result.txt"
"""In the folder of a task's artifact, names the result that it was written with."""


@dataclass(frozen=True)
class Piece:
    """Trials to compute: some seeds of a step, on some of its examples."""

    step: Step
    seeds: tuple[int, ...]
    """Empty where a seed changes nothing."""
    examples: range
    writes_artifacts: bool = False

    @property
    def tokens(self) -> float:
        """Its share of the tokens that its step would compute."""
        of_seeds = len(self.seeds) / len(self.step.seeds) if self.seeds else 1
        return self.step.cost.computed * of_seeds * len(self.examples) / self.step.examples

    def batches(self, least: int) -> list[list[int]]:
        """Cuts its examples so that memory holds the requests of only some subtasks at a time."""
        if not (batches := self.step.batches):
            return [list(self.examples)]
        examples = sorted(self.examples, key=batches.__getitem__)
        parts = np.array_split(examples, len(examples) // max(_BATCH, least) or 1)
        return [sorted(part.tolist()) for part in parts]


@dataclass(frozen=True)
class Growth:
    """What a step needs done, in the light of what is stored."""

    asked: Step
    stored: Sequence[TaskResult]
    """The results of this run that today's prompts would give again, without their predictions."""
    to_store: Sequence[TaskResult]
    """The results to write, as yet without trials. The largest is first, in case of a kill."""
    pieces: Sequence[Piece]
    prompt_version: int
    """One that no stored result with other prompts has."""
    damage: Sequence[str]
    sources: Sequence[TaskResult]
    """The stored results whose trials are used, the largest first."""

    def results(self, computed: Sequence[TaskResult]) -> list[TaskResult]:
        """Makes the results to store. Raises a `ValueError` if the trials are not of one run."""
        results = [assembled([*computed, *self.sources], wanted) for wanted in self.to_store]
        for result in results:
            check_whole(result)
        return results


def plan_growth(study: Study, asked: Step, afresh: bool = False) -> Growth:
    """Compares a step with the folder. `afresh` uses no stored trial."""
    valid, stale, damage = _stored_of_run(study, asked)
    whole, size = _whole(study, asked, valid), size_of(asked.result)
    stored = [replace(result, predictions=None) for result in valid if covers(whole.result, result)]
    sizes, pieces = {size_of(result) for result in stored}, []
    if asked.artifacts and not (size in sizes and _has_artifacts(asked)):
        seeds = seeds_of(asked.result.record)
        pieces.append(Piece(asked, seeds, range(asked.examples), writes_artifacts=True))
        sizes.discard(size)
    steps = [whole] if size == size_of(whole.result) else [whole, asked]
    steps = [step for step in steps if size_of(step.result) not in sizes]
    sources = _sources(study, whole, valid) if steps and not afresh else []
    if steps:
        at_hand = [*sources, *(piece.step.result for piece in pieces)]
        pieces += _missing_pieces(steps[0], at_hand, study.processes.count)
    taken = {r.record.prompt_version for r in stale if r.source not in (asked.path, whole.path)}
    versions = [*(r.record.prompt_version for r in reversed(stored)), *range(len(taken) + 1)]
    version = next(version for version in versions if version not in taken)
    to_store = [_with_origin(step.result, stored, version) for step in steps]
    plan = Growth(asked, stored, to_store, pieces, version, damage, sources)
    try:
        if not pieces:
            plan.results([])
    except ValueError:  # the stored trials are not of one run
        return plan_growth(study, asked, afresh=True)
    return plan


def _whole(study: Study, asked: Step, stored: Sequence[TaskResult]) -> Step:
    """The step on every seed and example that is stored or asked for."""
    record, results = asked.result.record, [*stored, asked.result]
    if not record.scorer.separable(record.written()):
        return asked
    seeds = tuple(dict.fromkeys(seed for result in results for seed in result.record.icl_seeds))
    if len(seeds) == len(record.icl_seeds):  # all are asked for, so in that order
        seeds = record.icl_seeds
    return study.resized(asked, seeds, max(result.example_count for result in results))


def _with_origin(result: TaskResult, stored: Sequence[TaskResult], version: int) -> TaskResult:
    """Tells readers which stored results have the same prompts, as they cannot build any."""
    if parts := [part.source.name for part in stored if covers(result, part)]:
        result = result.with_record(grown_from=parts)
    return result.with_record(prompt_version=version) if version else result


def _has_artifacts(step: Step) -> bool:
    """Whether each is whole, and was written together with the step's result."""
    with suppress(OSError):
        return all(
            (folder / OWNER).read_bytes() == step.path.name.encode()
            and artifacts(TaskArtifact)[name].is_whole(folder)
            for name, folder in step.artifacts.items()
        )
    return False


def _stored_of_run(
    study: Study, asked: Step
) -> tuple[list[TaskResult], list[TaskResult], list[str]]:
    """Gives the results of a step's run that still hold, those that do not, and any damage."""
    valid: list[TaskResult] = []
    stale: list[TaskResult] = []
    damage, key = [], run_key(asked.result)
    for path in study.folder.glob(f"{asked.path.name.rpartition('-')[0]}-*{SUFFIX}"):
        try:
            result = today = read_file(path)
        except IclError as error:
            damage += [str(error)] * (path == asked.path)
            continue
        if result.predates_corrections and result.record.variant_sha256:  # a hash of the code
            today = result.with_record(variant_sha256=asked.result.record.variant_sha256)
        if path == asked.path or run_key(today) == key:
            (valid if _still_holds(study, asked, result) else stale).append(result)
    return sorted(valid, key=lambda result: result.finished or 0), stale, damage


def _still_holds(study: Study, asked: Step, result: TaskResult) -> bool:
    """Whether a run of a stored result's size would have its key, and no fault has outdated it."""
    record = result.record
    with suppress(IclError):  # such as fewer examples than it has
        step = study.resized(asked, record.icl_seeds, result.example_count)
        if not result.predates_corrections:
            return step.path == result.source
        step, task = study.prepare(step.job, record.variant_code_sha256 or record.variant_sha256)
        return step.path == result.source and not is_outdated(result, study.model, task.setup)
    return False


def _sources(study: Study, whole: Step, stored: Sequence[TaskResult]) -> list[TaskResult]:
    completed = (
        with_trial_values(r, study.prepare(whole.job)[1].setup) if r.predates_corrections else r
        for r in stored
    )
    usable = filter(can_grow, completed)
    return sorted(usable, key=lambda r: -r.example_count * max(len(r.record.icl_seeds), 1))


def _missing_pieces(step: Step, at_hand: Sequence[TaskResult], processes: int) -> list[Piece]:
    """Groups a step's seeds by the number of examples that they have, and gives them the rest."""
    record, end = step.result.record, step.examples
    groups: dict[int, list[int]] = defaultdict(list)
    for seed in seeds_of(record):
        counts = (r.example_count for r in at_hand if seed in r.record.icl_seeds)
        groups[max(counts, default=0)].append(seed)
    without_seeds: dict[int, list[int]] = {max((r.example_count for r in at_hand), default=0): []}
    # Each process needs an example, and batch calibration needs two.
    least = max(processes, 2 if record.icl_calibration == "batch" else 1)
    return [
        Piece(step, tuple(seeds), range(max(min(count, end - least), 0), end))
        for count, seeds in (groups or without_seeds).items()
        if count < end
    ]
