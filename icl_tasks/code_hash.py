"""Hashes a user's function by what it does: its code, and the helpers and values that it uses.

It reads the compiled code, which is what runs even if the file has since changed or never existed.
Comments, docstrings, line numbers and folders are no part of it.
"""

import dis
import hashlib
import inspect
import re
import site
import sys
import sysconfig
from argparse import Namespace
from collections import deque
from collections.abc import Iterator, Mapping, Set
from functools import cache, partial
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType, SimpleNamespace
from typing import Any

_LIBRARIES = (
    *(sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()),
    str(Path(__file__).parent),
)
_PLAIN = str | bytes | int | float | None
_BOOKKEEPING = {
    *("__doc__", "__module__", "__firstlineno__", "__file__", "__name__", "__slotnames__"),
    # What pydantic derives from a class's fields holds the address of the class.
    *(f"__pydantic_{part}__" for part in ("core_schema", "validator", "serializer", "decorators")),
}


def code_sha256(function: object, module: Mapping[str, Any]) -> str:
    """Hashes a function of `module`, with the code it uses in that package or in no library."""
    return hashlib.sha256(repr(_Reader(module, {}).read(function)).encode()).hexdigest()


class _Reader:
    """Turns any value into nested lists of plain ones, which are the same in every process."""

    def __init__(self, module: Mapping[str, Any], seen: Mapping[int, object]) -> None:
        self._module, self._seen = module, dict(seen)

    def read(self, value: Any) -> object:
        if isinstance(value, _PLAIN):
            return value
        if id(value) in self._seen:  # it may refer to itself
            return ["again", list(self._seen).index(id(value))]
        self._seen[id(value)] = value
        parts = [*self._parts(value), type(value).__name__]
        if not isinstance(value, FunctionType | type):
            del self._seen[id(value)]
        return parts

    def _parts(self, value: Any) -> Iterator[object]:
        if self._is_own_class(kind := type(value)):
            slots = inspect.getmembers(kind, inspect.ismemberdescriptor)
            state = {name: getattr(value, name, None) for name, _ in slots}
            yield self.read([kind, state, _members(getattr(value, "__dict__", {}))])
        if isinstance(value, Set):  # whose order differs between processes
            yield from sorted(repr(_Reader(self._module, self._seen).read(item)) for item in value)
        elif isinstance(value, list | tuple | deque):
            yield from map(self.read, value)
        elif isinstance(value, dict | MappingProxyType):
            yield self.read(getattr(value, "default_factory", None))
            yield from ((self.read(key), self.read(item)) for key, item in value.items())
        elif isinstance(value, CodeType):
            yield value.co_varnames, value.co_argcount, getattr(value, "co_exceptiontable", None)
            yield from ((op.opname, self.read(op.argval)) for op in dis.get_instructions(value))
        elif isinstance(value, ModuleType):
            yield value.__name__
        elif isinstance(value, FunctionType) and self._is_own(value.__globals__):
            yield self.read([value.__code__, value.__defaults__, value.__kwdefaults__])
            yield self.read([self._used_by(value), vars(value)])
        elif isinstance(value, type):
            yield value.__qualname__
            if self._is_own_class(value):
                yield self.read([value.__bases__, _members(vars(value))])
        elif isinstance(value, partial):
            yield self.read([value.func, value.args, value.keywords])
        elif isinstance(value, MethodType):
            yield self.read([value.__func__, value.__self__])
        elif not self._is_own_class(kind):
            yield from self._of_library(value)

    def _of_library(self, value: Any) -> Iterator[object]:
        """What shows of a library's object: what it wraps, its data, its text or its settings."""
        if wrapped := [getattr(value, name) for name in _wrapping(value)]:
            yield self.read(wrapped)
        elif callable(value) and hasattr(value, "__qualname__"):
            yield getattr(value, "__module__", None), value.__qualname__
            yield self.read(getattr(value, "__self__", None))  # as of `SYNONYMS.get`
        elif hasattr(value, "iloc"):  # pandas, whose to_dict keeps one row of a repeated index
            yield value.to_csv()
        elif as_data := getattr(value, "to_dict", None) or getattr(value, "tolist", None):
            yield self.read(as_data())
        elif isinstance(value, Namespace | SimpleNamespace):
            yield self.read(vars(value))
        elif isinstance(value, re.Pattern):  # its text would be cut short
            yield value.pattern, value.flags
        elif isinstance(value, Path) and value.is_file():
            yield hashlib.sha256(value.read_bytes()).hexdigest()
        elif isinstance(value, Path):  # one below the plugin's folder moves with it
            yield str(value).removeprefix(str(Path(self._module.get("__file__") or "/").parent))
        elif not (text := repr(value)).startswith("<") and " at 0x" not in text:
            yield text
        else:  # such as a Template's text. What is private or can grow may be a cache
            for name, item in getattr(value, "__dict__", {}).items():
                if name[0] != "_" and isinstance(item, _PLAIN | tuple | FunctionType):
                    yield name, self.read(item)

    def _used_by(self, function: FunctionType) -> dict[str, object]:
        """The globals and enclosed variables that a function names, and those of own modules."""
        code, scope = function.__code__, function.__globals__
        names = sorted(set(_names(code)) - _BOOKKEEPING)
        used = _members({n: scope[n] for n in _names(code, "LOAD_GLOBAL") if n in scope})
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            used[name] = cell.cell_contents
        modules = [value for value in used.values() if isinstance(value, ModuleType)]
        for module in modules:  # the list grows by the submodules
            if self._is_own(members := vars(module)):
                found = {f"{module.__name__}.{n}": members[n] for n in names if n in members}
                used |= found
                modules += [
                    m for m in found.values() if isinstance(m, ModuleType) and m not in modules
                ]
        return used

    def _is_own_class(self, kind: type) -> bool:
        module = sys.modules.get(kind.__module__)
        return module is None or self._is_own(vars(module))

    def _is_own(self, module: Mapping[str, Any]) -> bool:
        if _package(module) in (_package(self._module), "__main__"):
            return True
        place = module.get("__file__") or next(iter(module.get("__path__", ())), None)
        return place is not None and not _in_library(str(place))


@cache
def _in_library(file: str) -> bool:
    return any(Path(file).resolve().is_relative_to(Path(folder).resolve()) for folder in _LIBRARIES)


def _package(module: Mapping[str, Any]) -> str:
    return str(module.get("__name__")).partition(".")[0]


def _wrapping(value: object) -> list[str]:
    """The attributes under which a decorator, such as `cache` or `property`, keeps a function."""
    return [name for name in ("__wrapped__", "fget", "func", "pyfunc") if hasattr(value, name)]


def _members(namespace: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in namespace.items() if name not in _BOOKKEEPING}


def _names(code: CodeType, opname: str | None = None) -> Iterator[str]:
    """The names in a function and the functions inside it: all, or those of one instruction."""
    for op in dis.get_instructions(code):
        if isinstance(op.argval, CodeType):
            yield from _names(op.argval, opname)
        elif op.opcode in dis.hasname and opname in (None, op.opname):
            yield op.argval
