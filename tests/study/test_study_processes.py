"""`icl-eval run` in two processes on the CPU."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from icl_tasks.results.reading import read_results

SCRIPT = """
import errno, json, os, pathlib
from icl_tasks.cli.main import app
from icl_tasks.errors import IclError
from icl_tasks.study.model import ModelSpec
from model_adapters.hf_icl import SharedPrefixLM

rank, score, fsync = os.environ["RANK"], SharedPrefixLM.loglikelihood, os.fsync
report, load = {}, ModelSpec.load

def no_room(_):
    raise OSError(errno.ENOSPC, "No space left on device")

def scoring(lm, requests):
    report[fault]["tasks"] += 1
    if (fault, rank, report[fault]["tasks"]) == ("task", "1", 2):
        raise RuntimeError("broken")
    if fault == "disk":
        os.fsync = no_room
    return score(lm, requests)

def loading(model):
    if (fault, rank, model.label) == ("load", "1", "step1"):
        raise IclError("out of memory")
    return load(model)

SharedPrefixLM.loglikelihood, ModelSpec.load = scoring, loading
fault, report["grown"] = "grown", {"tasks": 0}
for folder, seeds, limit in (("grown", 1, 4), ("grown", 2, 5), ("at_once", "[1,2]", 5)):
    words = f"run quick --limit {limit} --num_fewshot 1 --device cpu --output_path {folder}".split()
    words += ["--metadata", f"icl_seeds={seeds}", "--model_args", "pretrained=step1"]
    app(words, standalone_mode=False)
for fault, models in {"task": "step1", "load": "step*", "disk": "step*"}.items():
    report[fault] = {"tasks": 0}
    words = f"run quick --limit 4 --num_fewshot 1 --device cpu --output_path {fault}".split()
    try:
        app([*words, "--model_args", f"pretrained={models}"], standalone_mode=False)
    except IclError as error:
        report[fault]["error"] = str(error)
pathlib.Path(f"rank{rank}.json").write_text(json.dumps(report))
"""


@pytest.mark.full
def test_one_process_fails_a_task_or_model_for_all_and_a_full_disk_stops_all(tiny, tmp_path):
    (tmp_path / "run.py").write_text(SCRIPT)
    for name in ("step1", "step2"):
        shutil.copytree(tiny, tmp_path / name)
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2", "--standalone"]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    command = [*launch, "--local_addr=127.0.0.1", "run.py"]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=200)
    for rank in range(2):
        _, task, load, disk = json.loads((tmp_path / f"rank{rank}.json").read_text()).values()
        assert (task["tasks"], load["tasks"], disk["tasks"]) == (3, 3, 1)
        assert load["error"].startswith("1 of 2 models failed:\n  step1: ")
        assert task["error"].startswith("1 of 3 tasks failed")
        assert "No space left on device" in disk["error"]
    assert len(read_results([tmp_path / "task"])) == 2
    assert [result.model for result in read_results([tmp_path / "load"])] == ["step2"] * 3
    for grown, at_once in zip(
        *(read_results([tmp_path / f]) for f in ("grown", "at_once")), strict=True
    ):
        assert grown.scores == pytest.approx(at_once.scores, abs=1e-4)
