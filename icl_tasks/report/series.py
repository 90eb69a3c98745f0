"""Sorts results into series: the ones that may be paired and averaged with each other."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from icl_tasks.report.entries import SEEDS, Entry, Kind, Sample, Settings, natural, written

NO_DEMOS = "no_demos"


class Key(NamedTuple):
    kind: Kind
    method: str
    model: str
    settings: Settings
    own: Settings


class Arm(NamedTuple):
    """A variant at one number of demonstrations."""

    variant: str
    k: int


@dataclass(frozen=True, eq=False)
class Series:
    """One model under one set of settings, with one method, on one kind of dataset."""

    name: str
    """The model's, with the settings that set it apart."""
    key: Key
    arms: Mapping[Arm, Mapping[Sample, Entry]]

    @property
    def ks(self) -> list[int]:
        return sorted({arm.k for arm in self.arms if arm.variant != NO_DEMOS}) or [0]

    def at(self, k: int, variants: Iterable[str]) -> dict[Arm, Mapping[Sample, Entry]]:
        """Those of `variants` that have results. `no_demos` goes with any k."""
        wanted = (Arm(variant, 0 if variant == NO_DEMOS else k) for variant in variants)
        return {arm: self.arms[arm] for arm in wanted if arm in self.arms}


def usual_settings(entries: Sequence[Entry]) -> Settings:
    """The settings of most results. A series' name says where it departs from them."""
    studied = [entry for entry in entries if entry.record.variant]
    seeded = [entry for entry in studied if entry.record.variant != NO_DEMOS]
    counts = Counter(entry.settings for entry in seeded or studied)
    return max(counts, key=counts.__getitem__, default=())


def series_of(entries: Sequence[Entry]) -> list[Series]:
    entries = [entry for entry in entries if entry.record.variant]
    seeded = {_key(entry) for entry in entries if entry.record.variant != NO_DEMOS}
    with_seeds, materials = defaultdict(list), defaultdict(set)
    for key in seeded:
        with_seeds[_seedless(key)].append(key)
    for entry in entries:
        if entry.sample.material:
            materials[replace(entry.sample, material="")].add(entry.sample)

    filed: dict[Key, dict[Arm, dict[Sample, Entry]]] = defaultdict(lambda: defaultdict(dict))
    for entry in sorted(entries, key=lambda entry: entry.result.predictions is None):
        arm, keys = Arm(str(entry.record.variant), entry.result.k), [_key(entry)]
        if arm.variant == NO_DEMOS:  # it goes with any seeds
            keys = with_seeds[_seedless(keys[0])] or [_seedless(keys[0])]
        for key in keys:
            # Likewise, a variant that reads no corpus or template goes with any.
            for sample in materials.get(entry.sample) or [entry.sample]:
                filed[key][arm].setdefault(sample, entry)
    names = dict(_names(list(filed), usual_settings(entries)))
    order = sorted(filed, key=lambda key: (key.kind, key.method != "direct", natural(names[key])))
    return [Series(names[key], key, dict(filed[key])) for key in order]


def _key(entry: Entry) -> Key:
    return Key(entry.kind, entry.record.method, entry.model, entry.settings, entry.own)


def _seedless(key: Key) -> Key:
    return key._replace(settings=tuple(pair for pair in key.settings if pair[0] != SEEDS))


def _names(keys: Sequence[Key], usual: Settings) -> Iterator[tuple[Key, str]]:
    for key in keys:
        of_model = [other.own for other in keys if other.model == key.model]
        apart = _apart(key.settings, [usual]) + _apart(key.own, of_model)
        shown = tuple(pair for pair in apart if pair not in {(SEEDS, "unset"), ("repeat", "unset")})
        yield key, f"{key.model} ({written(shown)})" if shown else key.model


def _apart(settings: Settings, others: Sequence[Settings]) -> Settings:
    """Our value of each key on which any of `others` disagrees."""
    keys = {key for other in others for key, _ in set(settings) ^ set(other)}
    return tuple((key, dict(settings).get(key, "unset")) for key in sorted(keys))
