import shlex
import sys

import pytest
from lm_eval.__main__ import cli_evaluate
from transformers import PreTrainedModel

from icl_tasks.cli.main import main


@pytest.fixture
def shell(monkeypatch, capsys):
    """Runs a command line, which must succeed, and returns what it printed."""

    def shell(command):
        monkeypatch.setattr(sys, "argv", shlex.split(command))
        try:
            cli_evaluate() if command.startswith("lm_eval") else main()
        except SystemExit as stop:
            if stop.code:
                pytest.fail(f"{command} ended with {stop.code}\n{capsys.readouterr().out}")
        return capsys.readouterr().out

    return shell


@pytest.fixture
def _no_model_loads(monkeypatch):
    monkeypatch.setattr(PreTrainedModel, "__init__", lambda *_, **__: pytest.fail("A model loads."))
