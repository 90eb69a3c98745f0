"""Spells presets and flags out as the tasks to run, and refuses a name that is not known."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from icl_tasks.data.example import Kind
from icl_tasks.data.names import CUSTOM, HARNESS, default_name, is_own_data
from icl_tasks.data.spec import dataset_specs
from icl_tasks.errors import IclError, did_you_mean, warn_once
from icl_tasks.harness.catalogue import TaskId, catalogue, suites, with_data_name
from icl_tasks.harness.refusals import check_kind
from icl_tasks.harness.stock.names import suggestion
from icl_tasks.protocol.method import ADAPTED
from icl_tasks.protocol.settings import parse_settings
from icl_tasks.protocol.variants import VARIANTS
from icl_tasks.study import own_files
from icl_tasks.study.arguments import our_arguments
from icl_tasks.study.presets import Condition, DatasetEntry, Preset

# What --metadata may say about a model whose arguments do not.
_OF_MODEL = {"tokenizer", "max_length", "add_bos_token"}
_MOST_NAMED = 3
_KINDS: Mapping[str, Kind] = {"free": "free_answer", "worked": "worked"}  # by icl_answers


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
    names = own_files.DataNames()
    by_dataset: dict[str, list[Job]] = {}
    left_out: dict[str, str] = {}
    for (preset, condition), *lists in zip(crossed, variants, methods, strict=True):
        counts: Sequence[int | None] = overrides.num_fewshot or condition.num_fewshot
        counts = counts or preset.num_fewshot or [None]
        limit, added = overrides.limit or preset.limit, condition.model_args
        for dataset, metadata, name in _datasets(preset, condition, overrides, names):
            jobs = by_dataset.setdefault(name or dataset, [])
            for asked, count in itertools.product(_crossed(dataset, *lists), counts):
                task, extra = asked.scorer.in_study(replace(asked, data_name=name), metadata)
                if why := _why_meaningless(task, metadata):
                    variant = "" if task.variant in task.name else f" ({task.variant})"
                    left_out[task.label + variant] = why
                    continue
                k = count if task.uses_demos or task.scorer.logs else 0  # k also places a log
                settings, marks = metadata | extra, [*(condition.model_extra or {}) | extra]
                job = Job(task.name, k, limit, settings, preset.artifacts, added, name, marks)
                jobs += [job] * (job not in jobs)
    jobs = list(itertools.chain(*by_dataset.values()))
    if left_out:
        _tell_of(left_out, has_others=bool(jobs))
    if not any(job.dataset_name for job in jobs) and any("icl_data" in j.metadata for j in jobs):
        raise IclError(f"No task of this study would read icl_data. Add --datasets {CUSTOM}.")
    return jobs


def _crossed(dataset: str, variants: Sequence[str], methods: Sequence[str]) -> Iterator[TaskId]:
    known = catalogue()
    _check_known("variant", variants, {task.variant for task in known.values()})
    _check_known("method", methods, {task.method for task in known.values() if task.scorer.summary})
    for method, variant in itertools.product(methods, variants):
        task = TaskId(variant, dataset, method)
        if variant in VARIANTS:
            yield task
        elif task.name in known and known[task.name].variant == variant:  # it stands for a method
            yield known[task.name]
        else:
            raise IclError(
                f"There is no task of {variant} on {dataset} by the {method} method. "
                "`icl-eval list` shows the tasks."
            )


def _why_meaningless(task: TaskId, metadata: Mapping[str, Any]) -> str | None:
    """The refusal of a combination, where that can be known before its data is read."""
    if not task.kinds:
        return task.scorer.why_never(task)
    if str(metadata.get("icl_data")).startswith(HARNESS) and task.dataset == CUSTOM:
        is_adapted = ("harness", task.method) in ADAPTED and not task.row.manual
        return None if is_adapted else f"{task.data_name} keeps its own prompts and scoring."
    try:
        if task.dataset != CUSTOM:
            check_kind(task, parse_settings({}), task.dataset, dataset_specs()[task.dataset].kind)
        elif kind := _KINDS.get(str(metadata.get("icl_answers"))):
            check_kind(task, parse_settings({}), str(task.data_name), kind)
    except IclError as error:
        return str(error)
    return None


def _tell_of(left_out: Mapping[str, str], *, has_others: bool) -> None:
    """Says in one line what was left out, or refuses a study of which nothing else is left."""
    names, why = list(left_out), next(iter(left_out.values()))
    if not has_others:
        raise IclError(why)
    more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
    warn_once(
        f"Left out {', '.join(names[:_MOST_NAMED])}{more}, which would have no meaning. "
        + ("The first: " * (len(names) > 1) + why)
    )


def _check_known(
    kind: str, names: Iterable[str], known: Collection[str], offer: Any = did_you_mean
) -> None:
    for name in names:
        if name not in known:
            raise IclError(
                f"There is no {kind} {name!r}. {offer(name.lower(), sorted(known))} "
                "`icl-eval list` shows the datasets and variants."
            )


def _datasets(
    preset: Preset, condition: Condition, overrides: Overrides, names: own_files.DataNames
) -> Iterator[tuple[str, dict[str, Any], str | None]]:
    """Gives each dataset with its metadata and, for a user's own data, its name."""
    shared = preset.metadata | (condition.model_extra or {}) | dict(overrides.metadata)
    if misplaced := shared.keys() & our_arguments():
        raise IclError(f"{min(misplaced)} is an argument of the model: move it to model_args.")
    parse_settings({k: v for k, v in shared.items() if k not in _OF_MODEL}, allow_others=False)
    own_files.check_exist(shared, "icl_ood_corpus")
    listed = condition.datasets or preset.datasets
    entries = [e for word in overrides.datasets for e in _entries(listed, word)] or listed
    own_files.check_shared(shared, entries)
    for entry in entries:
        if entry.file == CUSTOM or is_own_data(entry.file):
            metadata = own_files.metadata_of(entry, shared, overrides.metadata)
            yield CUSTOM, metadata, names.claim(entry, metadata)
        else:
            _check_known("dataset", [entry.file], [*dataset_specs(), CUSTOM, *suites()], suggestion)
            if entry.name or entry.model_extra:
                raise IclError(f"{entry.file} is no file, so it takes no name and no settings.")
            for member in suites().get(entry.file, [entry.file]):
                names.take(member, f"the dataset {member}")
                yield member, shared, None


def _entries(listed: Sequence[DatasetEntry], word: str) -> list[DatasetEntry]:
    """Finds a word of `--datasets` among the preset's, so that a file keeps its settings."""
    named = [e for e in listed if word in (e.file, e.name or default_name(e.file))]
    return named or [DatasetEntry(file=word)]


def _narrowed(of_presets: Sequence[Sequence[str]], wanted: Sequence[str]) -> list[Sequence[str]]:
    """Gives each wanted name to the presets that have it, or to all if none has."""
    known = set(itertools.chain(*of_presets))
    return [
        [n for n in wanted if n in has or n not in known] if wanted else has for has in of_presets
    ]
