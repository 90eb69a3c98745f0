"""`@icl_tasks.variant`, which makes a user's function a row of `VARIANTS` and checks its work."""

import copy
import gc
import inspect
import random
import re
import reprlib
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, TypeVar, overload

import numpy as np

from icl_tasks.data.example import Example, Kind
from icl_tasks.data.names import CUSTOM
from icl_tasks.data.worked import Solution
from icl_tasks.errors import did_you_mean
from icl_tasks.harness.catalogue import TaskId, tasks_of_variant
from icl_tasks.plugins import (
    PluginError,
    explained,
    is_library,
    load_plugins,
    loading,
    refuse_edits_of,
)
from icl_tasks.protocol.method import methods
from icl_tasks.protocol.variants import KINDS, VARIANTS, Demos, Draw, Variant
from icl_tasks.variant_probe import probe_sha256

Function = TypeVar("Function", bound=Callable[[Demos, Draw], Iterable[Example]])

_NAME = re.compile(r"[a-z][a-z0-9]*(_[a-z0-9]+)*")
_STEM = re.compile(rf"icl_([a-z_]+?)_(?:\{{|{CUSTOM})")
_BRIEFLY = reprlib.Repr()
_BRIEFLY.maxother = 200
_CONTAINERS = (dict, list, tuple, set, deque, SimpleNamespace, CellType, MethodType, partial)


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
    function yields the same demonstrations and `version` is the same.
    """
    module = sys._getframe(1).f_globals
    named = None if callable(name) else name

    def add(function: Function) -> Function:
        checked = _Checked(
            getattr(function, "__name__", "") if named is None else named, function, module
        )
        summary = (inspect.getdoc(function) if inspect.isfunction(function) else "") or checked.name
        row = _OwnVariant(
            " ".join(str(summary).split("\n\n")[0].split()).removesuffix("."),
            checked,
            label=label,
            baseline=baseline,
            kinds=tuple(kinds) if isinstance(kinds, list | tuple) else (kinds,),  # type: ignore[arg-type]
            version=version,
        )
        _check_name(checked)
        _check_row(checked, row)
        _add(checked, row)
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
        self._side_effect = ""
        """Why it is refused. That stands, though a later call may find its work already done."""

    def error(self, fault: str) -> PluginError:
        return PluginError(f"The variant {self.name!r} of the plugin {self.plugin} {fault}")

    def __call__(self, demos: Demos, draw: Draw) -> Demos:
        if self._repeated or not demos:
            return self._call(demos, draw)
        same = replace(draw, rng=copy.deepcopy(draw.rng))
        with self._variables_checked():
            if (changed := self._call(demos, draw)) != self._call(demos, same):
                raise self.error(
                    "gives other demonstrations when it is called again with the same seed. Take "
                    "all chance from draw.rng, and keep nothing from one call to the next."
                )
        self._repeated = True
        return changed

    def sha256(self, kinds: Iterable[Kind]) -> str:
        def attempt(demos: Demos, draw: Draw) -> Demos | None:
            with suppress(PluginError):  # it may expect the user's own labels
                return self._call(demos, draw)
            return None

        with self._variables_checked():
            return probe_sha256(attempt, kinds)

    @contextmanager
    def _variables_checked(self) -> Iterator[None]:
        before = _variables(self.function, self.module)
        yield
        after = _variables(self.function, self.module)
        if list(map(id, before)) != list(map(id, after)):
            self._side_effect = (
                "changes a variable outside itself, so a task's demonstrations could depend on "
                "what ran before it. To compute something only once, put it in a function under "
                "@functools.cache."
            )
        if self._side_effect:
            raise self.error(self._side_effect)

    def _call(self, demos: Demos, draw: Draw) -> Demos:
        state = _global_random_state()
        try:
            with self.loading.imports() if self.loading else nullcontext():
                returned = self.function(list(demos), draw)
                is_many = isinstance(returned, Iterable) and not isinstance(returned, str | Mapping)
                changed = list(returned) if is_many else [returned]
        except (Exception, SystemExit) as error:
            raise self.error(f"failed: {explained(error, self.plugin)}.") from error
        finally:
            if _global_random_state() != state:
                self._side_effect = (
                    "uses the global generator of random or numpy.random, so its numbers could "
                    "not be reproduced. Take all chance from draw.rng."
                )
        if self._side_effect:
            raise self.error(self._side_effect)
        if bad := [demo for demo in changed if not _is_demo(demo)]:
            raise self.error(
                f"returned {_BRIEFLY.repr(bad[0])}. Return a list of dataclasses.replace(demo, "
                "...), with text as the input and the answer, and a tuple of texts as the options."
            )
        if any(isinstance(d, Solution) for d in demos) and not all(map(_is_solution, changed)):
            raise self.error(
                "returned no worked solutions. Return a list of dataclasses.replace(demo, ...), "
                "with a tuple of texts as the steps, and text as the closing."
            )
        if not is_many or len(changed) != len(demos):
            raise self.error(
                f"returned {len(changed)} demonstrations for {len(demos)}. Return a list of as "
                "many as it is given, and set their number with --num_fewshot."
            )
        return changed


@dataclass(frozen=True)
class _OwnVariant(Variant):
    # Probed when a task asks, since a helper may be defined, or changed, after the function.
    source_sha256: Any = field(
        init=False, default=property(lambda row: row.corrupt.sha256(row.kinds))
    )


def _add(checked: _Checked, row: Variant) -> None:
    """Adds the row, until its plugin is loaded again."""
    earlier = VARIANTS.get(checked.name)
    VARIANTS[checked.name] = row

    def forget() -> None:
        if VARIANTS.get(checked.name) is row:
            del VARIANTS[checked.name]
            VARIANTS.update({checked.name: earlier} if earlier else {})

    if checked.loading:
        checked.loading.watch(Path(checked.plugin), forget)
    elif checked.module.get("__name__") != "__main__":
        refuse_edits_of(Path(checked.plugin))


def _check_name(checked: _Checked) -> None:
    if not (isinstance(checked.name, str) and _NAME.fullmatch(checked.name)):
        raise checked.error("needs a name of small letters, digits and single underscores.")
    stems = dict(_stems())
    if checked.name in stems or any(checked.name.startswith(f"{s}_") for s in stems if stems[s]):
        raise checked.error("has a name that other tasks begin with. Choose another.")
    if checked.name in VARIANTS:
        if not isinstance(first := VARIANTS[checked.name].corrupt, _Checked):
            raise checked.error("has the name of a built-in variant. Choose another.")
        if first.plugin != checked.plugin:
            raise checked.error(f"has the name of one in {first.plugin}. Rename one of them.")
        if first.module is checked.module and first.loading is checked.loading is not None:
            raise checked.error("is defined twice. Rename one of the two.")
    ours = tasks_of_variant(checked.name)
    for other in [*VARIANTS, *stems]:
        if other != checked.name and (both := ours & tasks_of_variant(other)):
            raise checked.error(
                f"would make the task {min(both)}, which exists. Choose another name."
            )


def _stems() -> Iterator[tuple[str, bool]]:
    """What follows `icl_` in a method's tasks and tags, and whether a variant's name comes next."""
    for name, method in methods().items():
        for task in (TaskId(variant, CUSTOM, name) for variant in method.variants(None)[:1]):
            for stem in filter(None, map(_STEM.match, [method.task_name, *task.tags])):
                yield stem[1], bool(re.match(f"icl_{stem[1]}_.+_{CUSTOM}", task.name))


def _check_row(checked: _Checked, row: Variant) -> None:
    try:
        inspect.signature(checked.function).bind("demos", "draw")
    except TypeError:
        raise checked.error("must be a function of two arguments, (demos, draw).") from None
    if row.baseline is not None and row.baseline not in list(VARIANTS):
        load_plugins()  # it may be another plugin's
    others = [name for name in VARIANTS if name != checked.name]
    if row.baseline is not None and row.baseline not in others:
        raise checked.error(
            f"has the baseline {row.baseline!r}, which is no other variant defined before it. "
            + did_you_mean(str(row.baseline), others)
        )
    if not row.kinds or any(kind not in KINDS for kind in row.kinds):
        raise checked.error(f"has kinds={row.kinds!r}. Choose among {', '.join(KINDS)}.")
    if type(row.version) is not int or row.version < 1:
        raise checked.error(f"has version={row.version!r}. Give a whole number from 1 up.")
    label = row.label
    if label is not None and not (isinstance(label, str) and label.strip() and label.isprintable()):
        raise checked.error(f"has label={label!r}. Give one line of visible text.")


def _is_demo(demo: object) -> bool:
    if not (isinstance(demo, Example) and isinstance(demo.options, tuple)):
        return False
    return all(isinstance(text, str) for text in (demo.input, demo.answer, *demo.options))


def _is_solution(demo: object) -> bool:
    if not (isinstance(demo, Solution) and isinstance(demo.steps, tuple)):
        return False
    return all(isinstance(text, str) for text in (*demo.steps, demo.closing))


def _global_random_state() -> object:
    _, key, *rest = np.random.get_state()
    return random.getstate(), np.asarray(key).tobytes(), rest


def _variables(function: object, module: Mapping[str, Any]) -> list[object]:
    """The objects that a function can reach through the user's code. A library's are not opened."""

    def is_users(namespace: Mapping[str, Any]) -> bool:
        file = namespace.get("__file__")
        is_ours = str(namespace.get("__name__")).partition(".")[0] == __package__
        return namespace is module or not (file is None or is_ours or is_library(file))

    @cache
    def is_users_class(kind: type) -> bool:
        home = sys.modules.get(kind.__module__)
        return not home or kind.__module__ == module.get("__name__") or is_users(vars(home))

    reached, opened = [function], set()
    for value in reached:  # the list grows
        if isinstance(value, str | int | float) or id(value) in opened:
            continue
        opened.add(id(value))
        kind = value if isinstance(value, type) else type(value)
        members = getattr(value, "__dict__", {})
        if isinstance(value, _CONTAINERS):
            reached += gc.get_referents(value)
        elif isinstance(value, FunctionType) and is_users(scope := value.__globals__):
            reached += [scope[name] for name in _names(value.__code__) if name in scope]
            reached += [value.__closure__, value.__defaults__, value.__kwdefaults__, members]
        elif is_users(members) if isinstance(value, ModuleType) else is_users_class(kind):
            reached += [kind, *(v for n, v in members.items() if callable(v) or n[:2] != "__")]
        elif hasattr(kind, "fit"):  # fitting adds attributes
            reached += members.keys()
    return reached


def _names(code: CodeType) -> Iterator[str]:
    """The names that a function and the functions inside it use."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
