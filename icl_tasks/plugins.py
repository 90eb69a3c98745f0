"""Imports the code that defines users' own variants: installed plugins, then `ICL_PLUGINS`."""

import importlib
import os
import pkgutil
import sys
import traceback
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.metadata import distributions
from importlib.util import cache_from_source
from pathlib import Path
from types import ModuleType
from typing import Any

from icl_tasks.errors import IclError, brief
from icl_tasks.files import last_changes

VARIABLE = "ICL_PLUGINS"
GROUP = "icl_tasks.plugins"


class PluginError(IclError):
    """A fault in a user's own variant. The message names its plugin."""


class Plugin:
    """A plugin that is named as a module. Python imports it once, so an edit is refused."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.undo = ExitStack()
        """What to do before the plugin is loaded again."""

    def load(self) -> None:
        before = set(sys.modules)
        importlib.import_module(self.name)
        folder = _location(sys.modules[self.name.partition(".")[0]]).parent
        for name in sys.modules.keys() - before:
            if _is_below(folder, sys.modules[name]):
                self.watch(_location(sys.modules[name]), lambda: None)

    def watch(self, file: Path, forget: Callable[[], object]) -> None:
        """Notes a file that has run for the plugin. `forget` takes back what that has defined."""
        refuse_edits_of(file)
        self.undo.callback(_imported.pop, file, None)

    def is_edited(self) -> bool:
        return False

    @contextmanager
    def imports(self) -> Iterator[None]:
        yield


class PluginFile(Plugin):
    """A plugin that is named by its path. It has its own copy of each module in its folder."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._path = Path(name).expanduser().resolve()
        self._folder = self._path.parent
        self._neighbours = set(_importable(self._folder))
        self._modules: dict[str, ModuleType] = {}
        self._asked: set[str] = set()
        files = filter(Path.is_file, self._folder.glob("*"))  # it may read any of them
        self._stamps = {file: last_changes(file) for file in files}

    def load(self) -> None:
        code = compile(self._path.read_bytes(), self._path, "exec")
        module = ModuleType(f"icl_plugin_{zlib.crc32(bytes(self._path))}_{self._path.stem}")
        module.__file__ = str(self._path)
        sys.modules[module.__name__] = module
        importlib.invalidate_caches()
        with self.imports():
            exec(code, vars(module))

    def watch(self, file: Path, forget: Callable[[], object]) -> None:
        if (file.is_relative_to(self._folder) and not is_library(file)) or file == self._path:
            self.undo.callback(forget)
        else:
            super().watch(file, forget)

    def is_edited(self) -> bool:
        return any(last_changes(file) != stamp for file, stamp in self._stamps.items())

    @contextmanager
    def imports(self) -> Iterator[None]:
        """Puts the plugin's modules in `sys.modules`, in place of any others with their names."""
        taken = (self._neighbours | self._modules.keys()) & sys.modules.keys()
        names = [name for name in sys.modules if name.partition(".")[0] in taken] if taken else []
        hidden = {name: sys.modules.pop(name) for name in names}
        sys.modules.update(self._modules)
        sys.meta_path.insert(0, self)
        sys.path.append(folder := str(self._folder))
        try:
            yield
        finally:
            del sys.path[-1 - sys.path[::-1].index(folder)]
            sys.meta_path.remove(self)
            self._take_modules()
            sys.modules.update(hidden)

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        """Notes each import, and lets a module beside the plugin win over the working directory."""
        self._asked.add(name)
        return PathFinder.find_spec(name, [str(self._folder)]) if name in self._neighbours else None

    def _take_modules(self) -> None:
        for name in sorted(self._asked & sys.modules.keys()):  # a package before its modules
            module, package = sys.modules[name], name.rpartition(".")[0]
            if package in self._modules or (not package and _is_below(self._folder, module)):
                self._modules[name] = module
                if (file := _location(module)).suffix == ".py":
                    self._stamps[file] = last_changes(file)
                    self.undo.callback(_remove_bytecode, file)
        self._asked.clear()
        for name in self._modules:
            sys.modules.pop(name, None)


