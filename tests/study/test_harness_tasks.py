"""Tasks and groups of the harness in studies, and what is refused."""

import json
import shutil

import pytest
from lm_eval import simple_evaluate
from lm_eval.tasks import TaskManager
from typer.testing import CliRunner

import icl_tasks
from helpers.harness_tasks import (
    CHOICE,
    CLASSES,
    LIKELIHOOD,
    WRITTEN,
    Recorder,
    rows,
    run_ours,
    write_group,
    write_task,
    write_yaml,
)
from helpers.reports import read_report
from helpers.support import evaluate
from icl_tasks.cli.main import app
from icl_tasks.errors import IclError
from icl_tasks.results.samples import read_lm_eval
from icl_tasks.results.store import read_file
from icl_tasks.study.model import ModelSpec
from icl_tasks.study.run import run_study

GOLD = "icl_gold_labels_custom"
WITH_MCC = CLASSES | {"metric_list": [{"metric": "acc"}, {"metric": "mcc"}]}


@pytest.fixture
def study(tiny, tmp_path, monkeypatch):
    def study(data, seeds=(1, 2), settings=None, **flags):
        usual = {"variants": "gold_labels", "model_args": {"pretrained": tiny}, "num_fewshot": 2}
        usual |= {"metadata": {"icl_seeds": list(seeds), **(settings or {})}, "output_path": "runs"}
        return [read_file(file) for file in run_study(datasets=data, **usual | flags)]

    monkeypatch.chdir(tmp_path)
    return study


@pytest.mark.parametrize("by_size", [True, False])
@pytest.mark.parametrize("config", [CHOICE, WITH_MCC, WRITTEN])
def test_a_group_has_the_score_that_the_harness_gives_it(tiny, tmp_path, config, by_size):
    data = write_group(tmp_path, config, weight_by_size=by_size)
    scores, _ = run_ours(Recorder(tiny), tiny, "icl_no_demos_custom", data)
    manager = TaskManager(include_defaults=False, include_path=tmp_path)
    stock = simple_evaluate(
        Recorder(tiny), tasks=["parts"], task_manager=manager, bootstrap_iters=0
    )
    expected = {
        key.removesuffix(",none").replace(",", ":"): value
        for key, value in stock["groups"]["parts"].items()
        if "," in key and "stderr" not in key
    }
    assert len(expected) == 2
    assert {name: scores[name] for name in expected} == pytest.approx(expected)


def test_each_query_of_a_group_has_demonstrations_of_its_subtask(tiny, tmp_path):
    lm = Recorder(tiny)
    scores, _ = run_ours(lm, tiny, GOLD, write_group(tmp_path))
    assert scores["k_used"] == 5  # by default, as many as every pool has
    counts = {tuple(context.count(f"part{n}") for n in range(3)) for context, _ in lm.arguments}
    assert counts == {(7, 0, 0), (0, 7, 0), (0, 0, 7)}


def test_a_group_in_batches_has_the_result_of_one_run(study, tmp_path, monkeypatch):
    data = write_group(tmp_path, weight_by_size=False)
    (whole,) = study(data, output_path="whole")
    monkeypatch.setattr("icl_tasks.study.growth._BATCH", 5)
    study(data, seeds=[1], limit=13)
    grown = max(study(data), key=lambda result: result.example_count)
    assert grown.scores == pytest.approx(whole.scores, abs=1e-4)
    assert (grown.predictions.predicted == whole.predictions.predicted).all()
    frame = icl_tasks.load("whole").with_texts(demonstrations=True)
    for row in frame.itertuples():
        assert {f"part{place // 5}" for place in row.pool_rows} == {row.subtask}


def test_a_metric_that_is_no_mean_is_kept_and_never_joined(study, tiny, tmp_path):
    data = write_task(tmp_path, LIKELIHOOD)
    each = [study(data, seeds=[seed])[-1].scores["perplexity"] for seed in (1, 2)]
    both = [r for r in study(data) if len(r.record.icl_seeds) == 2]
    assert [r.scores["perplexity"] for r in both] == [pytest.approx(sum(each) / 2, rel=1e-3)]


