"""`@icl_tasks.variant`, which makes a user's function a row of `VARIANTS` and checks its work."""

import copy
import inspect
import random
import re
import reprlib
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar, overload

import numpy as np

from icl_tasks.code_hash import code_sha256
from icl_tasks.data.example import Example, Kind
from icl_tasks.data.spec import dataset_specs
from icl_tasks.errors import brief, did_you_mean
from icl_tasks.harness.catalogue import CUSTOM, TaskId, suites
from icl_tasks.plugins import PluginError, explained, load_plugins, loading
from icl_tasks.protocol.scorers import SCORERS
from icl_tasks.protocol.variants import KINDS, VARIANTS, Demos, Draw, Variant

Function = TypeVar("Function", bound=Callable[[Demos, Draw], Iterable[Example]])

_NAME = re.compile(r"[a-z][a-z0-9]*(_[a-z0-9]+)*")
_RESERVED = re.compile(r"(curve|dual)(_.*)?|task_vector|all")


@overload
def variant(name: Function, /) -> Function: ...
@overload
def variant(
    name: str | None = None,
    *,
    baseline: str | None = ...,
    label: str | None = ...,
    kinds: Kind | Sequence[Kind] = ...,
    version: int = ...,
) -> Callable[[Function], Function]: ...
def variant(
    name: Any = None,
    *,
    baseline: str | None = "gold_labels",
    label: str | None = None,
    kinds: Kind | Sequence[Kind] = KINDS,
    version: int = 1,
) -> Any:
    """Makes the tasks `icl_<name>_<dataset>` of a function `(demos, draw)` that returns demos.

    `name` is the function's by default, and `label` is its name in a report, which sets it against
    `baseline`. It applies to datasets of these `kinds`. A stored result is reused only while the
    function's code and `version` are the same.
    """
    module = sys._getframe(1).f_globals
    named = None if callable(name) else name

    def add(function: Function) -> Function:
        own = _Checked(
            getattr(function, "__name__", "") if named is None else named, function, module
        )
        summary = (inspect.getdoc(function) if inspect.isfunction(function) else "") or own.name
        row = _OwnVariant(
            " ".join(str(summary).split("\n\n")[0].split()).removesuffix("."),
            own,
            label=label,
            baseline=baseline,
            kinds=tuple(kinds) if isinstance(kinds, list | tuple) else (kinds,),  # type: ignore[arg-type]
            version=version,
        )
        _check_name(own)
        _check_row(own, row)
        VARIANTS[own.name] = row
        return function

    return add(name) if callable(name) else add


class _Checked:
    """Calls a user's function, and refuses what would give wrong or irreproducible numbers."""

    def __init__(self, name: str, function: Any, module: Mapping[str, Any]) -> None:
        self.name, self.function = name, function
        file = module.get("__file__")
        self.plugin = str(Path(file).resolve()) if file else module.get("__name__", "__main__")
        self.module, self.loading = module, loading.get()
        self._repeated = False

    def error(self, fault: str) -> PluginError:
        return PluginError(f"The variant {self.name!r} of the plugin {self.plugin} {fault}")

    def sha256(self) -> str:
        try:
            return code_sha256(self.function, self.module)
        except Exception as error:
            raise self.error(
                f"uses a value that cannot be hashed ({brief(error)}). Make that value inside a "
                "function under @functools.cache."
            ) from error

    def __call__(self, demos: Demos, draw: Draw) -> Demos:
        if self._repeated or not demos:
            return self._call(demos, draw)
        before, same = self.sha256(), replace(draw, rng=copy.deepcopy(draw.rng))
        if (changed := self._call(demos, draw)) != self._call(demos, same):
            raise self.error(
                "gives other demonstrations when it is called again with the same seed. Take all "
                "chance from draw.rng, and keep nothing from one call to the next."
            )
        if self.sha256() != before:
            raise self.error(
                "changes a variable outside itself, so its results could never be reused. To "
                "compute something only once, put it in a function under @functools.cache."
            )
        self._repeated = True
        return changed

    def _call(self, demos: Demos, draw: Draw) -> Demos:
        state = _global_random_state()
        try:
            returned = self.function(list(demos), draw)
            is_many = isinstance(returned, Iterable) and not isinstance(returned, str | Mapping)
            changed = list(returned) if is_many else [returned]
        except Exception as error:
            raise self.error(f"failed: {explained(error, self.plugin)}.") from error
        if _global_random_state() != state:
            raise self.error(
                "uses the global generator of random or numpy.random, so its numbers could not be "
                "reproduced. Take all chance from draw.rng."
            )
        if bad := [demo for demo in changed if not _is_demo(demo)]:
            raise self.error(
                f"returned {_shown(bad[0])}. Return a list of dataclasses.replace(demo, ...), with "
                "text as the input and the answer, and a tuple of texts as the options."
            )
        if not is_many or len(changed) != len(demos):
            raise self.error(
                f"returned {len(changed)} demonstrations for {len(demos)}. Return a list of as "
                "many as it is given, and set their number with --num_fewshot."
            )
        return changed


