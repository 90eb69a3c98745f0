"""Data moves one way: the lower packages know neither torch nor lm-eval."""

import subprocess
import sys

import pytest

SCRIPT = """
import importlib, pkgutil, sys
package = importlib.import_module(sys.argv[1])
for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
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
