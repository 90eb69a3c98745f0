"""The `icl_dual_*` tasks: their prompts, their settings, and what they ask of a back end."""

import logging

import datasets
import pytest
from lm_eval.models.huggingface import HFLM
from typer.testing import CliRunner

from helpers.support import evaluate, load_task, save, tiny_model, train_tokenizer, write_csv
from icl_tasks.cli.main import app
from icl_tasks.errors import IclError
from icl_tasks.experiments.dual.log import open_log
from icl_tasks.harness.catalogue import catalogue
from model_adapters.hf_icl import SharedPrefixLM

# Repository, split, seed, wording and label words, as Dai et al. have them.
PAPER = {
    "sst2": ("nyu-mll/glue", "validation", 2, "Sentence: {sentence} Label:", "Negative Positive"),
    "sst5": (
        "SetFit/sst5",
        "validation",
        5,
        "Sentence: {text} Label:",
        "terrible bad neutral good great",
    ),
    "mr": (
        "cornell-movie-review-data/rotten_tomatoes",
        "validation",
        5,
        "Review: {text} Sentiment:",
        "Negative Positive",
    ),
    "subj": ("SetFit/subj", "test", 4, "Input: {text} Type:", "objective subjective"),
    "agnews": (
        "fancyzhx/ag_news",
        "test",
        3,
        "Classify the news articles into the categories of World, Sports, Business, and "
        "Technology. Article: {text} Answer:",
        "World Sports Business Technology",
    ),
    "cb": (
        "aps/super_glue",
        "validation",
        3,
        "{premise} Question: {hypothesis}. True, False, or Neither? Answer:",
        "True False Neither",
    ),
}


def responses(results, task):
    return [answer[0] for s in results["samples"][task] for answer in s["filtered_resps"]]


@pytest.mark.parametrize("name", PAPER)
def test_demonstrations_and_queries_are_the_paper_s(name, data_dir):
    repository, split, seed, wording, words = PAPER[name]
    config = name if name in ("sst2", "cb") else None
    rows = datasets.load_dataset(f"{data_dir}/{repository}", config)

    def worded(split, seed, count):
        shuffled = rows[split].shuffle(seed=seed, keep_in_memory=True)
        chosen = shuffled.select(range(min(count, len(shuffled))))
        return [(wording.format(**row), words.split()[row["label"]]) for row in chosen]

    task = load_task(f"icl_dual_icl_{name}", tokenizer="gpt2", icl_data_dir=data_dir)
    queries = task.setup.experiment.queries
    assert [(query.input, query.answer) for query in queries] == worded(split, 1, 2000)

    (trial,) = task.setup.trials(queries[0])
    shown = [f"{text} {label}\n" for text, label in worded("train", seed, 32)]
    kept = int(trial.prompt.k_used)
    context = "<|endoftext|>" + "".join(shown[:kept]) + queries[0].input
    assert trial.prompt.requests[0].context == context
    tokens = task.setup.model.tokenizer.encode
    longest = max(task.setup.trials(query)[0].prompt.length for query in queries)
    assert longest <= 1024
    assert kept == 32 or longest + len(tokens(shown[kept], special=False)) > 1024


def test_each_dataset_has_three_tasks():
    tasks = [task for name, task in catalogue().items() if name.startswith("icl_dual_")]
    assert {task.dataset for task in tasks} == {*PAPER, "sample", "custom"}
    assert len(tasks) == 24


@pytest.mark.parametrize("template", [None, "<|end|> $A"])
def test_stock_hf_gives_the_same_zsl_and_icl_scores(template, tmp_path):
    folder = save(tmp_path, tiny_model(), train_tokenizer(template=template))
    tasks = ["icl_dual_zsl_sample", "icl_dual_icl_sample"]
    stock, ours = (
        evaluate(kind(folder, device="cpu"), tasks, {"pretrained": folder}, limit=2, num_fewshot=3)
        for kind in (HFLM, SharedPrefixLM)
    )
    for task in tasks:
        assert responses(ours, task) == pytest.approx(responses(stock, task), abs=1e-3)