loading: ContextVar[Plugin | None] = ContextVar("loading", default=None)

_loaded: dict[str, Plugin] = {}
_imported: dict[Path, object] = {}


def load_plugins() -> None:
    """Imports each plugin that is not loaded yet. One that failed is tried again."""
    for module, package in _installed().items():
        _load(module, f"of the package {package}", Plugin)
    for name in filter(None, map(str.strip, os.environ.get(VARIABLE, "").split(","))):
        is_file = name.endswith(".py") or os.sep in name
        _load(name, f"in {VARIABLE}", PluginFile if is_file else Plugin)


def reload_plugins() -> None:
    """Also runs each edited file again. Only for the start of a command, never its middle."""
    for file, stamp in _imported.items():
        if file.exists() and last_changes(file) != stamp:
            raise PluginError(
                f"{file} has been edited since Python imported it, so its variants would run the "
                f"earlier code. Restart Python, or name the plugin's file in {VARIABLE}, which "
                "follows edits."
            )
    for name in [name for name, plugin in _loaded.items() if plugin.is_edited()]:
        _loaded.pop(name).undo.close()
    load_plugins()


def refuse_edits_of(file: Path) -> None:
    """Has `reload_plugins` refuse any later change to a file that Python has just imported."""
    if file.is_file():
        _imported[file] = last_changes(file)


def is_library(file: object) -> bool:
    """Whether a file or folder is one of Python's or of an installed package's."""
    path = Path(str(file))
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return is_installed or path.is_relative_to(Path(os.__file__).parent)


def explained(error: BaseException, file: str) -> str:
    """An error in one line, with the last line of `file` that led to it."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if Path(frame.filename).name == Path(file).name]
    return brief(error) + (f" (line {lines[-1]})" if lines else "")


def _load(name: str, where: str, kind: Callable[[str], Plugin]) -> None:
    if name in _loaded:
        return
    plugin = _loaded[name] = kind(name)  # beforehand, since it may itself ask for the tasks
    attempt = loading.set(plugin)
    try:
        plugin.load()
    except BaseException as error:
        _loaded.pop(name).undo.close()
        if isinstance(error, PluginError | KeyboardInterrupt):
            raise
        raise PluginError(
            f"The plugin {name} {where} cannot be loaded: {explained(error, name)}. "
            "Correct it, or remove it."
        ) from error
    finally:
        loading.reset(attempt)


@cache
def _installed() -> dict[str, str]:
    """Each entry point's module and package. What lies in the working directory is not asked."""
    folders = [folder for folder in sys.path if Path(folder).resolve() != Path.cwd()]
    packages = {
        point.module: package.name
        for package in distributions(path=folders)
        for point in package.entry_points.select(group=GROUP)
    }
    return dict(sorted(packages.items()))


def _importable(folder: Path) -> Iterator[str]:
    """A folder's modules, but for libraries' names and packages that the program has loaded."""
    libraries = list(filter(is_library, sys.path))
    for _, name, is_package in pkgutil.iter_modules([str(folder)]):
        is_shared = is_package and _is_below(folder, sys.modules.get(name))
        is_reserved = name in sys.stdlib_module_names or name == "__main__"
        if not (is_shared or is_reserved or PathFinder.find_spec(name, libraries)):
            yield name


def _remove_bytecode(file: Path) -> None:
    """Python dates bytecode to the second, so it could take that for an edited file's."""
    with suppress(OSError):
        Path(cache_from_source(file)).unlink()


def _location(module: ModuleType | None) -> Path:
    """A module's file, or the folder of a package that has none."""
    members = getattr(module, "__dict__", {})
    return Path(members.get("__file__") or next(iter(members.get("__path__", ())), os.devnull))


def _is_below(folder: Path, module: ModuleType | None) -> bool:
    location = _location(module).resolve()
    return location.is_relative_to(folder.resolve()) and not is_library(location)
