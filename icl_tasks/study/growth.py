"""Works out which trials a task still lacks, given the smaller results that are stored.

A command leaves a file with just what it asked for. If other seeds or more examples are stored, it
also leaves one with them all. No stored trial is computed again, and no file is removed.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from icl_tasks.errors import IclError
from icl_tasks.protocol.artifact import TaskArtifact, artifacts
from icl_tasks.results.comparable import run_key
from icl_tasks.results.growth import assembled, can_grow, covers, seeds_of, size_of
from icl_tasks.results.result import TaskResult, check_whole
from icl_tasks.results.store import SUFFIX, Stored, read_file
from icl_tasks.study.outdated import is_outdated, with_trial_values
from icl_tasks.study.planning import Step, Study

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
    def trials(self) -> int:
        return max(len(self.seeds), 1) * len(self.examples)

    def tokens(self, back_end: str) -> float:
        """Its share of the tokens that its step would compute."""
        every = Piece(self.step, seeds_of(self.step.result.record), range(self.step.examples))
        return self.step.tokens.computed(back_end) * self.trials / every.trials


@dataclass(frozen=True)
class Growth:
    """What a step needs done, in the light of what is stored."""

    asked: Step
    whole: Step
    """The step on every seed and example that is stored or asked for."""
    stored: Sequence[TaskResult]
    """The results of this run that today's prompts would give again, without their predictions."""
    to_store: Sequence[Step]
    pieces: Sequence[Piece]
    prompt_version: int
    """One that no stored result with other prompts has."""
    damage: Sequence[str] = ()
    sources: Sequence[TaskResult] = ()
    """The stored results whose trials are used, the largest first."""

    def results(self, computed: Sequence[TaskResult]) -> list[TaskResult]:
        """Makes the results to store. Raises a `ValueError` if the trials are not of one run."""
        results = []
        for step in self.to_store:
            result = assembled([*computed, *self.sources], step.result)
            if self.prompt_version:
                result = result.with_record(prompt_version=self.prompt_version)
            if step is self.whole and self.stored:
                result = result.with_record(grown_from=[r.source.name for r in self.stored])
            check_whole(result)
            results.append(result)
        return results


def plan_growth(study: Study, asked: Step, processes: int = 1, *, afresh: bool = False) -> Growth:
    """Compares a step with the folder. `afresh` uses no stored trial."""
    valid, stale, damage = _stored_of_run(study, asked)
    stored = [file.result for file in valid]
    whole, record = _whole(study, asked, stored), asked.result.record
    stored = [result for result in stored if covers(whole.result, result)]
    sizes = [size_of(result) for result in stored]
    pieces = []
    if asked.artifacts and not (size_of(asked.result) in sizes and _has_artifacts(asked)):
        pieces = [Piece(asked, seeds_of(record), range(asked.examples), writes_artifacts=True)]
        sizes = [size for size in sizes if size != size_of(asked.result)]
    is_less = size_of(asked.result) != size_of(whole.result)
    steps = [whole, asked] if is_less else [whole]
    to_store = [step for step in steps if size_of(step.result) not in sizes]
    sources = _sources(study, whole, valid) if to_store and not afresh else []
    if to_store:
        sizes = [size_of(result) for result in (*sources, *(p.step.result for p in pieces))]
        # Each process needs an example, and batch calibration needs two.
        least = max(processes, 2 if record.icl_calibration == "batch" else 1)
        pieces += _missing_pieces(to_store[0], sizes, least)
    taken = {r.record.prompt_version for r in stale if r.source not in (asked.path, whole.path)}
    versions = itertools.chain((r.record.prompt_version for r in stored[::-1]), itertools.count())
    version = next(version for version in versions if version not in taken)
    records = [replace(result, predictions=None) for result in stored]
    plan = Growth(asked, whole, records, to_store, pieces, version, damage, sources)
    try:
        if not pieces:
            plan.results([])
    except ValueError:  # the stored trials are not of one run
        return plan_growth(study, asked, processes, afresh=True)
    return plan


def _whole(study: Study, asked: Step, stored: Sequence[TaskResult]) -> Step:
    record, results = asked.result.record, [*stored, asked.result]
    if not record.scorer.separable(record.written()):
        return asked
    seeds = tuple(dict.fromkeys(seed for result in results for seed in result.record.icl_seeds))
    if len(seeds) == len(record.icl_seeds):  # all are asked for, so in that order
        seeds = record.icl_seeds
    return study.resized(asked, seeds, max(result.example_count for result in results))


def _has_artifacts(step: Step) -> bool:
    """Whether each is whole, and was written together with the step's result."""
    with suppress(OSError):
        return all(
            (folder / OWNER).read_bytes() == step.path.name.encode()
            and artifacts(TaskArtifact)[name].is_whole(folder)
            for name, folder in step.artifacts.items()
        )
    return False


def _stored_of_run(study: Study, asked: Step) -> tuple[list[Stored], list[TaskResult], list[str]]:
    """Gives the results of a step's run that still hold, those that do not, and any damage."""
    files, damage, key = [], [], run_key(asked.result)
    for path in study.folder.glob(f"{asked.path.name.rpartition('-')[0]}-*{SUFFIX}"):
        try:
            files.append(read_file(path))
        except IclError as error:
            damage += [str(error)] * (path == asked.path)
    valid, stale = [], []
    for file in sorted(files, key=lambda file: file.finished):
        result = file.result
        if file.predates_corrections and result.record.variant_sha256:  # it is a hash of the code
            result = result.with_record(variant_sha256=asked.result.record.variant_sha256)
        if result.source == asked.path or run_key(result) == key:
            if _still_holds(study, asked, file):
                valid.append(file)
            else:
                stale.append(result)
    return valid, stale, damage


def _still_holds(study: Study, asked: Step, file: Stored) -> bool:
    """Whether a run of a stored result's size would have its key, and no fault has outdated it."""
    result = file.result
    with suppress(IclError):  # such as fewer examples than it has
        step = study.resized(asked, result.record.icl_seeds, result.example_count)
        if not file.predates_corrections:
            return step.path == result.source
        code = result.record.variant_code_sha256 or result.record.variant_sha256
        if result.source.name == (step.name_with(variant_sha256=code) if code else step.path.name):
            return not is_outdated(result, study.model, study.prepare(step.job)[1].setup)
    return False


def _sources(study: Study, whole: Step, files: Sequence[Stored]) -> list[TaskResult]:
    results = [
        with_trial_values(file.result, study.prepare(whole.job)[1].setup)
        if file.predates_corrections
        else file.result
        for file in files
    ]
    return sorted(filter(can_grow, results), key=lambda r: -r.example_count * len(_seeds(r)))


def _missing_pieces(
    step: Step, sizes: Sequence[tuple[frozenset[int], int]], least: int
) -> list[Piece]:
    """Groups a step's seeds by the number of examples that they have, and gives them the rest."""
    groups: dict[int, list[int]] = defaultdict(list)
    for seed in _seeds(step.result):
        counts = (count for seeds, count in sizes if seed is None or seed in seeds)
        groups[max(counts, default=0)] += [] if seed is None else [seed]
    end = step.examples
    return [
        Piece(step, tuple(seeds), range(max(min(count, end - least), 0), end))
        for count, seeds in groups.items()
        if count < end
    ]


def _seeds(result: TaskResult) -> Sequence[int | None]:
    return seeds_of(result.record) or [None]
