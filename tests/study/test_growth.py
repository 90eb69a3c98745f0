"""More seeds or examples compute only what is new, and give the result of one large run."""

import json
import shutil
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lm_eval.loggers import EvaluationTracker
from typer.testing import CliRunner

import icl_tasks
from helpers.chat_server import choice, serve
from helpers.support import StandIn, evaluate
from icl_tasks.cli.main import app
from icl_tasks.errors import IclError
from icl_tasks.results.reading import read_results
from icl_tasks.study import running
from icl_tasks.study.model import ModelSpec
from icl_tasks.study.run import run_study
from model_adapters.hf_icl import SharedPrefixLM

FIVE, OTHERS = [1, 2, 3, 4, 5], [6, 7, 8, 9, 10]
GOLD = {"variants": "gold_labels"}


@pytest.fixture
def study(tiny, tmp_path, monkeypatch):
    """Runs a study on a model whose scores depend on nothing but the text of a request.

    Returns the requests that the model got, each with its number of tokens.
    """
    monkeypatch.chdir(tmp_path)

    def study(seeds, limit=4, folder="runs", settings=None, **flags):
        lm = StandIn(tiny)
        flags = {"datasets": "sample", "num_fewshot": 2, "model_args": {"pretrained": tiny}} | flags
        with monkeypatch.context() as patch:
            if study.stands_in:
                patch.setattr(ModelSpec, "load", lambda _: lm)
            metadata = {"icl_seeds": seeds, **(settings or {})}
            run_study(output_path=folder, limit=limit, metadata=metadata, **flags)
        return [(pair, len(before) + len(scored)) for pair, before, scored in lm.seen]

    study.stands_in = True
    return study


def assert_equal(folder, other, tolerance=1e-12):
    grown, at_once = (read_results([name], option_scores=True) for name in (folder, other))
    assert len(grown) == len(at_once)
    for one, two in zip(*(sorted(side, key=lambda r: r.task) for side in (grown, at_once))):  # noqa: B905
        assert (one.model, one.task, one.example_count) == (two.model, two.task, two.example_count)
        assert (one.record.icl_seeds, one.record.formats) == (
            two.record.icl_seeds,
            two.record.formats,
        )
        assert one.scores == pytest.approx(two.scores, abs=tolerance)
        first, second = dict(vars(one.predictions)), dict(vars(two.predictions))
        for tables in (first, second):
            tables |= {name: array.values for name, array in tables.pop("arrays").items()}
        for name in ("option_scores", "log_loss", "entropy", "probabilities"):
            if second.get(name) is not None:
                np.testing.assert_allclose(first.pop(name), second.pop(name), atol=tolerance)
        np.testing.assert_equal(first, second)


def command(words):
    return CliRunner().invoke(app, words.split(), catch_exceptions=False)


def files(folder="runs"):
    return {path: path.read_bytes() for path in Path(folder).glob("*/*.json")}


@pytest.mark.parametrize(
    "commands",
    [
        [(FIVE, 8), (OTHERS, 8)],
        [(FIVE, 8), (FIVE + OTHERS, 8)],
        [(FIVE + OTHERS, 4), (FIVE + OTHERS, 8)],
        [(FIVE, 8), (OTHERS, 4)],
        [(FIVE, 4), (OTHERS, 8)],
    ],
    ids=["five others", "all ten", "a higher limit", "others on fewer", "others on more"],
)
def test_two_commands_ask_what_one_does_and_give_its_results(study, commands):
    first, second = (study(*size) for size in commands)
    assert sorted(first + second) == sorted(study(FIVE + OTHERS, 8, "at_once"))
    assert_equal("runs", "at_once")
    for frame in ("scores", "effects", "predictions"):
        pd.testing.assert_frame_equal(
            *(getattr(icl_tasks.load(f), frame) for f in ("runs", "at_once"))
        )
    for pair in ("runs --baseline at_once", "at_once --baseline runs"):
        assert "\n4 ok.\n" in command(f"check {pair}").stdout


