"""A release of transformers that was forced in past pip's bounds."""

import runpy
import subprocess
import sys
import tomllib

import pytest

import model_adapters
from helpers import ROOT
from icl_tasks.errors import IclError
from icl_tasks.harness.registration import MODELS

ON_AN_OLD_RELEASE = """
import sys, lm_eval.models.huggingface, lm_eval.tasks
from lm_eval.api.registry import get_model
sys.modules["transformers"].__version__ = "5.19.0"
print(get_model("hf").__name__, bool(lm_eval.tasks.TaskManager(include_defaults=False).all_tasks))
for name in sys.argv[1:]:
    try:
        get_model(name)
    except Exception as error:
        print(error)
"""


@pytest.mark.parametrize("release", ["5.19.0", "5.24.1", "5.25.0.dev0", "6.0.0"])
def test_an_unsupported_release_is_refused(monkeypatch, release):
    monkeypatch.setattr("transformers.__version__", release)
    with pytest.raises(IclError, match=f"transformers {release}. Install"):
        runpy.run_path(model_adapters.__file__)


def test_only_our_back_ends_refuse_it():
    command = [sys.executable, "-c", ON_AN_OLD_RELEASE, *MODELS]
    stock, *ours = subprocess.check_output(command, text=True).splitlines()
    assert stock == "HFLM True"
    assert ["wrong scores on transformers 5.19.0" in line for line in ours] == [True] * len(MODELS)


def test_the_supported_releases_are_those_that_the_package_asks_for():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert f"transformers{model_adapters.SUPPORTED_TRANSFORMERS}" in project["dependencies"]