def test_a_query_has_the_same_tokens_in_each_setting_even_if_the_text_would_not(tmp_path, caplog):
    folder = save(tmp_path, tiny_model(), train_tokenizer(merges_newline=True))
    rows = [("text", "label"), *((f"text {n}", ("good.", "bad.")[n % 2]) for n in range(50))]
    settings = {"pretrained": folder, "icl_data": write_csv(tmp_path / "own.csv", rows)}
    with caplog.at_level(logging.WARNING):
        tasks = [load_task(f"icl_dual_{s}_custom", **settings) for s in ("zsl", "ft", "icl")]
        firsts = (task.construct_requests(task.test_docs()[0])[0].request for task in tasks)
    zsl, ft, icl = (
        ([*r.prefix.tokens, *r.tail[: -r.continuation_tokens]], r.tail[-r.continuation_tokens :])
        for r in firsts
    )
    assert zsl == ft
    assert icl[0][-len(zsl[0]) + 1 :] == zsl[0][1:]
    assert icl[0][0] == zsl[0][0] == 0
    assert "icl_dual_icl_own tokenises each example alone" in caplog.text


def test_xglm_separates_demonstrations_with_its_end_of_sentence(tmp_path, tokenizer):
    folder = save(tmp_path, tiny_model("xglm", eos_token_id=7), tokenizer)
    (drawn,) = load_task(
        "icl_dual_icl_sample", pretrained=folder
    ).setup.experiment.demonstrations.values()
    tokens = drawn.in_context.tokens
    between = [token for place, token in enumerate(tokens) if place not in drawn.positions]
    assert between == [0] + [7] * len(drawn.demos)


def test_ft_trains_on_exactly_the_demonstrations_that_fit_in_icl(tiny):
    settings = {"pretrained": tiny, "icl_max_length": 300, "icl_dual_labels": "random"}
    icl, ft = (
        load_task(f"icl_dual_{s}_sample", **settings).setup.experiment.demonstrations
        for s in ("icl", "ft")
    )
    gold = (
        load_task("icl_dual_icl_sample", pretrained=tiny).setup.experiment.demonstrations[1].demos
    )
    assert icl == ft
    assert 3 < len(icl[1].demos) < len(gold)
    pairs = [(ours.example, own.example) for ours, own in zip(icl[1].demos, gold, strict=False)]
    assert all(ours.input == own.input for ours, own in pairs)
    assert any(ours.answer != own.answer for ours, own in pairs)


def test_held_out_rows_are_neither_demonstrations_nor_queries(tiny):
    setup = load_task("icl_dual_ft_sample", pretrained=tiny).setup
    held_out = set(setup.experiment.held_out(1))
    assert len(held_out) == len(setup.experiment.dataset.pool) - 32
    assert not held_out & {
        *(d.example for d in setup.experiment.demonstrations[1].demos),
        *setup.experiment.queries,
    }


def test_a_back_end_that_cannot_finetune_is_refused_before_any_scoring(run):
    def never(*_):
        raise AssertionError

    with pytest.raises(IclError, match=r"StandIn cannot do\. Use --model hf-icl"):
        run("icl_dual_sample", rule=never)


def test_a_cache_never_hands_zsl_scores_to_ft(tiny, tmp_path):
    def scores(**cache):
        lm, settings = SharedPrefixLM(tiny, device="cpu"), {"pretrained": tiny}
        results = evaluate(lm, "icl_dual_sample", settings, limit=2, num_fewshot=2, **cache)
        return [responses(results, f"icl_dual_{setting}_sample") for setting in ("zsl", "ft")]

    expected = scores()
    assert expected[0] != pytest.approx(expected[1], abs=1e-3)
    for _ in range(2):
        for found, own in zip(scores(use_cache=str(tmp_path / "cache")), expected, strict=True):
            assert found == pytest.approx(own, abs=1e-4)