def test_the_second_five_seeds_take_half_the_tokens_as_a_dry_run_says(study, capsys):
    study(FIVE, 8, **GOLD)
    capsys.readouterr()
    assert study(FIVE + OTHERS, 8, dry_run=True, **GOLD) == []
    said = capsys.readouterr().out
    assert (
        "grows to 10 seeds by 8 examples. To compute: examples 1 to 8 of seeds 6,7,8,9,10." in said
    )
    second, whole = (
        sum(tokens for _, tokens in study(FIVE + OTHERS, 8, folder, **GOLD))
        for folder in ("runs", "at_once")
    )
    assert second == pytest.approx(whole / 2, rel=0.1)
    (total,) = (line for line in said.splitlines() if line.startswith("To run"))
    assert int(total.split()[2].replace(",", "")) == second


def test_the_plan_says_what_is_filled_in(study, capsys):
    study([1, 2], 4, **GOLD)
    study([3], 6, **GOLD)
    said = capsys.readouterr().out
    assert "examples 5 to 6 of seeds 1,2 (filled in," in said
    assert "examples 1 to 6 of seeds 3." in said


def test_asking_for_less_computes_nothing_and_pairs_with_a_smaller_baseline(study):
    study(FIVE, 8)
    before = files()
    assert study(FIVE[::-1], 8) == []
    assert files() == before
    assert study([4, 2], 3) == []
    assert before.items() < files().items()
    study([2, 4], 3, "small")
    for whole, small in zip(read_results(["runs"]), read_results(["small"]), strict=True):
        assert (whole.example_count, whole.parts[0].scores) == (8, pytest.approx(small.scores))
    assert "\n4 ok.\n" in command("check runs --baseline small").stdout
    assert "on a part of the baseline" in command("check small --baseline runs").stdout


def test_run_returns_the_grown_result_under_the_name_that_it_had(study, tiny):
    study([1], name="mine")
    flags = {"limit": 4, "num_fewshot": 2, "model_args": {"pretrained": tiny}, "datasets": "sample"}
    results = icl_tasks.run(output_path="runs", metadata={"icl_seeds": 2}, **flags)
    assert list(results.scores.model) == ["mine"] * 3
    assert set(results.only(variant="gold_labels").predictions.seed) == {1, 2}


@pytest.mark.parametrize(
    ("settings", "flags"),
    [
        ({"icl_vary": "order"}, {"variants": "no_demos,gold_labels"}),
        ({"icl_vary": "format"}, {"variants": "no_demos,abstract_labels"}),
        ({"icl_calibration": "batch"}, {}),
        ({"icl_select": "bm25"}, {"variants": "random_labels"}),
        ({"icl_max_length": 60, "icl_max_input_tokens": 9}, {"num_fewshot": 6}),
        ({"icl_instruction": "One of {options}."}, {"variants": "abstract_labels"}),
        ({}, {"methods": "curve", "variants": "gold_labels,abstract_labels"}),
        ({}, {"methods": "channel"}),
    ],
    ids=str,
)
def test_each_kind_of_task_grows_exactly(study, settings, flags):
    flags = GOLD | flags | {"settings": settings}
    asked = study([1, 2], 3, **flags) + study([1, 3], 6, **flags)
    assert sorted(asked) == sorted(study([1, 2, 3], 6, "at_once", **flags))
    assert_equal("runs", "at_once")


def test_one_more_example_under_batch_calibration(study):
    flags = GOLD | {"settings": {"icl_calibration": "batch"}}
    study([1, 2], 4, **flags), study([1, 2], 5, **flags), study([1, 2], 5, "at_once", **flags)
    assert_equal("runs", "at_once")


def test_another_first_seed_draws_other_demonstrations_to_reorder(study):
    flags = GOLD | {"settings": {"icl_vary": "order"}}
    study([1, 2], **flags), study([2, 1], **flags), study([3, 4], **flags)
    assert [r.record.icl_seeds for r in read_results(["runs"])] == [(1, 2), (2, 1), (3, 4)]


@pytest.mark.parametrize(
    "flags",
    [
        {"methods": "task_vector,generate", **GOLD},
        {"variants": "dual_zsl,dual_icl,dual_ft"},
        {"presets": "dai2023"},
    ],
    ids=["patched and written", "dual", "dual with logs"],
)
def test_tasks_of_a_real_model_grow(study, flags):
    study.stands_in = False
    study([1], 2, **flags), study([2], 3, **flags), study([1, 2], 3, "at_once", **flags)
    assert_equal("runs", "at_once", 1e-4)


