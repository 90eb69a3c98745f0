"""Imports the code that defines users' own variants: installed plugins, then `ICL_PLUGINS`."""

import importlib
import os
import sys
import traceback
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from types import ModuleType

from icl_tasks.errors import IclError, brief

VARIABLE = "ICL_PLUGINS"
GROUP = "icl_tasks.plugins"

loading: ContextVar[object] = ContextVar("loading", default=None)
"""Stands for one attempt to load a plugin. Only within that is a second definition a mistake."""

_loaded: set[str] = set()


class PluginError(IclError):
    """A fault in a user's own variant. The message names its plugin."""


def load_plugins() -> None:
    """Imports each plugin that is not loaded yet. One that failed is tried again."""
    for module, package in _installed().items():
        _load(module, f"of the package {package}", importlib.import_module)
    for name in filter(None, map(str.strip, os.environ.get(VARIABLE, "").split(","))):
        is_file = name.endswith(".py") or os.sep in name
        _load(name, f"in {VARIABLE}", _run_file if is_file else importlib.import_module)


def explained(error: BaseException, file: str) -> str:
    """An error in one line, with the last line of `file` that led to it."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if Path(frame.filename).name == Path(file).name]
    return brief(error) + (f" (line {lines[-1]})" if lines else "")


def _load(name: str, where: str, load: Callable[[str], object]) -> None:
    if name in _loaded:
        return
    _loaded.add(name)  # beforehand, since the plugin may itself ask for the tasks
    attempt = loading.set(object())
    try:
        load(name)
    except BaseException as error:
        _loaded.remove(name)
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
    found = {
        point.module: package.name
        for package in distributions(path=folders)
        for point in package.entry_points.select(group=GROUP)
    }
    return dict(sorted(found.items()))


def _run_file(name: str) -> None:
    """Runs a file as a module, which may import the modules beside it as it starts."""
    path = Path(name).expanduser().resolve()
    code = compile(path.read_bytes(), path, "exec")
    module = ModuleType(f"icl_plugin_{len(_loaded)}_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    sys.path.append(folder := str(path.parent))
    try:
        exec(code, vars(module))
    finally:
        del sys.path[-1 - sys.path[::-1].index(folder)]