def test_a_task_that_writes_is_run_by_the_generate_method(study, tmp_path):
    (result,) = study(write_task(tmp_path, WRITTEN), methods="direct,generate")
    assert (result.task, result.record.method) == (GOLD + "_generate", "generate")
    assert "exact_match:word" in result.scores
    assert "acc" not in result.scores


def test_k_is_by_default_the_task_s_own(study, tmp_path):
    assert study(write_task(tmp_path, num_fewshot=3), num_fewshot=None)[0].k == 3


@pytest.mark.parametrize("change", ["description", "metric", "data", "code"])
def test_an_edited_task_is_computed_again_and_replaces_the_old(study, tmp_path, change):
    def write(edited):
        changes = {
            "description": {"description": "Pick one.\n"},
            "metric": {"metric_list": [{"metric": "acc_norm"}]},
            "data": {"test": 11},
        }
        data = write_task(tmp_path, **changes.get(change, {}) if edited else {})
        path = tmp_path / "colours.yaml"
        path.write_text(path.read_text() + "process_results: !function scoring.score\n")
        value = 0.5 if edited and change == "code" else 1
        body = "return {'acc': VALUE, 'acc_norm': VALUE}"
        (tmp_path / "scoring.py").write_text(f"VALUE = {value}\ndef score(doc, results): {body}")
        return data

    (old,), (same,) = study(write(False)), study(write(False))
    (new,) = study(write(True))
    assert old.finished == same.finished < new.finished
    marks = icl_tasks.load("runs").scores.marks
    assert sorted("superseded" in mark for mark in marks) == [False, True]


def test_tasks_on_the_same_rows_stay_apart(study, tmp_path):
    first = write_task(tmp_path)
    second = write_yaml(tmp_path, "other", {"include": "colours.yaml", "description": "Pick.\n"})
    study(first), study(second)
    assert sorted(icl_tasks.load("runs").scores.dataset) == ["harness:colours", "harness:other"]


def test_a_curve_is_in_the_task_s_own_metric(study, tmp_path):
    data = write_task(tmp_path, metric_list=[{"metric": "acc_norm"}])
    (result,) = study(data, methods="curve", num_fewshot=3, limit=12)
    drawn = icl_tasks.load("runs").curves.acc
    assert list(drawn) == pytest.approx([result.scores[f"acc_norm_at_{i}"] for i in range(3)])


def test_a_result_names_no_folder_of_the_user_and_finds_its_task_again(study, tmp_path):
    (tmp_path / "lab").mkdir()
    (result,) = study(write_task(tmp_path / "lab"))
    assert str(tmp_path) not in result.source.read_text()
    assert result.record.dataset_name == "harness:colours"
    texts = icl_tasks.load("runs").with_texts().text
    assert set(texts) == {str(n) for n in range(100, 112)}


def test_curves_selection_and_ablation_apply(study, tiny, tmp_path):
    data = write_task(tmp_path, CLASSES)
    (curve,) = study(data, methods="curve", num_fewshot=4, limit=6)
    assert {"acc_at_0", "acc_norm_at_3", "log_loss"} <= curve.scores.keys()
    (whole,) = study(data)
    (balanced,) = study(data, settings={"icl_select": "balanced"})
    arguments = {"pretrained": tiny, "ablate": "L0H1", "ablation": "mean"}
    (ablated,) = study(data, model_args=arguments)
    assert len({result.scores["log_loss"] for result in (whole, balanced, ablated)}) == 3
    assert len(icl_tasks.load("runs").curves) == 4


def test_offline_copies_serve_a_task_and_a_replaced_one_is_read(tiny, tmp_path):
    copy = tmp_path / "hub/lab/colours"
    copy.mkdir(parents=True)
    data = write_task(tmp_path, dataset_path="lab/colours", dataset_kwargs={})
    for count in (4, 6):
        for split in ("train", "test"):
            lines = map(json.dumps, rows(split, 0, count))
            (copy / f"{split}.jsonl").write_text("\n".join(lines))
        _, task = run_ours(Recorder(tiny), tiny, GOLD, data, 2, {"icl_data_dir": tmp_path / "hub"})
        assert len(task.eval_docs) == count
    shutil.rmtree(copy)
    with pytest.raises(IclError, match="no copy of lab/colours"):
        run_ours(Recorder(tiny), tiny, GOLD, data, 2, {"icl_data_dir": tmp_path / "hub"})


