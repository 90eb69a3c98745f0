"""Chooses which models are set against which. Models that share a name are its releases."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from icl_tasks.errors import IclError
from icl_tasks.results.identity import ablation_of
from icl_tasks.results.naming import ModelVersion, given_name, version_of
from icl_tasks.results.redaction import digest
from icl_tasks.results.result import TaskResult


@dataclass(frozen=True)
class Release:
    """The results of one set of weights."""

    results: Sequence[TaskResult]
    version: ModelVersion


def of_model(results: Sequence[TaskResult], name: str | None, flag: str) -> list[TaskResult]:
    """Keeps the results of the model or the release that `flag` named, or all if it named none."""
    if found := [r for r in results if name in (None, r.model, given_name(r))]:
        return found
    names = sorted({own for result in results for own in (result.model, given_name(result))})
    raise IclError(f"No model is called {name!r}. Give {flag} one of {names}.")


def by_model(results: Sequence[TaskResult]) -> dict[str, list[TaskResult]]:
    names = sorted({result.model for result in results})
    return {name: [result for result in results if result.model == name] for name in names}


def releases_by_name(results: Sequence[TaskResult]) -> dict[str, list[Release]]:
    """Gathers the releases of each name, oldest first."""
    releases = [Release(own, version_of(own)) for own in by_model(results).values()]
    found = defaultdict(list)
    for release in sorted(releases, key=lambda release: release.version.date):
        found[given_name(release.results[0])].append(release)
    return dict(found)


def under_new_names(
    new: Mapping[str, list[Release]], old: dict[str, list[Release]]
) -> dict[str, list[Release]]:
    """Gives `old` the names of `new` if each has one model, whole or under several ablations."""
    if len(new) == len(old) == 1:
        return dict(zip(new, old.values(), strict=True))
    now, before = ({_ablation(own[0]): name for name, own in side.items()} for side in (new, old))
    if (len(now), len(before)) != (len(new), len(old)) or new.keys() & old.keys():
        return old
    return {now.get(ablation, name): old[name] for ablation, name in before.items()}


def _ablation(release: Release) -> str:
    return digest(ablation_of(release.version.identity))


def paired_releases(
    new: Sequence[Release], old: Sequence[Release]
) -> list[tuple[Release, Release]]:
    """Pairs the latest of `new` with the latest of `old` that is earlier, or else with the nearest.

    If `new` is a rerun of all the weights in `old`, each is paired with its own earlier run.
    """
    reruns = [
        (release, before)
        for release in new
        for before in old
        if digest(release.version.identity) == digest(before.version.identity)
        and release.version.date != before.version.date
    ]
    if len(reruns) == len(new) == len(old):
        return reruns
    earlier = [release for release in old if release.version.date < new[-1].version.date]
    return [(new[-1], earlier[-1] if earlier else old[0])]