def test_a_searched_rate_is_searched_again_for_other_seeds(study, capsys):
    study.stands_in = False
    flags = {"variants": "dual_ft", "settings": {"icl_ft_lr": [1e-4, 0.1]}}
    study([1], 2, **flags), study([1, 2], 2, **flags), study([1, 2], 2, "at_once", **flags)
    assert "examples 1 to 2 of seeds 1,2." in capsys.readouterr().out
    largest = [max(read_results([f]), key=lambda r: r.finished) for f in ("runs", "at_once")]
    assert largest[0].scores == pytest.approx(largest[1].scores, abs=1e-4)
    study([3], 2, **flags)
    assert "grows" not in capsys.readouterr().out


def test_a_seed_that_now_chooses_another_block_is_computed_whole(study, monkeypatch, caplog):
    study.stands_in, flags = False, {"methods": "task_vector", **GOLD}
    study([1], 2, **flags)
    by_block = SharedPrefixLM.loglikelihood_by_block
    monkeypatch.setattr(
        SharedPrefixLM, "loglikelihood_by_block", lambda *a: [r[::-1] for r in by_block(*a)]
    )
    study([1], 4, **flags), study([1], 4, "at_once", **flags)
    assert "is computed whole, since its trials differ in their block" in caplog.text
    assert_equal("runs", "at_once", 1e-4)


@pytest.fixture
def server(monkeypatch, tiny, tokenizer):
    yield from serve(monkeypatch, tiny, tokenizer)


def test_unanswered_trials_stay_unanswered(study, server):
    def respond(asked, answer):
        is_refused = zlib.crc32(json.dumps(asked["messages"]).encode()) % 50 == 0
        return choice("", "content_filter") if is_refused else choice(answer)

    study.stands_in, server.respond = False, respond
    flags = {"methods": "generate", "model": "local-chat-completions", **GOLD}
    flags["model_args"] = {"model": "m", "base_url": f"{server.url}/chat/completions"}
    study(FIVE, 20, **flags), study(OTHERS, 20, **flags)
    study(FIVE + OTHERS, 20, "at_once", **flags)
    assert read_results(["runs"])[0].unanswered
    assert_equal("runs", "at_once")


def test_a_run_that_dies_between_its_two_files_loses_no_work(study, monkeypatch):
    study(FIVE, **GOLD)
    write, written = running.write_file, []
    with monkeypatch.context() as patch:
        patch.setattr(
            running, "write_file", lambda *a: 1 / 0 if written else written.append(write(*a))
        )
        with pytest.raises(IclError, match="ZeroDivisionError"):
            study(OTHERS, **GOLD)
    assert study(OTHERS, **GOLD) == []
    study(FIVE + OTHERS, 4, "at_once", **GOLD)
    assert_equal("runs", "at_once")


def test_the_folders_of_two_people_are_read_as_one_run_and_grow_as_one(study):
    study(FIVE, 4, "team/ada"), study(OTHERS, 4, "team/bob"), study(FIVE + OTHERS, 4, "at_once")
    for frame in ("effects", "predictions"):
        joined, at_once = (getattr(icl_tasks.load(f), frame) for f in ("team", "at_once"))
        pd.testing.assert_frame_equal(
            *(f.drop(columns=["seed", "settings"], errors="ignore") for f in (joined, at_once))
        )
    shutil.copytree("team/ada", "team/bob", dirs_exist_ok=True)
    assert study(FIVE + OTHERS, 4, "team/bob") == []


def test_folders_that_form_no_rectangle_stay_two_results(study):
    study([1], 3, "team/ada", **GOLD), study([1], 5, "team/ada", **GOLD)
    study([2], 3, "team/bob", **GOLD)
    sizes = {(r.record.icl_seeds, r.example_count) for r in read_results(["team"])}
    assert sizes == {((1,), 5), ((1, 2), 3)}
    assert len(icl_tasks.load("team").predictions) == 5 + 2 * 3


