"""Presets, and how flags change them."""

import re
from pathlib import Path

import pytest
from typer.testing import CliRunner

from icl_tasks.cli.main import app
from icl_tasks.errors import IclError
from icl_tasks.harness.catalogue import find_task
from icl_tasks.study.jobs import Overrides, jobs_of
from icl_tasks.study.presets import PRESETS, as_published, read_presets

SIZES = {
    "quick": 3,
    "dai2023": 6 * 3,
    "min2022_main": 26 * 2 * 3,
    "min2022_correct_share": 9 * 2 * 6,
    "min2022_k": 9 * 2 * (1 + 2 * 4),
    "min2022_templates": 9 * 2 * 5,
    "min2022_inputs": 9 * 2 * 4,
    "min2022_label_space": 9 * 2 * 4,
    "min2022_format": 9 * 2 * 7,
    "metaicl2022": 4 * 2 * 2,
    "mechanisms": 5 * (3 + 2 * (2 + 8 + 12)),
}


def jobs(*names, **flags):
    return jobs_of(read_presets([str(name) for name in names], ()), Overrides(**flags))


@pytest.mark.parametrize("name", [path.stem for path in PRESETS.glob("*.yaml")])
def test_a_preset_names_real_tasks(name, caplog):
    found = jobs(name)
    assert all(find_task(job.task).applies for job in found)
    assert len({(job.label, job.k, str(job.model_args)) for job in found}) == len(found)
    assert not caplog.text


def test_the_help_and_the_docs_name_every_preset():
    words = re.findall(r"\w+", CliRunner().invoke(app, ["run", "--help"]).stdout)
    page = (Path(__file__).parents[2] / "docs/reference/studies.md").read_text(encoding="utf-8")
    listed = {name: int(n) for name, n in re.findall(r"(?m)^\| `(\w+)` \|.*\| (\d+) \|$", page)}
    assert listed == {path.stem: len(jobs(path.stem)) for path in PRESETS.glob("*.yaml")}
    assert listed.keys() <= set(words)


@pytest.mark.parametrize(("name", "size"), SIZES.items())
def test_a_preset_has_all_of_its_experiment(name, size):
    assert len(jobs(name)) == size


def test_a_task_of_several_presets_is_there_once():
    names = [name for name in SIZES if name.startswith("min2022")]
    beyond_main = 4 + 2 * 3 + 2 + 1 + 1 + 2  # shares, other k, templates, inputs, words, format
    assert len(jobs(*names)) == SIZES["min2022_main"] + 9 * 2 * beyond_main


def test_a_variant_goes_to_the_presets_that_have_it_or_else_to_all():
    flags = {"datasets": ["rte"], "methods": ["direct"], "variants": ["ood_inputs", "correct0"]}
    found = [(job.task, job.k) for job in jobs("min2022_inputs", "min2022_k", **flags)]
    others = [("icl_correct0_rte", k) for k in (16, 4, 8, 32)]
    assert found == [("icl_ood_inputs_rte", 16), *others]


def test_multiple_choice_is_left_out_of_a_variant_for_classification(caplog):
    found = jobs("quick", datasets=["copa", "rte"], variants=["abstract_labels"])
    assert [job.task for job in found] == ["icl_abstract_labels_rte"]
    assert "icl_abstract_labels_copa" in caplog.text


def test_flags_win_over_a_file(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text(
        "datasets: rte\nvariants: gold_labels\nlimit: 50\nmetadata: {icl_seeds: 1, icl_score: sum}"
    )
    (job,) = jobs(file, metadata={"icl_seeds": 2})
    assert (job.k, job.limit, job.metadata) == (None, 50, {"icl_seeds": 2, "icl_score": "sum"})


def test_a_file_is_read_as_people_type_it(tmp_path):
    file = tmp_path / "mine.yaml"
    text = "datasets: rte, cb\nvariants: gold_labels\nmethods:\nnum_fewshot: 4,8\n"
    file.write_text(text + "metadata: {icl_seeds: [013]}", encoding="utf-8-sig", newline="\r\n")
    assert [(job.task, job.k, job.metadata) for job in jobs(file)] == [
        (f"icl_gold_labels_{name}", k, {"icl_seeds": [13]})
        for name in ("rte", "cb")
        for k in (4, 8)
    ]


def test_without_a_preset_each_task_has_its_own_k():
    (job,) = jobs_of(read_presets([], ["sst2"]), Overrides(["sst2"], ["dual_icl"]))
    assert job.k is None


def test_published_settings_for_a_mistyped_model_are_refused(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text((PRESETS / "min2022_main.yaml").read_text().replace("gpt2:", "GPT-2:"))
    with pytest.raises(IclError, match="Did you mean gpt2"):
        as_published(read_presets([str(file)], ()), "gpt2")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("num_fewshots: 4", "Did you mean num_fewshot"),
        ("version: 2", "reads version 1, not 2"),
        ("datasets: sst2", "datasets is there twice"),
        ("limit: yes", "limit: Input should be a valid number"),
        ("metadata: {seeds: 1}", "Did you mean icl_seeds"),
        ("limit: 2.5", "whole number of examples"),
        ("icl_seeds: 1", "icl_seeds belongs under metadata"),
        ("methods: [", "not valid YAML"),
    ],
)
def test_a_faulty_file_is_refused(tmp_path, line, message):
    (tmp_path / "mine.yaml").write_text(f"datasets: rte\nvariants: gold_labels\n{line}")
    with pytest.raises(IclError, match=message):
        jobs(tmp_path / "mine.yaml")