def test_show_prints_the_harness_s_prompt(tiny, tmp_path):
    arguments = ["--metadata", f"icl_data={write_task(tmp_path)}", "--num_fewshot", "5"]
    arguments += ["--model_args", f"pretrained={tiny}"]
    shown = CliRunner().invoke(app, ["show", "icl_random_labels_custom", *arguments]).output
    assert "About colours.\n\nQuestion: What colour is thing" in shown
    assert " label: " in shown


def test_an_answer_that_is_no_choice_is_left_out_with_a_warning(tiny, tmp_path, caplog):
    target = "{{ 7 if '101' in question else label }}"
    _, task = run_ours(Recorder(tiny), tiny, GOLD, write_task(tmp_path, doc_to_target=target), 2)
    assert len(task.eval_docs) == 11
    assert "1 of the 12 examples" in caplog.text


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"training_split": None}, "no pool"),
        ({"doc_to_text": "label", "doc_to_target": "topic"}, "each option is a whole input"),
        ({"doc_to_text": "Which is right?"}, "cannot be told from its inputs"),
        ({"fewshot_config": {"doc_to_target": ""}}, "cannot be told from its inputs"),
        ({"doc_to_target": "topic"}, "are no choice"),
        ({"output_type": "loglikelihood_rolling"}, "whole texts"),
        (WRITTEN | {"doc_to_target": "topic", "doc_to_choice": None}, "the same answer, 'colours'"),
        ({"unsafe_code": True}, "runs the code"),
        (WRITTEN | {"repeats": 4}, "samples"),
        (WRITTEN | {"generation_kwargs": {"temperature": 0.7}}, "samples"),
        ({"doc_to_text": "{{lacking}}"}, "fails in the harness.*lacking"),
        ({"dataset_kwargs": {"data_files": "lacking.jsonl"}}, "lacking.jsonl"),
    ],
)
def test_a_task_that_cannot_be_used_is_refused_with_the_reason(tiny, tmp_path, changes, reason):
    with pytest.raises(IclError, match=reason):
        run_ours(Recorder(tiny), tiny, GOLD, write_task(tmp_path, **changes))


@pytest.mark.parametrize(
    ("name", "settings", "reason"),
    [
        (GOLD + "_channel", {}, "channel has no meaning"),
        (GOLD + "_generate", {}, "scored by likelihood"),
        ("icl_task_vector_custom", {}, "has no meaning"),
        ("icl_manual_gold_labels_custom", {}, "own prompt"),
        (GOLD, {"icl_score": "sum"}, "icl_score=sum would change"),
        (GOLD, {"icl_calibration": "batch"}, "icl_calibration=batch would change"),
        (GOLD, {"icl_max_input_tokens": 50}, "icl_max_input_tokens=50 would change"),
        (GOLD, {"icl_max_input_tokens": 254}, "icl_max_input_tokens=254 would change"),
        (GOLD, {"icl_vary": "format", "icl_seeds": [1, 2]}, "icl_vary=format would change"),
        (GOLD, {"icl_label_column": "label"}, "has no effect"),
    ],
)
def test_what_would_change_the_task_is_refused(tiny, tmp_path, name, settings, reason):
    with pytest.raises(IclError, match=reason):
        run_ours(Recorder(tiny), tiny, name, write_task(tmp_path, CLASSES), 2, settings)


def test_a_group_that_is_no_one_dataset_is_refused(tiny, tmp_path):
    write_task(tmp_path, WRITTEN, "written")
    write_task(tmp_path, name="poolless", training_split=None)
    write_task(tmp_path)
    for other, reason in {"written": "Name each", "poolless": "its subtask poolless"}.items():
        data = write_yaml(tmp_path, "both", {"group": "both", "task": ["colours", other]})
        with pytest.raises(IclError, match=reason):
            run_ours(Recorder(tiny), tiny, GOLD, data)


