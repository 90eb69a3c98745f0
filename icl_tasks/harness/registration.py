"""Adds our models and tasks to lm-eval's registries. Nothing of its own is replaced.

A failure here is a warning and never an error: it must not stop a run that does not use us.
"""

import functools
import importlib
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from packaging.specifiers import SpecifierSet

from icl_tasks.startup import WATCHED

SUPPORTED = ">=0.4.13,<0.5"
MODELS = {
    "hf-icl": "model_adapters.hf_icl:SharedPrefixLM",
    "metaicl": "model_adapters.metaicl:MetaIclLM",
    "moattn": "model_adapters.moattn.lm:MoAttnLM",
    "server-icl": "model_adapters.server.lm:ServerLM",
}

_log = logging.getLogger(__name__)


def register() -> None:
    """Does now what the start-up hook does, for a process in which that did not run."""
    for name in WATCHED:
        after_import(importlib.import_module(name))


def after_import(module: ModuleType) -> None:
    """Called by `icl_tasks.startup` with each module that it watches."""
    with _only_a_warning():
        version = sys.modules["lm_eval"].__version__
        if not SpecifierSet(SUPPORTED).contains(version, prereleases=True):
            if module.__name__ == "lm_eval":
                _warn(f"it does not support lm-eval {version}")
        elif module.__name__ == "lm_eval.models":
            _register_models()
        elif module.__name__ == "lm_eval.tasks._index":
            _register_tasks(module)


def _register_models() -> None:
    # Not any earlier: the harness loads its built-in models only into an empty registry.
    from lm_eval.api.registry import model_registry

    for name, target in MODELS.items():
        if name not in model_registry:
            model_registry.register(name, target=target)


def _register_tasks(index_module: ModuleType) -> None:
    build = index_module.TaskIndex.build
    if hasattr(build, "adds_icl_tasks"):
        return

    @functools.wraps(build)
    def build_with_ours(*args: Any, **kwargs: Any) -> Any:
        index = build(*args, **kwargs)
        if not _plugins_load():
            return index
        with _only_a_warning():
            for name, entry in _entries(index_module).items():
                present = index.setdefault(name, entry)  # a YAML file of the same name wins
                if present.kind == entry.kind == index_module.Kind.TAG:
                    present.tags |= entry.tags
        return index

    vars(build_with_ours)["adds_icl_tasks"] = True
    index_module.TaskIndex.build = staticmethod(build_with_ours)


def _plugins_load() -> bool:
    """Loads users' own variants. A failure stops the run only if `ICL_PLUGINS` asked for some."""
    from icl_tasks.plugins import VARIABLE, PluginError, load_plugins

    try:
        load_plugins()
    except PluginError as error:
        if os.environ.get(VARIABLE):
            raise
        _log.warning("%s Until then there are no icl_* tasks.", error)
        return False
    return True


def _entries(index_module: ModuleType) -> dict[str, Any]:
    add = index_module.TaskIndex.process_cfg

    from icl_tasks.harness.catalogue import group_configs, task_configs
    from icl_tasks.harness.task import IclTask

    entries: dict[str, Any] = {}
    for config in (*({**task, "class": IclTask} for task in task_configs()), *group_configs()):
        add(config, None, entries)
    return entries


@contextmanager
def _only_a_warning() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        _warn(f"it does not understand this lm-eval ({error!r})")


def _warn(reason: str) -> None:
    _log.warning(
        "icl-tasks is not registered, because %s. Install 'lm-eval%s', or set "
        "ICL_TASKS_DISABLE=1 to silence this. Other tasks and models are unaffected.",
        reason,
        SUPPORTED,
    )
