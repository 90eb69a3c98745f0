"""Data moves one way, and only `experiments/` knows the families of experiments."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import icl_tasks
from icl_tasks.protocol.intervention import interventions
from icl_tasks.protocol.method import methods

SOURCE = Path(icl_tasks.__file__).parent
FAMILIES = (
    r"curve|(task|function).?vector|dual|finetun|zsl|ablat|knock.?out|induction|momentum|flip_at"
)
READ_OLD_DATA = ("results/legacy.py", "study/outdated")
PUBLIC_NAME = "analysis/dual/"

SCRIPT = """
import importlib, pkgutil, sys
package = importlib.import_module(sys.argv[1])
for module in pkgutil.iter_modules(package.__path__, package.__name__ + "."):
    if module.name != "icl_tasks.analysis.dual":  # the public path of a family
        importlib.import_module(module.name)
print(*sys.modules)
"""


@pytest.mark.parametrize("name", ["protocol", "results", "analysis"])
def test_imports_neither_torch_nor_the_harness(name):
    command = [sys.executable, "-c", SCRIPT, f"icl_tasks.{name}"]
    loaded = set(subprocess.check_output(command, text=True).split())
    assert any(module.startswith(f"icl_tasks.{name}.") for module in loaded)
    above = (f"icl_tasks.{package}" for package in ("harness", "study", "report", "cli"))
    assert not {"torch", "lm_eval", "transformers", "model_adapters", *above} & loaded


def families_named(source):
    """The names and strings of some code that name a family, a method or an intervention."""
    tree, word = ast.parse(source), re.compile(f"(?<![a-z])({FAMILIES})")
    prose = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    rows = {*methods(), *(name for kind in interventions() for name in kind.arguments)} - {"icl"}
    for node in (node for node in ast.walk(tree) if node not in prose):
        for field, text in ast.iter_fields(node):
            is_row = field == "value" and text in [*rows, "heads", "activations"]
            if isinstance(text, str) and (is_row or word.search(_snake_case(text))):
                yield text


def _snake_case(text):
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", text).lower()


def test_a_family_is_found_in_a_name_a_string_or_an_import():
    source = """
from icl_tasks.experiments.curves import x
residual = isinstance(task, MyTaskVector) or record.method == "generate"
"A docstring may give a curve as an example."
"""
    assert {*families_named(source)} == {"icl_tasks.experiments.curves", "MyTaskVector", "generate"}


@pytest.mark.parametrize("name", ["harness", "results", "analysis", "study", "report"])
def test_the_core_names_no_family(name):
    paths = {path.relative_to(SOURCE).as_posix(): path for path in (SOURCE / name).rglob("*.py")}
    core = [file for file in paths if not file.startswith((*READ_OLD_DATA, PUBLIC_NAME))]
    named = {file: [*families_named(paths[file].read_text("utf-8"))] for file in core}
    assert len(named) > 5
    assert {file: texts for file, texts in named.items() if texts} == {}
