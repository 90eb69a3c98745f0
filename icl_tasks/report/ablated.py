"""Files the results of an ablated model under the whole model, with the ablation as a setting."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace

from icl_tasks.results.comparable import name_scope
from icl_tasks.results.identity import ablation_of, default_name
from icl_tasks.results.naming import given_name, named_apart
from icl_tasks.results.record import Record
from icl_tasks.results.redaction import digest
from icl_tasks.results.result import TaskResult


def with_ablation_as_setting(results: Sequence[TaskResult]) -> list[TaskResult]:
    """Gives each ablated result the name and identity of the whole model."""
    if not any(ablation_of(result.model_identity) for result in results):
        return list(results)
    results = [_as_named(result) for result in results]
    names: dict[str, dict[str, str]] = {}
    for result in results:
        if not ablation_of(result.model_identity):
            names.setdefault(digest(result.model_identity), {})[name_scope(result)] = result.model
    return list(named_apart([_of_whole_model(result, names) for result in results]))


def _as_named(result: TaskResult) -> TaskResult:
    """Takes back the name that it was given, which an ablation may have made it lose."""
    own = {field.name: getattr(result, field.name) for field in fields(TaskResult)}
    return replace(TaskResult(**own), model=given_name(result))


def _of_whole_model(result: TaskResult, names: Mapping[str, Mapping[str, str]]) -> TaskResult:
    identity = result.model_identity
    if not (ablation := ablation_of(identity)):
        return result
    arguments = {k: v for k, v in identity["arguments"].items() if k not in ablation}
    whole = {**identity, "arguments": arguments}
    name = default_name(whole) if result.model == default_name(identity) else result.model
    if (known := names.get(digest(whole))) and name not in known.values():
        name = known.get(name_scope(result)) or min(known.values())
    record = Record.model_validate(result.record.written() | ablation)
    return replace(result, model=name, model_identity=whole, record=record)
