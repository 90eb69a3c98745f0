"""What the scripts that write a release's files share. It must run on every release's code."""

import json
import os
import shlex
import shutil
import sys
from contextlib import chdir
from pathlib import Path

import numpy as np
from lm_eval.__main__ import cli_evaluate
from safetensors import safe_open

from icl_tasks.cli.main import app


def write_json(name, content):
    Path(name).write_text(json.dumps(content, indent=1) + "\n")


def call(command):
    program, *arguments = sys.argv = shlex.split(command)
    if program == "lm_eval":
        cli_evaluate()
    else:
        assert not app(arguments, standalone_mode=False)


def keep(folder, *names):
    for path in Path(folder).iterdir():
        if path.name not in names:
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def run_commands(commands):
    """Runs and lists the commands, and takes the survey of the machine out of lm_eval's file."""
    write_json("commands.json", commands)
    for command in commands.values():
        call(command)
    (results,) = Path("lm_eval").glob("*/results_*.json")
    write_json(results, json.loads(results.read_text()) | {"pretty_env_info": ""})


def describe_vectors(folder):
    """Each file of task vectors without its activations: the metadata, shape and lengths."""
    described = {}
    for path in sorted(Path(folder).iterdir()):
        with safe_open(path, "numpy") as file:
            vectors = file.get_tensor("vectors")
            described[path.name] = {
                "metadata": dict(sorted(file.metadata().items())),
                "shape": list(vectors.shape),
                "lengths": np.linalg.norm(vectors, axis=1).tolist(),
            }
    return described


def write_folder(write_all):
    """Calls `write_all` in the new folder that the command line names."""
    os.environ.pop("ICL_DATA_DIR", None)
    Path(sys.argv[1]).mkdir()
    with chdir(sys.argv[1]):
        write_all()
        for lock in Path().rglob("*.lock"):
            lock.unlink()
