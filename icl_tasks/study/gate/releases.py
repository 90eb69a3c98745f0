"""Chooses which models are set against which. Models that share a name are its releases."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from icl_tasks.errors import IclError
from icl_tasks.protocol.intervention import intervention_arguments
from icl_tasks.results.naming import given_name
from icl_tasks.results.redaction import digest
from icl_tasks.results.result import TaskResult

Release = list[TaskResult]
"""The results of one set of weights."""


def of_model(results: Sequence[TaskResult], name: str | None, flag: str) -> list[TaskResult]:
    """Keeps the results of the model or the release that `flag` named, or all if it named none."""
    if kept := [r for r in results if name in (None, r.model, given_name(r))]:
        return kept
    names = sorted({name for result in results for name in (result.model, given_name(result))})
    raise IclError(f"No model is called {name!r}. Give {flag} one of {names}.")


def by_model(results: Sequence[TaskResult]) -> dict[str, Release]:
    names = sorted({result.model for result in results})
    return {name: [result for result in results if result.model == name] for name in names}


def releases_by_name(results: Sequence[TaskResult]) -> dict[str, list[Release]]:
    """Gathers the releases of each name. The one that was last asked for comes last."""
    releases = defaultdict(list)
    for release in sorted(by_model(results).values(), key=_last_asked):
        releases[given_name(release[0])].append(release)
    return dict(releases)


def under_new_names(
    new: Mapping[str, list[Release]], old: dict[str, list[Release]]
) -> dict[str, list[Release]]:
    """Gives `old` the names of `new` if each has one model, intact or under interventions."""
    if len(new) == len(old) == 1:
        return dict(zip(new, old.values(), strict=True))
    now, before = (
        {digest(intervention_arguments(side[name][0][0].model_identity)): name for name in side}
        for side in (new, old)
    )
    if (len(now), len(before)) != (len(new), len(old)) or new.keys() & old.keys():
        return old
    return {now.get(intervention, name): old[name] for intervention, name in before.items()}


def paired_releases(
    new: Sequence[Release], old: Sequence[Release]
) -> list[tuple[Release, Release]]:
    """Pairs the latest of `new` with the latest of `old` that is earlier, or else with the nearest.

    If `new` has computed all the weights in `old` again, each is paired with its own earlier run.
    """
    reruns = [
        (release, before)
        for release in new
        for before in old
        if release[0].model_identity == before[0].model_identity
        and not _times_computed(release) & _times_computed(before)
    ]
    if len(reruns) == len(new) == len(old):
        return reruns
    earlier = [release for release in old if _last_asked(release) < _last_asked(new[-1])]
    # A copy of the release from before it was asked for again is no baseline for it.
    others = [r for r in earlier if not _times_computed(r) & _times_computed(new[-1])]
    return [(new[-1], (others or earlier or old[:1])[-1])]


def _last_asked(release: Release) -> float:
    return max(result.last_asked for result in release)


def _times_computed(release: Release) -> set[float | None]:
    return {part.finished for result in release for part in (result, *result.parts)}