@pytest.mark.parametrize(
    ("word", "offer"),
    [
        ("mmlu", "harness:mmlu\\?"),
        ("MMLU", "harness:mmlu\\?"),
        ("helaswag", "harness:hellaswag\\?"),
        ("harness:arc-easy", "harness:arc_easy\\?"),
        ("sst22", "mean sst2\\?"),
        ("harness:lambada_openai", "no pool"),
        ("colours.yaml", "it is harness:colours.yaml"),
        ("harness:lacking.yaml", "no file"),
    ],
)
def test_a_name_that_is_wrong_gets_the_right_one(study, tmp_path, word, offer):
    write_task(tmp_path)
    with pytest.raises(IclError, match=offer):
        study(word)


def test_a_bare_name_in_icl_data_gets_the_right_one(tiny):
    with pytest.raises(IclError, match="harness:mmlu\\?"):
        run_ours(Recorder(tiny), tiny, GOLD, "mmlu")


def test_a_task_of_include_path_goes_by_its_name(tiny, tmp_path):
    write_task(tmp_path)
    metadata = {"pretrained": tiny, "icl_data": "harness:colours"}
    manager = TaskManager(include_defaults=False, include_path=tmp_path, metadata=metadata)
    output = simple_evaluate(Recorder(tiny), tasks=[GOLD], task_manager=manager, limit=2)
    assert output["n-shot"][GOLD] == 16


def test_a_preset_leaves_out_what_has_no_meaning(study, tmp_path, caplog):
    results = study(write_task(tmp_path), presets="min2022_main", limit=2)
    assert [result.record.method for result in results] == ["direct"]
    assert "keeps its own prompts" in caplog.text


def test_a_limit_reaches_every_subtask_of_a_group_that_weighs_them_alike(study, tmp_path):
    data = write_group(tmp_path, LIKELIHOOD, sizes=(2, 40, 3), weight_by_size=False)
    study(data, limit=6)
    assert icl_tasks.load("runs").predictions.subtask.value_counts().tolist() == [4, 4, 4]
    study(data, limit=2, output_path="few")
    assert "Only 2 of its 3 subtasks" in read_report([tmp_path / "few"]).markdown


def test_unanswered_calls_count_against_the_whole_group(study, tiny, tmp_path, monkeypatch):
    data = write_group(tmp_path, WRITTEN, sizes=(4, 40, 20))
    lm = Recorder(tiny, write=lambda context: "<think>" if "part0" in context else "red")
    monkeypatch.setattr(ModelSpec, "load", lambda _: lm)
    monkeypatch.setattr("icl_tasks.study.growth._BATCH", 16)
    lm.tokenizer.save_pretrained(tmp_path / "chat")
    settings = {"tokenizer": str(tmp_path / "chat")}
    (result,) = study(data, settings=settings, apply_chat_template=True)
    assert result.unanswered == 4 / 64


def test_lm_eval_and_a_study_give_a_written_task_one_name(study, tiny, tmp_path):
    data = write_task(tmp_path, WRITTEN)
    metadata = {"pretrained": tiny, "icl_data": data}
    output = evaluate(Recorder(tiny), GOLD, metadata, limit=2, log_samples=False)
    (tmp_path / "results.json").write_text(json.dumps(output, default=str))
    assert [r.task for r in read_lm_eval(tmp_path / "results.json")] == [study(data)[0].task]


def test_a_task_whose_headline_is_no_share_takes_no_other_s_away(study, tmp_path):
    (tmp_path / "scoring.py").write_text("def score(doc, r): return {'acc': 2 * doc['label']}")
    odd = write_task(tmp_path, name="odd", metric_list=[{"metric": "acc"}], pool=9, test=9)
    path = tmp_path / "odd.yaml"
    path.write_text(path.read_text() + "process_results: !function scoring.score\n")
    study([write_task(tmp_path), odd], variants="gold_labels,random_labels")
    assert set(icl_tasks.load("runs").effects_by_dataset.dataset) == {"harness:colours"}
