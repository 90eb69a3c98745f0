"""In-context learning experiments for lm-evaluation-harness.

Every Python process imports this file at start-up (see `startup`), so names load on first use.
"""

__all__ = ["Evaluation", "IclError", "Results", "evaluate", "load", "run", "variant"]

_MODULES = {
    "Evaluation": "api",
    "IclError": "errors",
    "Results": "dataframes.loading",
    "evaluate": "api",
    "load": "dataframes.loading",
    "run": "dataframes.running",
    "variant": "own_variants",
}

TYPE_CHECKING = False
if TYPE_CHECKING:
    from icl_tasks.api import Evaluation, evaluate
    from icl_tasks.dataframes.loading import Results, load
    from icl_tasks.dataframes.running import run
    from icl_tasks.errors import IclError
    from icl_tasks.own_variants import variant


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__} - {"TYPE_CHECKING"})


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"icl_tasks.{_MODULES[name]}"), name)
