"""Sorts runs into series: those that may be paired and averaged with each other."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from icl_tasks.analysis.intervals import Metric
from icl_tasks.analysis.labels import (
    UNSET,
    ConditionLabels,
    SettingPairs,
    natural_key,
    numbered,
    printable,
    short_labels,
    with_condition,
)
from icl_tasks.analysis.runs import SEEDS, VARY, BySubset, Run, Subset
from icl_tasks.data.example import Kind
from icl_tasks.data.names import CUSTOM
from icl_tasks.protocol.experiment import PAPER_K
from icl_tasks.protocol.method import DEFAULT_METHOD
from icl_tasks.protocol.settings import Settings
from icl_tasks.protocol.variants import Variant

ABOUT = ("model", "method", "k", "kind", "metric")
"""The first columns of a frame, which say what a number is of."""
OF_CHOICE = frozenset({"icl_select", "icl_encoder", "encoder_sha256", "icl_order"})
"""The settings that say which demonstrations are shown, and in what order."""
_OF_DEMOS = OF_CHOICE | {SEEDS, VARY}
"""The settings that cannot change a zero-shot run, unless seeds draw its format."""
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

    @property
    def measure(self) -> tuple[Kind, str, Metric]:
        """What series must share to be set against each other."""
        return self.kind, self.method, self.metric

    def without(self, names: Collection[str]) -> "SeriesKey":
        return self._replace(settings=tuple(p for p in self.settings if p[0] not in names))

    def zero_shot(self) -> "SeriesKey":
        """Keeps the settings that a run without demonstrations reads."""
        return self.without(OF_CHOICE if (VARY, "format") in self.settings else _OF_DEMOS)


class Arm(NamedTuple):
    """A variant at one number of demonstrations."""

    variant: str
    k: int


@dataclass(frozen=True, eq=False)
class Series:
    """One model under one set of settings, with one method and metric, on one kind of dataset."""

    name: str
    """The model's name, with the settings that set it apart."""
    condition: str
    """All those settings, in words."""
    key: SeriesKey
    arms: Mapping[Arm, BySubset]
    zero_shot: frozenset[str] = frozenset()
    """The variants that go with any k, since they show no demonstrations."""

    @property
    def runs(self) -> list[Run]:
        return [run for runs in self.arms.values() for run in runs.values()]

    @property
    def settings(self) -> dict[str, str]:
        return dict(self.key.settings)

    @property
    def variants(self) -> dict[str, Variant]:
        """The label, summary and baseline of each of its variants."""
        return {arm.variant: next(iter(of.values())).definition for arm, of in self.arms.items()}

    @property
    def ks(self) -> list[int]:
        return sorted({k for v, k in self.arms if k or v not in self.zero_shot}) or [0]

    @property
    def labels(self) -> dict[str, str]:
        return {name: row.label or name for name, row in self.variants.items()}

    def at(self, k: int, variants: Iterable[str]) -> dict[Arm, BySubset]:
        """Gives the runs that `variants` have at k."""
        any_k = {v for v in self.zero_shot if (v, k) not in self.arms}
        wanted = (Arm(variant, 0 if variant in any_k else k) for variant in variants)
        return {arm: self.arms[arm] for arm in wanted if arm in self.arms}

    def by_subset(self, k: int, variants: Iterable[str]) -> dict[Subset, dict[str, Run]]:
        """Gives the same runs by their examples, and then by variant."""
        runs: dict[Subset, dict[str, Run]] = defaultdict(dict)
        for arm, of_variant in self.at(k, variants).items():
            for subset, run in of_variant.items():
                runs[subset][arm.variant] = run
        return runs

    def about(self, k: int | None, without: Collection[str] = ()) -> dict[str, Any]:
        """Gives `ABOUT` for a number at k."""
        kind, method, *_, metric = self.key
        about = zip(ABOUT, (self.name, method, k, kind, metric), strict=True)
        return {column: value for column, value in about if column not in without}


def preferred_ks(*members: Series) -> list[int]:
    """Gives every k of the series: the paper's, and then from the largest down."""
    return sorted({k for s in members for k in s.ks}, key=lambda k: (k != PAPER_K, -k))


def usual_settings(runs: Sequence[Run]) -> SettingPairs:
    """Finds the settings of most runs. A series' name says where it departs from them.

    A setting that some runs leave at its default is not among them, so the others name it.
    """
    runs = _comparable([run for run in runs if run.row_axis == "seed"] or runs)
    runs = [run for run in runs if not run.whole]
    counts = Counter(run.settings for run in [r for r in runs if r.uses_demos] or runs)
    commonest = max(counts, key=counts.__getitem__, default=())
    return tuple(p for p in commonest if p[0] == _CAP or all(p[0] in dict(s) for s in counts))


def condition_labels(runs: Iterable[Run]) -> ConditionLabels:
    return ConditionLabels((run.model, run.settings + run.model_settings) for run in runs)


