"""In-context learning experiments for lm-evaluation-harness.

Every Python process imports this file at start-up (see `startup`), so names load on first use.
"""

__all__ = ["Evaluation", "IclError", "evaluate"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from icl_tasks.api import Evaluation, evaluate
    from icl_tasks.errors import IclError


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__} - {"TYPE_CHECKING"})


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(
        import_module("icl_tasks.errors" if name == "IclError" else "icl_tasks.api"), name
    )
