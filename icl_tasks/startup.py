"""Registers the plugin when, and only when, lm-eval is imported.

lm-eval 0.4 has no plugin mechanism, so `icl_tasks.pth` calls `install` at the start of every
Python process. This module therefore imports nothing that the interpreter has not loaded already.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

WATCHED = ("lm_eval", "lm_eval.models", "lm_eval.tasks._index")


def install() -> None:
    """Watch for lm-eval's import, unless `ICL_TASKS_DISABLE` is set."""
    disabled = os.environ.get("ICL_TASKS_DISABLE", "").lower() not in ("", "0", "false")
    if not disabled and _Watcher not in sys.meta_path:
        sys.meta_path.insert(0, _Watcher)


class _Watcher:
    """Lets the other finders locate a watched module, and acts once that module has run."""

    @staticmethod
    def find_spec(
        name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name not in WATCHED:
            return None
        for finder in sys.meta_path[sys.meta_path.index(_Watcher) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                _register_after_loading(spec)
                return spec
        return None


def _register_after_loading(spec: "ModuleSpec") -> None:
    if spec.loader is None:  # a folder that merely has the name
        return
    load = spec.loader.exec_module

    def load_and_register(module: "ModuleType") -> None:
        load(module)
        if module.__name__ == spec.name:  # a zip file has one loader for all its modules
            from icl_tasks.harness.registration import after_import

            after_import(module)

    spec.loader.exec_module = load_and_register  # type: ignore[method-assign]
