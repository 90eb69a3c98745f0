"""Chooses and renames the models of a report: `--models` and `--rename`."""

import re
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from icl_tasks.errors import IclError, did_you_mean
from icl_tasks.report.ablated import with_ablation_as_setting
from icl_tasks.report.names import natural_key, without_hashes
from icl_tasks.results.naming import named_apart, shared_name
from icl_tasks.results.result import TaskResult


def chosen_results(
    results: Sequence[TaskResult], models: Sequence[str] = (), renames: Sequence[str] = ()
) -> list[TaskResult]:
    """Keeps the `models`, or all if none is named, and applies each `OLD=NEW` of `renames`."""
    results = with_ablation_as_setting(results)
    readable = {name: without_hashes(name) for name in {result.model for result in results}}
    results = _renamed(results, readable)
    names = {result.model: shared_name(result) for result in results}
    # A name may hold commas itself, so only what matches nothing is read as a list.
    patterns = [p for m in models for p in ([m] if _matching(m, names) else re.split(", ?", m))]
    kept = {name for pattern in patterns for name in _required(pattern, names, "--models")}
    new_names: dict[str, str] = {}
    for rename in renames:
        old, new = _old_and_new(rename, names)
        new_names |= dict.fromkeys(_required(old, names, "--rename"), new)
    return _renamed([result for result in results if not models or result.model in kept], new_names)


def _renamed(results: Sequence[TaskResult], new: dict[str, str]) -> list[TaskResult]:
    """Renames models. Those that end with one name are still told apart, and never mixed."""
    if all(old == name for old, name in new.items()):
        return list(results)
    return list(named_apart([replace(r, model=new.get(r.model, r.model)) for r in results]))


def _matching(pattern: str, names: dict[str, str | None]) -> list[str]:
    exact = [name for name, shared in names.items() if pattern in (name, shared)]
    return exact or [name for name in names if fnmatchcase(name, pattern)]


def _required(pattern: str, names: dict[str, str | None], flag: str) -> list[str]:
    if found := _matching(pattern, names):
        return found
    raise IclError(
        f"{flag} names {pattern!r}, but no model is called that. {did_you_mean(pattern, names)} "
        f"The models are {sorted(names, key=natural_key)}."
    )


def _old_and_new(rename: str, names: dict[str, str | None]) -> tuple[str, str]:
    """Splits `OLD=NEW` at the sign that follows a model's name, since either side may hold one."""
    splits = [(rename[: sign.start()], rename[sign.end() :]) for sign in re.finditer("=", rename)]
    splits = [(old, new) for old, new in splits if new.strip()]
    if not splits:
        raise IclError(f"--rename takes OLD=NEW, as in gpt2=GPT-2, and not {rename!r}.")
    return next((split for split in splits if _matching(split[0], names)), splits[-1])