def series_of(runs: Sequence[Run]) -> list[Series]:
    """Files each run under its series.

    A zero-shot run joins every series that differs from it only in demonstration settings. A run
    that reads no corpus or template pairs with those that read any.
    """
    runs = _comparable(runs)
    few_shot, with_text = defaultdict(list), defaultdict(set)
    for key in {_key(run) for run in runs if run.uses_demos}:
        few_shot[key.zero_shot()].append(key)
    for run in runs:
        if run.subset.corpus_or_template:
            with_text[run.subset._replace(corpus_or_template="")].add(run.subset)
    filed: dict[SeriesKey, dict[Arm, dict[Subset, Run]]] = defaultdict(lambda: defaultdict(dict))
    for run in sorted(runs, key=lambda run: run.result.predictions is None):
        arm, key = Arm(run.variant, run.result.k), _key(run)
        keys = [key] if run.uses_demos else few_shot[key.zero_shot()] or [key.zero_shot()]
        for key, subset in itertools.product(keys, with_text.get(run.subset) or [run.subset]):
            filed[key][arm].setdefault(subset, run)
    names, zero_shot = _names(filed, runs), frozenset(r.variant for r in runs if not r.uses_demos)
    order = sorted(
        filed,
        key=lambda k: (k.kind, k.method != DEFAULT_METHOD, k.measure, natural_key(names[k][0])),
    )
    return [Series(*names[key], key, dict(filed[key]), zero_shot) for key in order]


def grouped(
    all_series: Sequence[Series], runs: Sequence[Run], settings: Collection[str]
) -> dict[Series, list[Series]]:
    """Groups the series that differ only in `settings`, under one with no runs that names them.

    `runs` are all those of the report.
    """
    members = defaultdict(list)
    for series in all_series:
        members[series.key.without(settings)].append(series)
    names = _names(members, _comparable(runs)) if members else {}
    return {Series(*names[key], key, {}): of_key for key, of_key in members.items()}


def _comparable(runs: Sequence[Run]) -> list[Run]:
    """Keeps the runs of variants, and lets users' files share a series with the shipped datasets.

    By default only a shipped dataset's inputs are capped, which is no difference in the study.
    """
    runs = [run for run in runs if run.variant]
    of_files = {run for run in runs if run.record.dataset == CUSTOM}
    if not any(run.record.dataset_name for run in of_files):
        return runs  # the first release records no name, and its folders keep their report
    cap = (_CAP, str(Settings.model_fields["max_input_tokens"].default))
    if any(_CAP in dict(r.settings) for r in of_files) or all(cap not in r.settings for r in runs):
        return runs
    capped = {run: replace(run, settings=tuple(sorted((*run.settings, cap)))) for run in of_files}
    return [capped.get(run, run) for run in runs]


def _key(run: Run) -> SeriesKey:
    method = printable(run.record.method)
    return SeriesKey(run.kind, method, run.model, run.settings, run.model_settings, run.metric)


def _names(keys: Collection[SeriesKey], runs: Sequence[Run]) -> dict[SeriesKey, tuple[str, str]]:
    """Gives each series its name and condition: how it departs from the usual, and its model's."""
    usual, labels = usual_settings(runs), condition_labels(runs)

    def condition(key: SeriesKey) -> str:
        of_model = [other for other in keys if other.model == key.model]
        alike = [other for other in of_model if _in_chat(other) == _in_chat(key)]
        of_all, of_alike = (
            _differing(key.model_settings, [other.model_settings for other in others])
            for others in (of_model, alike)
        )
        pairs = _differing(key.settings, [usual])
        pairs += tuple(pair for pair in of_all if pair[0] not in _OF_CHAT or pair in of_alike)
        said = (p for p in pairs if p[1] != UNSET or p[0] not in {*_OF_DEMOS, "repeat"})
        return labels.text(tuple(said), key.model)

    conditions: dict[SeriesKey, str] = {}
    in_order = sorted(keys, key=lambda key: (key.measure, key))
    for _, group in itertools.groupby(in_order, lambda key: (key.measure, key.model)):
        texts = {key: condition(key) for key in group}
        words = [text or "default" * ([*texts.values()].count("") > 1) for text in texts.values()]
        conditions |= zip(texts, numbered(words, "{}, no. {}"), strict=True)
    names = {key: with_condition(key.model, text) for key, text in conditions.items()}
    short = short_labels(set(names.values()))
    return {key: (short[names[key]], conditions[key]) for key in keys}


def _in_chat(key: SeriesKey) -> bool:
    return "chat_template" in dict(key.settings)


def _differing(settings: SettingPairs, others: Sequence[SettingPairs]) -> SettingPairs:
    """Gives our value of each key on which any of `others` disagrees."""
    keys = {key for other in others for key, _ in set(settings) ^ set(other)}
    return tuple((key, dict(settings).get(key, UNSET)) for key in sorted(keys))
