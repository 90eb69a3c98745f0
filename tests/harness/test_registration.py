"""The installed plugin, in fresh interpreters outside the checkout."""

import functools
import json
import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import entry_points

import pytest
from hatchling.builders.wheel import WheelBuilder
from lm_eval.api.registry import get_model
from lm_eval.tasks import TaskManager

from helpers import ROOT
from icl_tasks.harness.catalogue import catalogue, export_yamls, group_configs
from icl_tasks.harness.registration import MODELS, SUPPORTED

TASK = "icl_random_labels_sample"


def python_in(folder, *arguments, **environment):
    command = [sys.executable, *arguments]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture
def python(tmp_path):
    return functools.partial(python_in, tmp_path)


@pytest.fixture(scope="module")
def on_and_off(tmp_path_factory):
    """The harness's names, and the modules that it took to list them, with and without the hook."""
    code = """
import json, pathlib, sys, lm_eval.models, lm_eval.tasks
from lm_eval.api.registry import model_registry
some = pathlib.Path(lm_eval.tasks.__file__).parent / "glue"
index = lm_eval.tasks.TaskManager(include_defaults=False, include_path=some).task_index
modules = list(sys.modules)
tasks = {name: [str(entry.kind), str(entry.yaml_path)] for name, entry in index.items()}
names = tasks | {name: str(target) for name, target in model_registry.items()}
print(json.dumps({"names": names, "modules": modules}))
"""
    folder = tmp_path_factory.mktemp("switch")
    return [json.loads(python_in(folder, "-c", code, ICL_TASKS_DISABLE=v).stdout) for v in "01"]


def test_the_stock_command(python, tiny, tmp_path):
    arguments = f"--model hf --model_args pretrained={tiny} --tasks {TASK} --limit 2"
    logging = "--metadata icl_seeds=[13,21] --log_samples --output_path out"
    assert "macro_f1_sd" in python("-m", "lm_eval", *arguments.split(), *logging.split()).stdout
    (results,) = tmp_path.rglob("results_*.json")
    assert json.loads(results.read_text())["configs"][TASK]["metadata"]["icl_seeds"] == [13, 21]
    (samples,) = tmp_path.rglob("samples_*.jsonl")
    assert len(samples.read_text().splitlines()) == 2


WITH_FEW_BUILT_IN_TASKS = """
import runpy
from lm_eval.tasks._index import TaskIndex
every_file = TaskIndex._iter_yaml_files
TaskIndex._iter_yaml_files = lambda root: every_file(root / "hellaswag")
runpy.run_module("lm_eval", run_name="__main__")
"""


@pytest.mark.parametrize(
    "command",
    [("-c", WITH_FEW_BUILT_IN_TASKS), pytest.param(("-m", "lm_eval"), marks=pytest.mark.full)],
    ids=["few built-in tasks", "all"],
)
def test_lm_eval_ls(python, command):
    """It reads each built-in file twice. The stock command has indexed them all beside ours."""
    listing = python(*command, "ls", "subtasks").stdout
    assert TASK in listing
    assert "hellaswag" in listing


def test_start_up_imports_only_its_own_two_modules(python):
    def modules(*flags):
        return set(python(*flags, "-c", "import os, sys; print(*sys.modules)").stdout.split())

    assert {m for m in modules() if m.startswith("icl")} == {"icl_tasks", "icl_tasks.startup"}
    code = (
        "import os, sys; a = {*sys.modules}; import icl_tasks.startup; print(*{*sys.modules} - a)"
    )
    added = python("-S", "-c", code, PYTHONPATH=str(ROOT)).stdout.split()
    assert set(added) == {"icl_tasks", "icl_tasks.startup"}


def test_only_our_names_are_added_and_the_switch_removes_them(on_and_off):
    on, off = (found["names"] for found in on_and_off)
    assert {"hf", "sst2"} <= off.keys()
    assert {TASK, "hf-icl", "metaicl"} <= on.keys()
    assert {k: v for k, v in on.items() if not k.startswith("icl_") and k not in MODELS} == off


