"""Keeps the old import of a released module working after the module has moved."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "icl_tasks.study.report": "icl_tasks.report",
    "icl_tasks.study.report.experiments": "icl_tasks.report.experiments",
    "icl_tasks.study.report.legend": "icl_tasks.report.legend",
    "model_adapters.dual.anatomy": "model_adapters.architectures",
    "model_adapters.prefix_scorer": "model_adapters.engine.prefix_scorer",
    "model_adapters.routing": "model_adapters.engine.routing",
    "model_adapters.tree_scorer": "model_adapters.engine.tree_scorer",
}


class _Forwarder(MetaPathFinder, Loader):
    """Gives the module itself under its old name, so that a row added to its tables counts."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(MOVED[module.__name__])


sys.meta_path.insert(0, _Forwarder())
