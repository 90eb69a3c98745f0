"""Which module may import which, read from the source, so that `TYPE_CHECKING` hides nothing."""

import ast
from graphlib import TopologicalSorter

from helpers import ROOT

FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in ("model_adapters", "icl_tasks")
    for path in (ROOT / package).rglob("*.py")
}


def imports_of(module):
    found = set()
    for node in ast.walk(ast.parse(FILES[module].read_bytes())):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            found |= {name if name in FILES else node.module for name in names}
    return found


def reached_from(package):
    """All that a package's modules import, directly or through other modules of ours."""
    reached, waiting = set(), {module for module in FILES if module.startswith(f"{package}.")}
    while waiting:
        reached |= waiting
        waiting = set().union(*map(imports_of, waiting & FILES.keys())) - reached
    return reached


def test_the_engine_knows_no_lm_eval():
    def libraries(package):
        return {name.partition(".")[0] for name in reached_from(package)}

    assert "lm_eval" in libraries("model_adapters.moattn")
    assert "lm_eval" not in libraries("model_adapters.engine")


def test_no_imports_go_in_a_circle():
    graph = {module: imports_of(module) for module in FILES if module.startswith("model_adapters")}
    order = list(TopologicalSorter(graph).static_order())
    assert order.index("model_adapters.dual") < order.index("model_adapters.hf_icl")
