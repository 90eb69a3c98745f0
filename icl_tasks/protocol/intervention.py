"""A change to a model that its arguments ask for, such as ablating some of its heads."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from typing import Any, ClassVar

Masker = Callable[[str, Sequence[int]], Any]
"""Makes the engine's `Mask` of a request's text and tokens. Equal ones make the same."""


class Intervention:
    """Holds for as long as one of our back ends answers requests, and carries its own facts.

    The back end makes one before it loads the model, if any of its `arguments` is not at its
    default. They are part of a result's identity, and the other back ends are refused with them.
    """

    arguments: ClassVar[Mapping[str, Any]]
    """Its model arguments, with their defaults. The first turns it on, and the rest say how."""
    why_no_cache: str | None = None
    """The refusal of `--use_cache`, if a reply depends on more than the request's text."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        """Reads all the model's arguments. A subclass refuses here what is wrong for any model."""
        self.values = {
            name: None if given[name] is None else self.normalised(name, given[name])
            for name in self.arguments
        }

    @classmethod
    def normalised(cls, name: str, value: Any) -> Any:
        """The one spelling of an argument's value, so that equal requests share their results."""
        return value

    @classmethod
    def is_drawn(cls, value: Any) -> bool:
        """Whether each seed draws its own, given the value of the first argument."""
        return False

    def prepare(self, lm: Any) -> None:
        """Called once, on the loaded back end, before any intervention applies."""

    def describe(self) -> dict[str, str]:
        """What `lm_eval`'s results, a `--use_cache` file, logs and saved vectors record of it."""
        return {name: str(value) for name, value in self.values.items()}

    def groups(self, requests: Sequence[Any]) -> Sequence[Hashable]:
        """A key for each request. Those with equal keys are answered under one `applied`."""
        return [None] * len(requests)

    def applied(self, lm: Any, group: Any) -> AbstractContextManager[object]:
        """Hooks `lm.model` for the requests with the key `group`, and then leaves it as it was."""
        return nullcontext()

    def masker(self, request: Any) -> Masker | None:
        """What masks the attention within one request, if anything does."""


INTERVENTIONS: dict[str, type[Intervention]] = {}
"""Each kind by its name. A family's module adds its row."""


def interventions() -> list[type[Intervention]]:
    """Every kind, with the built-in ones loaded."""
    import_module("icl_tasks.experiments")
    return list(INTERVENTIONS.values())


def intervention_of(argument: str) -> type[Intervention] | None:
    """The kind that has this model argument, if any."""
    return next((kind for kind in interventions() if argument in kind.arguments), None)


def take_interventions(arguments: dict[str, Any]) -> list[Intervention]:
    """Makes the interventions that a model's arguments ask for, and removes theirs from these."""
    asked = []
    for kind in interventions():
        given = {name: arguments.pop(name, default) for name, default in kind.arguments.items()}
        if given != kind.arguments:
            asked.append(kind(arguments | given))
    return asked


def intervention_arguments(identity: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of a model that belong to any intervention. An intact model has none."""
    return {k: v for k, v in identity.get("arguments", {}).items() if intervention_of(k)}


def any_drawn(arguments: Mapping[str, Any]) -> bool:
    """Whether some of a model's arguments ask for an intervention that each seed draws."""
    switches = ((kind, arguments.get(next(iter(kind.arguments)))) for kind in interventions())
    return any(kind.is_drawn(value) for kind, value in switches if value is not None)


def intact(identity: Mapping[str, Any]) -> dict[str, Any]:
    """The identity of the same model with no intervention."""
    arguments = {k: v for k, v in identity.get("arguments", {}).items() if not intervention_of(k)}
    return {**identity, "arguments": arguments}
