"""The presets beyond the two papers run on a tiny model, and `check` and `load` read them."""

import numpy as np
import pytest
from typer.testing import CliRunner

import icl_tasks
from helpers.support import save, tiny_model
from helpers.words import free_answers
from icl_tasks.cli.main import app
from icl_tasks.errors import IclError
from icl_tasks.results.store import read_file
from icl_tasks.study.jobs import Overrides, jobs_of
from icl_tasks.study.model import ModelSpec
from icl_tasks.study.presets import read_presets
from icl_tasks.study.run import run_study

PRESETS = (
    *("free_answers", "generation", "selection", "order", "sensitivity", "curves", "many_shot"),
    *("recognition_learning", "mechanisms", "metaicl2022"),
)
SEEDS = {"icl_seeds": [1, 2]}


def run(preset, model, folder, **flags):
    usual = {"datasets": ["sample"], "num_fewshot": [10], "limit": 3, "metadata": SEEDS}
    return run_study(preset, model_args={"pretrained": model}, output_path=folder, **usual | flags)


def flags_of(preset, folder):
    if preset == "free_answers":
        return {"datasets": ["custom"], "metadata": free_answers(folder) | SEEDS}
    return {"datasets": ["sample"], "metadata": {} if preset == "curves" else SEEDS}


@pytest.fixture(scope="module")
def studied(tiny, tmp_path_factory):
    """One folder for all presets, where a result could take another's place, and their files."""
    folder = tmp_path_factory.mktemp("runs")
    return folder, {name: run(name, tiny, folder, **flags_of(name, folder)) for name in PRESETS}


@pytest.mark.parametrize("preset", PRESETS)
def test_each_task_has_a_result_of_its_own_which_is_reused(studied, tiny, preset, monkeypatch):
    folder, files = studied
    flags = flags_of(preset, folder)
    jobs = jobs_of(read_presets([preset], ()), Overrides(num_fewshot=[10], **flags))
    for job, file in zip(jobs, files[preset], strict=True):
        result = read_file(file)
        record = result.record.model_dump() | {"icl_vector_from": result.record.variant}
        assert (result.task, result.k) == (job.task, job.k)
        assert result.model_identity["arguments"].get("ablate") == job.model_args.get("ablate")
        for key, default in (("select", "random"), ("order", "drawn"), ("vary", "demos")):
            assert record[f"icl_{key}"] == job.metadata.get(f"icl_{key}", default)
        assert all(record[key] == job.metadata[key] for key in job.marks)
    monkeypatch.setattr(ModelSpec, "load", lambda _: pytest.fail("The model was loaded again."))
    assert run(preset, tiny, folder, **flags) == files[preset]


def test_ablation_by_the_mean_leaves_the_whole_model_as_it_is(tiny, tmp_path):
    flags = {"datasets": "sample", "variants": "gold_labels", "limit": 1, "metadata": SEEDS}
    arguments = {"pretrained": tiny, "ablation": "mean"}
    files = run_study("mechanisms", model_args=arguments, output_path=tmp_path, **flags)
    found = [read_file(file).model_identity["arguments"] for file in files]
    kinds = ("induction", "control", "function", "function_control")
    assert {(own.get("ablate"), own.get("ablation")) for own in found} == {
        (None, None),
        *((f"{kind}:{share}", "mean") for kind in kinds for share in (1, 3)),
    }


def test_the_rows_of_predictions_give_each_score(studied):
    results = icl_tasks.load(studied[0])
    assert len(results.scores) == len({file for own in studied[1].values() for file in own})
    key = ["model", "task", "variant", "settings"]
    means = results.predictions.groupby(key).correct.mean()
    stated = results.scores.set_index(key).acc.sort_index()
    assert means.index.equals(stated.index)
    assert np.allclose(means, stated)
    vectors = results.only(method="task_vector").predictions
    assert set(vectors.variant) == {"gold_labels", "random_labels"}
    assert set(vectors.block) <= {0, 1}


def test_a_curve_of_free_answers_has_no_words(tiny, tmp_path):
    flags = {"datasets": "custom", "metadata": free_answers(tmp_path), "variants": "gold_labels"}
    run(None, tiny, tmp_path, methods="curve", **flags)
    rows = icl_tasks.load(tmp_path).predictions
    assert sorted(set(rows.k)) == list(range(10))
    assert rows[["answer", "prediction"]].isna().all(axis=None)


def test_check_pairs_two_checkpoints_by_ablation_and_tells_rows_apart(studied, tokenizer, tmp_path):
    other = save(tmp_path / "other", tiny_model(seed=1), tokenizer)
    for name in ("mechanisms", "curves", "generation"):
        run(name, other, tmp_path / "new", **flags_of(name, tmp_path))
        for file in studied[1][name]:
            (tmp_path / "old" / file.parent.name).mkdir(parents=True, exist_ok=True)
            (tmp_path / "old" / file.parent.name / file.name).write_bytes(file.read_bytes())
    words = ["check", f"{tmp_path}/new", "--baseline", f"{tmp_path}/old"]
    lines = CliRunner().invoke(app, words).stdout.splitlines()
    rows = [line.split(" | ") for line in lines if "`icl_" in line]
    scores = icl_tasks.load(tmp_path / "old").scores
    assert len({tuple(row[1:4]) for row in rows}) == len(rows) == len(scores)
    stated = scores.macro_f1.fillna(scores.acc)
    assert sorted(row[6] for row in rows) == sorted(f"baseline {score:.3f}" for score in stated)
    pairs = [line for line in lines if "is set against" in line]
    assert sorted(line.count("(ablate=induction:3)") for line in pairs) == [0] * 20 + [2]
    assert sum(line.count("(knockout=labels)") == 2 for line in pairs) == 1
    for condition, count in (("icl_flip_at=8", 1), ("variant=random_labels", 2)):  # two vectors
        assert sum(condition in row[2] for row in rows) == count


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ({"datasets": "antonym", "methods": "channel"}, "channel scoring compares options"),
        ({"methods": "curve", "metadata": "icl_select=bm25"}, "A curve cannot use icl_select=bm25"),
        ({"methods": "curve", "metadata": "icl_max_length=64"}, "A curve cannot drop"),
        ({"metadata": "icl_vary=order,icl_seeds=1"}, "there is only one"),
    ],
)
def test_a_bad_combination_gets_one_message(tiny, tmp_path, monkeypatch, flags, reason):
    monkeypatch.setattr(ModelSpec, "load", lambda _: pytest.fail("The model was loaded."))
    with pytest.raises(IclError) as error:
        run(None, tiny, tmp_path, **flags)
    assert str(error.value).count(reason) == 1