def test_seeds_in_another_order_are_paired_by_seed(study):
    study([1, 2, 3], **GOLD), study([3, 1, 2], variants="random_labels")
    study([1, 2, 3], 4, "at_once", variants="gold_labels,random_labels")
    assert_equal("runs", "at_once")
    pd.testing.assert_frame_equal(*(icl_tasks.load(f).predictions for f in ("runs", "at_once")))


def test_separate_runs_of_lm_eval_are_read_as_one(study, tiny, monkeypatch):
    monkeypatch.setattr("lm_eval.evaluator.add_env_info", lambda _: None)
    task, arguments = "icl_gold_labels_sample", {"pretrained": tiny}
    for folder, seeds in (("runs/a", [1, 2]), ("runs/b", [3]), ("at_once", [1, 2, 3])):
        tracker = EvaluationTracker(folder)
        flags = {"model_args": arguments, "device": "cpu", "limit": 4, "num_fewshot": 2}
        output = evaluate(
            "hf-icl", task, arguments | {"icl_seeds": seeds}, evaluation_tracker=tracker, **flags
        )
        samples = output.pop("samples")
        tracker.save_results_aggregated(output, samples)
        tracker.save_results_samples(task, samples[task])
    assert_equal("runs", "at_once", 1e-4)


def test_a_result_of_other_prompts_is_neither_grown_nor_joined(study):
    study(FIVE, **GOLD)
    (path,) = files()
    path.rename(path.with_name(f"{path.name.rpartition('-')[0]}-{'0' * 16}.icl.json"))
    assert study(OTHERS, **GOLD) == study(OTHERS, 4, "alone", **GOLD)
    assert [list(r.record.icl_seeds) for r in read_results(["runs"])] == [FIVE, OTHERS]


def test_a_result_of_other_prompts_stays_replaced_when_its_replacement_grows(study):
    study(FIVE, **GOLD)
    (path,) = files()
    path.rename(path.with_name(f"{path.name.rpartition('-')[0]}-{'0' * 16}.icl.json"))
    study(FIVE, **GOLD), study(OTHERS, **GOLD), study(FIVE + OTHERS, 4, "at_once", **GOLD)
    assert_equal("runs", "at_once")


def test_a_file_that_cannot_be_written_is_no_reason_to_compute_all_again(study, monkeypatch):
    def refuse(*_):
        attempts.append(True)
        raise IclError("Cannot write it")

    attempts = []
    study(FIVE, **GOLD)
    monkeypatch.setattr(running, "write_file", refuse)
    with pytest.raises(IclError, match="Cannot write it"):
        study(OTHERS, **GOLD)
    assert len(attempts) == 1


@pytest.mark.parametrize("options", ["a|b|c", "a|b|a"], ids=["distinct", "the answer twice"])
def test_log_losses_are_stored_only_where_the_option_scores_do_not_give_them(study, tiny, options):
    rows = [{"text": f"q {n}", "options": options.split("|"), "label": "a"} for n in range(40)]
    rows[::2] = [row | {"options": ["d", "e"], "label": "e"} for row in rows[::2]]
    Path("own.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    study([1], 4, datasets="own.jsonl", **GOLD), study([2], 8, datasets="own.jsonl", **GOLD)
    (result,) = read_results(["runs"])
    stored = json.loads(result.source.read_text())["predictions"]["arrays"]["log_loss"]
    assert (stored is None) == (options == "a|b|c")
    settings = {"pretrained": tiny, "icl_data": "own.jsonl", "icl_seeds": [1, 2]}
    output = evaluate(StandIn(tiny), result.task, settings, limit=8, num_fewshot=2)
    for name in ("log_loss", "log_loss_stderr"):
        exact = output["results"][result.task][f"{name},none"]
        assert result.scores[name] == pytest.approx(exact, abs=1e-6)


def test_one_seed_and_then_another_are_one_model_in_the_effects(study):
    study([1]), study([2]), study([1, 2], 4, "at_once")
    pd.testing.assert_frame_equal(*(icl_tasks.load(f).effects for f in ("runs", "at_once")))


def test_a_result_that_grew_alone_is_still_paired_with_no_demonstrations(study):
    study([1, 2], 4, variants="no_demos,gold_labels")
    before = icl_tasks.load("runs").effects
    study([1, 2], 6, **GOLD)
    assert icl_tasks.load("runs").effects.estimate.tolist() == before.estimate.tolist()
