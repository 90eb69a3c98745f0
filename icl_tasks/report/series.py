"""Sorts results into series: the ones that may be paired and averaged with each other."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from icl_tasks.analysis.effects import average
from icl_tasks.analysis.intervals import Interval, Metric
from icl_tasks.data.example import Kind
from icl_tasks.harness.catalogue import CUSTOM
from icl_tasks.protocol.settings import Settings
from icl_tasks.protocol.variants import Variant
from icl_tasks.report.conditions import UNSET, ConditionLabels
from icl_tasks.report.names import natural_key, numbered, printable
from icl_tasks.report.runs import FLIP, SEEDS, VARY, Run, SettingPairs, Subset

OF_CHOICE = frozenset({"icl_select", "icl_encoder", "encoder_sha256", "icl_order"})
"""The settings that say which demonstrations are shown, and in what order."""
_OF_DEMOS = OF_CHOICE | {SEEDS, VARY}
"""The settings that cannot change a run without demonstrations, unless seeds draw its format."""
_UNSAID_IF_UNSET = _OF_DEMOS | {FLIP, "repeat"}
_OF_CHAT = {"adds_special_tokens", "chat_template_sha256"}
"""The settings that a chat template changes, which the word "chat" says already."""
_CAP = "icl_max_input_tokens"
"""The one setting that has a value by default. Any other is at its default where it is unset."""


class SeriesKey(NamedTuple):
    kind: Kind
    method: str
    model: str
    settings: SettingPairs
    model_settings: SettingPairs
    metric: Metric

    def without(self, names: Collection[str]) -> "SeriesKey":
        return self._replace(settings=tuple(p for p in self.settings if p[0] not in names))

    def without_demos(self) -> "SeriesKey":
        """Leaves the settings that a run without demonstrations reads."""
        return self.without(OF_CHOICE if (VARY, "format") in self.settings else _OF_DEMOS)


class Arm(NamedTuple):
    """A variant at one number of demonstrations."""

    variant: str
    k: int


@dataclass(frozen=True, eq=False)
class Series:
    """One model under one set of settings, with one method, on one kind of dataset."""

    name: str
    """The model's name, with the settings that set it apart."""
    condition: str
    """Those settings alone, in words."""
    key: SeriesKey
    arms: Mapping[Arm, Mapping[Subset, Run]]
    without_demos: frozenset[str]
    """The variants that go with any k, since they show no demonstrations."""
    _means: dict[tuple[Run, ...], Interval] = field(default_factory=dict)

    @property
    def runs(self) -> list[Run]:
        return [run for of in self.arms.values() for run in of.values()]

    @property
    def identity(self) -> Mapping[str, Any]:
        """What its model is, whatever that is called."""
        return self.runs[0].result.model_identity

    @property
    def rows(self) -> dict[str, Variant]:
        """The label, summary and baseline of each of its variants."""
        return {arm.variant: next(iter(of.values())).row for arm, of in self.arms.items()}

    @property
    def ks(self) -> list[int]:
        return sorted({k for v, k in self.arms if k or v not in self.without_demos}) or [0]

    def at(self, k: int, variants: Iterable[str]) -> dict[Arm, Mapping[Subset, Run]]:
        """Gives the runs that `variants` have at k."""
        any_k = {v for v in self.without_demos if (v, k) not in self.arms}
        wanted = (Arm(variant, 0 if variant in any_k else k) for variant in variants)
        return {arm: self.arms[arm] for arm in wanted if arm in self.arms}

    def mean(self, runs: tuple[Run, ...]) -> Interval:
        """Averages some of its runs, once: the baselines stand in every figure."""
        if runs not in self._means:
            self._means[runs] = average([run.score for run in runs])
        return self._means[runs]


class Family(NamedTuple):
    """Series that differ only in some settings, which its key and its name leave out."""

    name: str
    key: SeriesKey
    members: Sequence[Series]


def usual_settings(runs: Sequence[Run]) -> SettingPairs:
    """Finds the settings of most runs. A series' name says where it departs from them.

    A setting that some runs leave at its default is not among them, so the others name it.
    """
    studied = _studied([run for run in runs if not run.is_curve] or runs)
    counts = Counter(run.settings for run in [r for r in studied if r.uses_demos] or studied)
    return tuple(
        (key, value)
        for key, value in max(counts, key=counts.__getitem__, default=())
        if key == _CAP or all(key in dict(settings) for settings in counts)
    )


def series_of(runs: Sequence[Run]) -> list[Series]:
    """Gives the series of prompts, which effects, figures and the leaderboard are about."""
    found = filed_series([run for run in runs if not run.is_curve])
    return [series for series in found if series.key.method != "task_vector"]


