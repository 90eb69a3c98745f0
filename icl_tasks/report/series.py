"""Sorts results into series: the ones that may be paired and averaged with each other."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from icl_tasks.analysis.effects import average
from icl_tasks.analysis.intervals import Interval
from icl_tasks.data.example import Kind
from icl_tasks.report.names import natural_key, printable
from icl_tasks.report.runs import SEEDS, Run, SettingPairs, Subset, settings_text

_OF_DEMOS = {SEEDS, "icl_select"}
"""The settings that cannot change a run without demonstrations."""
_UNSET_BY_CHOICE = {"icl_max_input_tokens"}
"""The settings that have a value by default. Any other is at its default where it is unset."""


class SeriesKey(NamedTuple):
    kind: Kind
    method: str
    model: str
    settings: SettingPairs
    model_settings: SettingPairs


class Arm(NamedTuple):
    """A variant at one number of demonstrations."""

    variant: str
    k: int


@dataclass(frozen=True, eq=False)
class Series:
    """One model under one set of settings, with one method, on one kind of dataset."""

    name: str
    """The model's name, with the settings that set it apart."""
    key: SeriesKey
    arms: Mapping[Arm, Mapping[Subset, Run]]
    without_demos: frozenset[str]
    """The variants that go with any k, since they show no demonstrations."""
    _means: dict[tuple[Run, ...], Interval] = field(default_factory=dict)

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


def usual_settings(runs: Sequence[Run]) -> SettingPairs:
    """Finds the settings of most runs. A series' name says where it departs from them.

    A setting that some runs leave at its default is not among them, so the others name it.
    """
    studied = [run for run in runs if run.variant]
    counts = Counter(run.settings for run in [r for r in studied if r.uses_demos] or studied)
    return tuple(
        (key, value)
        for key, value in max(counts, key=counts.__getitem__, default=())
        if key in _UNSET_BY_CHOICE or all(key in dict(settings) for settings in counts)
    )


def series_of(runs: Sequence[Run]) -> list[Series]:
    """Files each run under its series. A run goes with any value of what it does not read."""
    runs = [run for run in runs if run.variant]
    with_demos, with_text = defaultdict(list), defaultdict(set)
    for key in {_key(run) for run in runs if run.uses_demos}:
        with_demos[_without_demos(key)].append(key)
    for run in runs:
        if run.subset.corpus_or_template:
            with_text[replace(run.subset, corpus_or_template="")].add(run.subset)

    filed: dict[SeriesKey, dict[Arm, dict[Subset, Run]]] = defaultdict(lambda: defaultdict(dict))
    for run in sorted(runs, key=lambda run: run.result.predictions is None):
        arm, key = Arm(run.variant, run.result.k), _key(run)
        keys = [key] if run.uses_demos else with_demos[_without_demos(key)] or [_without_demos(key)]
        for key, subset in itertools.product(keys, with_text.get(run.subset) or [run.subset]):
            filed[key][arm].setdefault(subset, run)
    names = dict(_names(list(filed), usual_settings(runs)))
    by_name = sorted(filed, key=lambda key: natural_key(names[key]))
    order = sorted(by_name, key=lambda key: (key.kind, key.method != "direct", key.method))
    without_demos = frozenset(run.variant for run in runs if not run.uses_demos)
    return [Series(names[key], key, dict(filed[key]), without_demos) for key in order]


def _key(run: Run) -> SeriesKey:
    return SeriesKey(
        run.kind, printable(run.record.method), run.model, run.settings, run.model_settings
    )


def _without_demos(key: SeriesKey) -> SeriesKey:
    return key._replace(settings=tuple(pair for pair in key.settings if pair[0] not in _OF_DEMOS))


def _names(keys: Sequence[SeriesKey], usual: SettingPairs) -> Iterator[tuple[SeriesKey, str]]:
    for key in keys:
        of_model = [other.model_settings for other in keys if other.model == key.model]
        apart = _apart(key.settings, [usual]) + _apart(key.model_settings, of_model)
        shown = tuple((k, v) for k, v in apart if v != "unset" or k not in {*_OF_DEMOS, "repeat"})
        yield key, f"{key.model} ({settings_text(shown)})" if shown else key.model


def _apart(settings: SettingPairs, others: Sequence[SettingPairs]) -> SettingPairs:
    """Gives our value of each key on which any of `others` disagrees."""
    keys = {key for other in others for key, _ in set(settings) ^ set(other)}
    return tuple((key, dict(settings).get(key, "unset")) for key in sorted(keys))
