"""Sorts results into series: the ones that may be paired and averaged with each other."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from icl_tasks.data.example import Kind
from icl_tasks.report.names import natural_key
from icl_tasks.report.runs import SEEDS, Run, SettingPairs, Subset, settings_text

NO_DEMOS = "no_demos"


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

    @property
    def ks(self) -> list[int]:
        return sorted({arm.k for arm in self.arms if arm.variant != NO_DEMOS}) or [0]

    def at(self, k: int, variants: Iterable[str]) -> dict[Arm, Mapping[Subset, Run]]:
        """Those of `variants` that have results. `no_demos` goes with any k."""
        wanted = (Arm(variant, 0 if variant == NO_DEMOS else k) for variant in variants)
        return {arm: self.arms[arm] for arm in wanted if arm in self.arms}


def usual_settings(runs: Sequence[Run]) -> SettingPairs:
    """The settings of most results. A series' name says where it departs from them."""
    studied = [run for run in runs if run.record.variant]
    seeded = [run for run in studied if run.record.variant != NO_DEMOS]
    counts = Counter(run.settings for run in seeded or studied)
    return max(counts, key=counts.__getitem__, default=())


def series_of(runs: Sequence[Run]) -> list[Series]:
    runs = [run for run in runs if run.record.variant]
    seeded = {_key(run) for run in runs if run.record.variant != NO_DEMOS}
    with_seeds, by_text = defaultdict(list), defaultdict(set)
    for key in seeded:
        with_seeds[_seedless(key)].append(key)
    for run in runs:
        if run.subset.corpus_or_template:
            by_text[replace(run.subset, corpus_or_template="")].add(run.subset)

    filed: dict[SeriesKey, dict[Arm, dict[Subset, Run]]] = defaultdict(lambda: defaultdict(dict))
    for run in sorted(runs, key=lambda run: run.result.predictions is None):
        arm, keys = Arm(str(run.record.variant), run.result.k), [_key(run)]
        if arm.variant == NO_DEMOS:  # it goes with any seeds
            keys = with_seeds[_seedless(keys[0])] or [_seedless(keys[0])]
        for key in keys:
            # Likewise, a variant that reads no corpus or template goes with any.
            for subset in by_text.get(run.subset) or [run.subset]:
                filed[key][arm].setdefault(subset, run)
    names = dict(_names(list(filed), usual_settings(runs)))
    order = sorted(
        filed, key=lambda key: (key.kind, key.method != "direct", natural_key(names[key]))
    )
    return [Series(names[key], key, dict(filed[key])) for key in order]


def _key(run: Run) -> SeriesKey:
    return SeriesKey(run.kind, run.record.method, run.model, run.settings, run.model_settings)


def _seedless(key: SeriesKey) -> SeriesKey:
    return key._replace(settings=tuple(pair for pair in key.settings if pair[0] != SEEDS))


def _names(keys: Sequence[SeriesKey], usual: SettingPairs) -> Iterator[tuple[SeriesKey, str]]:
    for key in keys:
        of_model = [other.model_settings for other in keys if other.model == key.model]
        apart = _apart(key.settings, [usual]) + _apart(key.model_settings, of_model)
        shown = tuple(pair for pair in apart if pair not in {(SEEDS, "unset"), ("repeat", "unset")})
        yield key, f"{key.model} ({settings_text(shown)})" if shown else key.model


def _apart(settings: SettingPairs, others: Sequence[SettingPairs]) -> SettingPairs:
    """Gives our value of each key on which any of `others` disagrees."""
    keys = {key for other in others for key, _ in set(settings) ^ set(other)}
    return tuple((key, dict(settings).get(key, "unset")) for key in sorted(keys))
