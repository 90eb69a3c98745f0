"""Spells presets and flags out as the tasks to run, and refuses a name that is not known."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from icl_tasks.data.names import default_name, is_own_data
from icl_tasks.data.spec import dataset_specs
from icl_tasks.errors import IclError
from icl_tasks.harness.catalogue import CUSTOM, suites, with_data_name
from icl_tasks.protocol.settings import parse_settings
from icl_tasks.study import own_files
from icl_tasks.study.arguments import our_arguments
from icl_tasks.study.crossing import Crossing, check_known
from icl_tasks.study.presets import Condition, DatasetEntry, Preset

# What --metadata may say about a model whose arguments do not.
_OF_MODEL = {"tokenizer", "max_length", "add_bos_token"}


@dataclass(frozen=True)
class Overrides:
    """What the command line says. What is empty is left to the presets."""

    datasets: Sequence[str] = ()
    variants: Sequence[str] = ()
    methods: Sequence[str] = ()
    num_fewshot: Sequence[int] = ()
    limit: float | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Job:
    """A task that a study asks for, with its k, limit and settings."""

    task: str
    k: int | None
    limit: float | None
    metadata: Mapping[str, Any]
    artifacts: frozenset[str] = frozenset()
    """What its study stores beside the scores."""
    model_args: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """What its condition adds to the model's arguments."""
    dataset_name: str | None = None
    """What a user's own data is called."""
    marks: Sequence[str] = field(default=(), compare=False)
    """The settings that tell it from the study's other jobs of its task."""

    @property
    def activations(self) -> bool:
        return "activations" in (self.artifacts or ())

    @property
    def heads(self) -> bool:
        return "heads" in (self.artifacts or ())

    @property
    def label(self) -> str:
        """The task's name, with that of a user's data in the place of `custom`, and its marks."""
        name = with_data_name(self.task, self.dataset_name)
        marks = ", ".join(f"{key}={self.metadata[key]}" for key in self.marks)
        return f"{name} ({marks})" if marks else name


def jobs_of(presets: Sequence[Preset], overrides: Overrides) -> list[Job]:
    """Lists each job once, by dataset, so that an unfinished study has whole comparisons."""
    crossed = [(preset, condition) for preset in presets for condition in preset.conditions]
    variants = _narrowed([c.variants or p.variants for p, c in crossed], overrides.variants)
    methods = _narrowed([c.methods or p.methods for p, c in crossed], overrides.methods)
    crossing, names = Crossing(), own_files.DataNames()
    jobs: dict[str, list[Job]] = {}
    for (preset, condition), *lists in zip(crossed, variants, methods, strict=True):
        counts: Sequence[int | None] = overrides.num_fewshot or condition.num_fewshot
        counts = counts or preset.num_fewshot or [None]
        added = condition.model_args
        limit = overrides.limit or preset.limit
        for dataset, metadata, name in _datasets(preset, condition, overrides, names):
            tasks = crossing.tasks(dataset, name, metadata, *lists)
            of_dataset = jobs.setdefault(name or dataset, [])
            for (task, extra), count in itertools.product(tasks, counts):
                k = count if task.uses_demos or task.scorer.logs else 0  # k also places a log
                marks = [*(condition.model_extra or {}) | extra]
                job = Job(
                    task.name, k, limit, metadata | extra, preset.artifacts, added, name, marks
                )
                of_dataset += [job] * (job not in of_dataset)
    found = list(itertools.chain(*jobs.values()))
    crossing.account(has_tasks=bool(found))
    if not any(job.dataset_name for job in found) and any("icl_data" in j.metadata for j in found):
        raise IclError(f"No task of this study would read icl_data. Add --datasets {CUSTOM}.")
    return found


def _datasets(
    preset: Preset, condition: Condition, overrides: Overrides, names: own_files.DataNames
) -> Iterator[tuple[str, dict[str, Any], str | None]]:
    """Gives each dataset with its metadata and, for a user's own data, its name."""
    shared = preset.metadata | (condition.model_extra or {}) | dict(overrides.metadata)
    if misplaced := shared.keys() & our_arguments():
        raise IclError(f"{min(misplaced)} is an argument of the model: move it to model_args.")
    parse_settings({k: v for k, v in shared.items() if k not in _OF_MODEL}, allow_others=False)
    own_files.check_exist(shared, "icl_ood_corpus")
    entries = [e for word in overrides.datasets for e in _entries(preset, word)] or preset.datasets
    own_files.check_shared(shared, entries)
    for entry in entries:
        if entry.file == CUSTOM or is_own_data(entry.file):
            metadata = own_files.metadata_of(entry, shared, overrides.metadata)
            yield CUSTOM, metadata, names.claim(entry, metadata)
        else:
            check_known("dataset", [entry.file], [*dataset_specs(), CUSTOM, *suites()])
            if entry.name or entry.model_extra:
                raise IclError(f"{entry.file} is no file, so it takes no name and no settings.")
            for member in suites().get(entry.file, [entry.file]):
                names.reserve(member)
                yield member, shared, None


def _entries(preset: Preset, word: str) -> list[DatasetEntry]:
    """Finds a word of `--datasets` among the preset's, so that a file keeps its settings."""
    named = [e for e in preset.datasets if word in (e.file, e.name or default_name(e.file))]
    return named or [DatasetEntry(file=word)]


def _narrowed(of_presets: Sequence[Sequence[str]], wanted: Sequence[str]) -> list[Sequence[str]]:
    """Gives each wanted name to the presets that have it, or to all if none has."""
    known = {name for own in of_presets for name in own}
    return [
        [name for name in wanted if name in own or name not in known] if wanted else own
        for own in of_presets
    ]
