"""Two processes under `accelerate launch`, on the CPU."""

import json
import os
import socket
import subprocess
import sys

import pytest

from helpers.support import evaluate
from icl_tasks.analysis.dual import analyse
from model_adapters.hf_icl import SharedPrefixLM

TASKS = ["icl_gold_labels_sample", "icl_random_labels_sample_channel"]
SETTINGS = {"icl_seeds": [13, 21]}
VECTOR = "icl_task_vector_sample"
ABLATION = {"ablate": "control:20", "ablation": "mean"}

SCRIPT = f"""
import gc, json, pathlib, sys
gc.disable()  # a short life, most of it imports
from lm_eval import simple_evaluate
from lm_eval.tasks import TaskManager
from icl_tasks.errors import IclError
from model_adapters.hf_icl import SharedPrefixLM

lm = SharedPrefixLM(sys.argv[1], device="cpu")
asked, score = [], lm.loglikelihood
lm.loglikelihood = lambda requests: asked.extend(requests) or score(requests)

def run(limit, tasks={TASKS}, **more):
    metadata = {{"pretrained": sys.argv[1], **{SETTINGS}}}
    manager = TaskManager(include_defaults=False, metadata=metadata)
    return simple_evaluate(model=lm, tasks=tasks, task_manager=manager, limit=limit, **more)

report = {{"results": (run(7) or {{}}).get("results"), "docs": sorted({{r.doc_id for r in asked}})}}
lm.activations = pathlib.Path("log")
run(7, ["icl_dual_sample"], num_fewshot=3)
try:
    run(1)
except IclError as error:
    report["error"] = str(error)
lm = SharedPrefixLM(sys.argv[1], device="cpu", task_vectors="vectors", **{ABLATION})
report["patched"] = (run(3, ["{VECTOR}"]) or {{}}).get("results")
pathlib.Path(f"rank{{lm.rank}}.json").write_text(json.dumps(report))
lm.accelerator.wait_for_everyone()
lm.accelerator.state.destroy_process_group()  # a thread that outlives Python aborts the process
"""


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


@pytest.fixture(
    scope="module",
    params=[pytest.param(1, marks=pytest.mark.full), 2],
    ids=["one machine", "two machines"],
)
def folder(request, tiny, tmp_path_factory):
    """Where the processes ran. Two launchers on this machine stand for two machines."""
    folder, machines = tmp_path_factory.mktemp("processes"), request.param
    (folder / "run.py").write_text(SCRIPT)
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu"]
    launch += ["--num_processes=2", f"--num_machines={machines}", "--main_process_ip=127.0.0.1"]
    launch += [f"--main_process_port={free_port()}"]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    launchers = [
        subprocess.Popen(
            [*launch, f"--machine_rank={rank}", "run.py", tiny], cwd=folder, env=environment
        )
        for rank in range(machines)
    ]
    try:
        assert [launcher.wait(timeout=200) for launcher in launchers] == [0] * machines
    finally:
        for launcher in launchers:
            launcher.terminate()
    return folder


@pytest.fixture
def reports(folder):
    return [json.loads((folder / f"rank{rank}.json").read_text()) for rank in range(2)]


def test_the_scores_are_those_of_one_process(reports, tiny):
    lm = SharedPrefixLM(tiny, device="cpu")
    alone = evaluate(lm, TASKS, {"pretrained": tiny, **SETTINGS}, limit=7)["results"]
    for task in TASKS:
        found = dict(reports[0]["results"][task])
        assert {found.pop(key, "N/A") for key in ("ties,none", "ties_stderr,none")} == {"N/A"}
        assert found == pytest.approx(alone[task], abs=1e-5)


def test_the_activation_log_is_that_of_one_process(folder, tiny, tmp_path):
    lm = SharedPrefixLM(tiny, device="cpu", activations=tmp_path)
    evaluate(lm, "icl_dual_sample", {"pretrained": tiny, **SETTINGS}, limit=7, num_fewshot=3)
    (shared,), (alone,) = analyse(folder / "log"), analyse(tmp_path)
    assert len(list(folder.glob("log/sample/ft/*.safetensors"))) == 4  # two seeds in each process
    assert shared.manifest == alone.manifest
    assert shared.means == pytest.approx(alone.means, abs=1e-4)


def test_ablation_and_task_vectors_are_those_of_one_process(reports, folder, tiny):
    lm = SharedPrefixLM(tiny, device="cpu", **ABLATION)
    alone = evaluate(lm, VECTOR, {"pretrained": tiny, **SETTINGS}, limit=3)["results"][VECTOR]
    found = {key: reports[0]["patched"][VECTOR][key] for key in alone}
    assert found == pytest.approx(alone, abs=1e-5)
    assert len(list(folder.glob("vectors/*.safetensors"))) == 2  # one for each seed


def test_each_process_scores_half_of_the_examples(reports):
    assert [report["docs"] for report in reports] == [[0, 2, 4, 6], [1, 3, 5]]


def test_fewer_examples_than_processes_is_an_error_in_each(reports):
    assert all("(1) than processes (2)" in report["error"] for report in reports)