def filed_series(runs: Sequence[Run]) -> list[Series]:
    """Files each run under its series. A run goes with any value of what it does not read."""
    runs = _studied(runs)
    with_demos, with_text = defaultdict(list), defaultdict(set)
    for key in {_key(run) for run in runs if run.uses_demos}:
        with_demos[key.without_demos()].append(key)
    for run in runs:
        if run.subset.corpus_or_template:
            with_text[replace(run.subset, corpus_or_template="")].add(run.subset)

    filed: dict[SeriesKey, dict[Arm, dict[Subset, Run]]] = defaultdict(lambda: defaultdict(dict))
    for run in sorted(runs, key=lambda run: run.result.predictions is None):
        arm, key = Arm(run.variant, run.result.k), _key(run)
        keys = [key] if run.uses_demos else with_demos[key.without_demos()] or [key.without_demos()]
        for key, subset in itertools.product(keys, with_text.get(run.subset) or [run.subset]):
            filed[key][arm].setdefault(subset, run)
    conditions = dict(_conditions(sorted(filed), runs))
    names = {key: with_condition(key.model, condition) for key, condition in conditions.items()}
    by_name = sorted(filed, key=lambda key: natural_key(names[key]))
    order = sorted(by_name, key=lambda key: (key.kind, key.method != "direct", key.method))
    without_demos = frozenset(run.variant for run in runs if not run.uses_demos)
    return [Series(names[k], conditions[k], k, dict(filed[k]), without_demos) for k in order]


def families_of(
    all_series: Sequence[Series], runs: Sequence[Run], settings: Collection[str]
) -> list[Family]:
    """Groups the series that differ only in `settings`. `runs` are all those of the report."""
    members = defaultdict(list)
    for series in all_series:
        members[series.key.without(settings)].append(series)
    conditions = dict(_conditions(sorted(members), _studied(runs)))
    return [Family(with_condition(k.model, conditions[k]), k, own) for k, own in members.items()]


def with_condition(name: str, condition: str) -> str:
    return name if condition in ("", name) else f"{name} ({condition})"


def _studied(runs: Sequence[Run]) -> list[Run]:
    """Keeps the runs of variants, and lets own files share a series with the shipped datasets.

    By default only a shipped dataset's inputs are capped, which is no difference in the study.
    """
    runs = [run for run in runs if run.variant]
    own = {run for run in runs if run.record.dataset == CUSTOM}
    if not any(run.record.dataset_name for run in own):
        return runs  # the first release records no name, and its folders keep their report
    cap = (_CAP, str(Settings.model_fields["max_input_tokens"].default))
    if any(_CAP in dict(run.settings) for run in own) or all(cap not in r.settings for r in runs):
        return runs
    return [replace(r, settings=tuple(sorted((*r.settings, cap)))) if r in own else r for r in runs]


def _key(run: Run) -> SeriesKey:
    method = printable(run.record.method)
    return SeriesKey(run.kind, method, run.model, run.settings, run.model_settings, run.metric)


def _conditions(keys: Sequence[SeriesKey], runs: Sequence[Run]) -> Iterator[tuple[SeriesKey, str]]:
    """Words what sets each series apart from the usual settings, and from its model's others."""
    usual, labels = usual_settings(runs), ConditionLabels(runs)

    def condition(key: SeriesKey) -> str:
        of_model = [other for other in keys if other.model == key.model]
        alike = [other.model_settings for other in of_model if _chat(other) == _chat(key)]
        own = _apart(key.model_settings, [other.model_settings for other in of_model])
        own = tuple(
            p for p in own if p[0] not in _OF_CHAT or p in _apart(key.model_settings, alike)
        )
        apart = _apart(key.settings, [usual]) + own
        shown = tuple((k, v) for k, v in apart if v != UNSET or k not in _UNSAID_IF_UNSET)
        return labels.text(shown, key.model)

    for _, found in itertools.groupby(keys, lambda key: key[:3]):
        rivals = list(found)
        texts = [condition(key) for key in rivals]
        texts = [text or "default" * (texts.count("") > 1) for text in texts]
        yield from zip(rivals, numbered(texts, "{}, no. {}"), strict=True)


def _chat(key: SeriesKey) -> bool:
    return "chat_template" in dict(key.settings)


def _apart(settings: SettingPairs, others: Sequence[SettingPairs]) -> SettingPairs:
    """Gives our value of each key on which any of `others` disagrees."""
    keys = {key for other in others for key, _ in set(settings) ^ set(other)}
    return tuple((key, dict(settings).get(key, UNSET)) for key in sorted(keys))