def test_a_cache_is_refused_beside_a_log(tiny, tmp_path):
    lm = SharedPrefixLM(tiny, device="cpu", activations=tmp_path / "acts")
    with pytest.raises(IclError, match="would have holes"):
        evaluate(lm, "icl_dual_sample", {"pretrained": tiny}, use_cache=str(tmp_path / "cache"))


def test_chosen_and_repeated_examples_are_each_logged_in_their_own_place(tiny, tmp_path):
    rows = [("text", "label"), *((f"text {n % 2}", ("good", "bad")[n // 3]) for n in range(6))]
    data = write_csv(tmp_path / "own.csv", rows)
    pool = write_csv(tmp_path / "pool.csv", [rows[0], ("fine", "good"), ("poor", "bad")])
    chosen = {f"icl_dual_{setting}_custom": [5, 0, 3, 2] for setting in ("zsl", "icl", "ft")}
    lm = SharedPrefixLM(tiny, device="cpu", activations=tmp_path / "acts")
    settings = {"pretrained": tiny, "icl_data": pool, "icl_eval_data": data}
    results = evaluate(lm, "icl_dual_custom", settings, samples=chosen, num_fewshot=2)
    for task, samples in results["samples"].items():
        log = open_log(tmp_path / "acts/pool" / task.split("_")[2])
        assert log.manifest.examples == [0, 2, 3, 5]
        for sample in samples:
            found, doc = log.read(log.manifest.seeds[0], sample["doc_id"]), sample["doc"]
            assert found.right == sample["acc"]
            assert list(found.correct) == [option == doc["answer"] for option in doc["options"]]


def test_another_tokenizer_than_the_model_s_is_refused(tiny):
    with pytest.raises(IclError, match="found other tokens"):
        evaluate(
            SharedPrefixLM(tiny, device="cpu"),
            "icl_dual_zsl_sample",
            {"tokenizer": "gpt2"},
            limit=1,
        )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"icl_ft_lr": -1}, "icl_ft_lr must be a rate"),
        ({"icl_ft_lr": True}, "icl_ft_lr must be a rate"),
        ({"icl_ft_lr": float("nan")}, "icl_ft_lr must be a rate"),
        ({"icl_ft_lr": []}, "icl_ft_lr must be a rate"),
        ({"icl_ft_method": "adam"}, "plain or layer_causal"),
        ({"icl_calibration": "batch"}, "cannot use icl_calibration"),
        ({"icl_separator": "space"}, "cannot use icl_separator"),
        ({"icl_max_length": 300, "icl_overflow": "error"}, "of k = 32 demonstrations"),
        ({"icl_max_length": 10}, "The longest query"),
        ({"icl_max_length": 2000}, "beyond the model's window"),
    ],
)
def test_bad_settings_are_refused(settings, message, tiny):
    with pytest.raises(IclError, match=message):
        load_task("icl_dual_ft_sample", pretrained=tiny, **settings).test_docs()


def test_the_results_record_what_decides_each_setting(tiny):
    settings = {"pretrained": tiny, "icl_ft_lr": "1e-3", "icl_seeds": 9}
    names = ("icl_dual_ft_sample", "icl_dual_icl_sample", "icl_gold_labels_sample")
    ft, icl, other = (load_task(name, **settings).dump_config()["metadata"] for name in names)
    assert (ft["icl_ft_lr"], ft["icl_seeds"], icl["icl_seeds"]) == ([0.001], [9], [9])
    assert "icl_ft_lr" not in icl | other


def test_show_lists_what_ft_trains_on(tiny):
    arguments = ["show", "icl_dual_ft_sample", "--model_args", f"pretrained={tiny}"]
    output = CliRunner().invoke(app, [*arguments, "--num_fewshot", "3"]).output
    assert output.partition("one step each")[2].count("Review: ") == 3