@dataclass(frozen=True)
class _OwnVariant(Variant):
    # Hashed when a task asks, since a helper may be defined, or changed, after the function.
    source_sha256: Any = field(init=False, default=property(lambda row: row.corrupt.sha256()))


def _check_name(own: _Checked) -> None:
    if not (isinstance(own.name, str) and _NAME.fullmatch(own.name)):
        raise own.error("needs a name of small letters, digits and single underscores.")
    if _RESERVED.fullmatch(own.name):
        raise own.error("has a name that other tasks begin with. Choose another.")
    if own.name in VARIANTS:
        if not isinstance(first := VARIANTS[own.name].corrupt, _Checked):
            raise own.error("has the name of a built-in variant. Choose another.")
        if first.plugin != own.plugin:
            raise own.error(f"has the name of one in {first.plugin}. Rename one of them.")
        if first.module is own.module and first.loading is own.loading is not None:
            raise own.error("is defined twice. Rename one of the two.")
    datasets = [*dataset_specs(), *suites(), CUSTOM]

    def tasks(name: str) -> set[str]:
        methods = SCORERS.keys() - {"task_vector"}  # whose tasks name no variant
        return {TaskId(name, dataset, method).name for dataset in datasets for method in methods}

    ours = tasks(own.name)
    for other in [*VARIANTS, "all", "task_vector"]:
        if other != own.name and (both := ours & tasks(other)):
            raise own.error(f"would make the task {min(both)}, which exists. Choose another name.")


def _check_row(own: _Checked, row: Variant) -> None:
    try:
        inspect.signature(own.function).bind("demos", "draw")
    except TypeError:
        raise own.error("must be a function of two arguments, (demos, draw).") from None
    if row.baseline is not None and row.baseline not in list(VARIANTS):
        load_plugins()  # it may be another plugin's
    others = [name for name in VARIANTS if name != own.name]
    if row.baseline is not None and row.baseline not in others:
        raise own.error(
            f"has the baseline {row.baseline!r}, which is no other variant defined before it. "
            + did_you_mean(str(row.baseline), others)
        )
    if not row.kinds or any(kind not in KINDS for kind in row.kinds):
        raise own.error(f"has kinds={row.kinds!r}. Choose among {', '.join(KINDS)}.")
    if type(row.version) is not int or row.version < 1:
        raise own.error(f"has version={row.version!r}. Give a whole number from 1 up.")
    label = row.label
    if label is not None and not (isinstance(label, str) and label.strip() and label.isprintable()):
        raise own.error(f"has label={label!r}. Give one line of visible text.")


def _is_demo(demo: object) -> bool:
    if not (isinstance(demo, Example) and isinstance(demo.options, tuple)):
        return False
    return all(isinstance(text, str) for text in (demo.input, demo.answer, *demo.options))


def _shown(demo: object) -> str:
    if not isinstance(demo, Example):
        return reprlib.repr(demo)
    parts = (
        f"{name}={reprlib.repr(getattr(demo, name))}" for name in ("input", "options", "answer")
    )
    return f"a demonstration with {', '.join(parts)}"


def _global_random_state() -> object:
    _, key, *rest = np.random.get_state()
    return random.getstate(), np.asarray(key).tobytes(), rest