@pytest.mark.parametrize(
    ("version", "index", "reason"),
    [
        ("0.5.0", "", "does not support lm-eval 0.5.0"),
        ("0.4.12", "", "does not support lm-eval 0.4.12"),
        ("0.4.99", "", "does not understand this lm-eval"),
        (
            "0.4.99",
            "class TaskIndex:\n  build = dict\n",
            "does not understand this lm-eval",
        ),
    ],
)
def test_an_unknown_harness_gets_one_warning_and_keeps_working(
    python, tmp_path, version, index, reason
):
    (tmp_path / "lm_eval/tasks").mkdir(parents=True)
    (tmp_path / "lm_eval/__init__.py").write_text(f"__version__ = {version!r}")
    (tmp_path / "lm_eval/tasks/_index.py").write_text(index)
    use = "i.TaskIndex.build(theirs=1)" if index else "{'theirs': 1}"
    done = python("-c", f"import lm_eval.tasks._index as i; print({use})")
    assert done.stdout == "{'theirs': 1}\n"
    (warning,) = done.stderr.splitlines()
    assert reason in warning


def test_exported_yamls_work_with_the_hook_off(python, tiny, tmp_path):
    export_yamls(tmp_path / "yamls")
    code = f"""
import lm_eval.tasks
manager = lm_eval.tasks.TaskManager(
    include_defaults=False, include_path="yamls", metadata={{"pretrained": {tiny!r}}}
)
task = manager.load({TASK!r})["tasks"][{TASK!r}]
task.build_all_requests(limit=1)
print(len(task.instances), len(manager.all_groups), len(manager.task_index["icl_all_copa"].tags))
"""
    groups = len(list(group_configs()))
    tagged = sum("icl_all_copa" in task.tags for task in catalogue().values())
    assert python("-c", code, ICL_TASKS_DISABLE="1").stdout == f"10 {groups} {tagged}\n"


def test_an_exported_file_can_be_renamed_or_override_ours(tiny, tmp_path):
    export_yamls(tmp_path / "all")
    text = (tmp_path / f"all/{TASK}.yaml").read_text()
    shutil.rmtree(tmp_path / "all")
    (tmp_path / f"{TASK}.yaml").write_text(text + "num_fewshot: 3\n")
    (tmp_path / "mine.yaml").write_text(text.replace(f"\ntask: {TASK}", "\ntask: mine"))
    manager = TaskManager(include_defaults=False, include_path=tmp_path, metadata={"model": tiny})
    tasks = manager.load([TASK, "mine"])["tasks"]
    assert {name: task.setup.experiment.k for name, task in tasks.items()} == {TASK: 3, "mine": 16}
    tagged = {name for name, task in catalogue().items() if "icl_all_sample" in task.tags}
    assert manager.task_index["icl_all_sample"].tags == {*tagged, "mine"}  # the tag loses nothing


def test_entry_points_name_the_registered_models():
    declared = {point.name: point for point in entry_points(group="lm_eval.models")}
    for name in MODELS:
        assert declared[name].load() is get_model(name)


def test_the_hook_supports_the_versions_that_the_package_asks_for():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert f"lm-eval{SUPPORTED}" in project["dependencies"]


def test_the_wheel_has_the_hook_and_the_data(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    data = [p for p in ROOT.glob("task_yamls/**/*") if p.suffix in (".yaml", ".tsv", ".txt")]
    expected = {"icl_tasks.pth", *(path.relative_to(ROOT).as_posix() for path in data)}
    assert expected <= set(zipfile.ZipFile(wheel).namelist())


def test_the_index_imports_neither_torch_nor_transformers(on_and_off):
    on, off = (set(found["modules"]) for found in on_and_off)
    assert "icl_tasks.harness.task" in on
    assert not {"torch", "transformers"} & (on - off)


def test_the_python_api_needs_no_hook(python, tiny):
    code = f"import icl_tasks; print(*icl_tasks.evaluate({tiny!r}, {TASK!r}, limit=1).scores)"
    assert python("-c", code, ICL_TASKS_DISABLE="1").stdout == f"{TASK}\n"
