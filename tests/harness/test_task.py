"""A task as users meet it: settings, metrics, the record in the results, and bad input."""

import json

import datasets
import numpy as np
import pytest
from lm_eval import simple_evaluate
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager
from lm_eval.tasks._index import TaskIndex
from lm_eval.utils import make_table
from scipy.special import softmax
from sklearn.metrics import f1_score, log_loss
from transformers import ByT5Tokenizer, T5Config, T5ForConditionalGeneration

from helpers.support import StandIn, evaluate, load_task, save, tiny_model, train_tokenizer
from icl_tasks.errors import IclError
from icl_tasks.harness import tokenizer as tokenizer_module
from icl_tasks.harness.tokenizer import view_model
from model_adapters.hf_icl import SharedPrefixLM

TASK = "icl_gold_labels_sample"


def recorded(results, name=TASK):
    return results["configs"][name]["metadata"]


def test_the_variants_of_a_dataset_all_run_and_differ(run):
    results, _ = run("icl_all_sample", limit=2)
    prompts = {json.dumps(samples[0]["arguments"]) for samples in results["samples"].values()}
    assert len(results["results"]) == 32
    assert len(prompts) == 30  # with two classes, permuted labels are all wrong, as in correct0
    for name, row in results["results"].items():
        assert row["k_used,none"] == (0 if "no_demos" in name else 16)


@pytest.mark.parametrize("score", ["mean", "sum"])
@pytest.mark.parametrize("name", ["icl_permuted_labels_sample", "icl_gold_labels_sample_channel"])
def test_metrics_follow_from_the_back_ends_answers(run, name, score):
    results, lm = run(name, {"icl_score": score}, limit=30)
    scores = [lm.rule(p, c) / (len(c) if score == "mean" else 1) for p, _, c in lm.seen]
    chances = softmax(np.array(scores).reshape(30, 5, 2), axis=2).transpose(1, 0, 2)
    predictions = chances.argmax(axis=2)
    truth = np.array([s["target"] == "positive" for s in results["samples"][name]])
    truth = ~truth if "permuted" in name else truth
    by_seed = {
        "acc": (predictions == truth).mean(axis=1),
        "macro_f1": [f1_score(truth, row, average="macro") for row in predictions],
        "log_loss": [log_loss(truth, row) for row in chances],
    }
    found = results["results"][name]
    for metric, values in by_seed.items():
        assert found[f"{metric},none"] == pytest.approx(np.mean(values))
        assert found[f"{metric}_sd,none"] == pytest.approx(np.std(values, ddof=1))
        assert found[f"{metric}_stderr,none"] >= found[f"{metric}_sd,none"] / 5**0.5 - 1e-9
        assert f"{found[f'{metric}_stderr,none']:.4f}" in make_table(results)


@pytest.mark.parametrize(("score", "expected"), [("mean", "negative"), ("sum", "positive")])
def test_mean_and_sum_differ_where_options_differ_in_length(tmp_path, score, expected):
    tokenizer = train_tokenizer()
    tokenizer.add_tokens(["\npositive"])  # now the shorter option
    folder = save(tmp_path, tiny_model(), tokenizer)
    lm = StandIn(folder, rule=lambda _, scored: -10 - len(scored) / 100)
    results = evaluate(lm, TASK, {"pretrained": folder, "icl_score": score}, limit=1)
    assert {guess for _, guess in results["samples"][TASK][0]["macro_f1"]} == {expected}


def test_the_first_option_wins_a_tie(run):
    results, _ = run(rule=lambda _, scored: -2.0 * len(scored))
    assert {p for s in results["samples"][TASK] for _, p in s["macro_f1"]} == {"negative"}


def test_undefined_statistics_are_absent(run):
    one_seed = run(metadata={"icl_seeds": 13})[0]["results"][TASK]
    assert not [key for key in one_seed if "_sd" in key]
    one_example, _ = run(limit=1)
    assert one_example["results"][TASK]["acc_stderr,none"] == "N/A"
    assert "N/A" in make_table(one_example)


def test_no_demos_is_scored_once_whatever_k(run):
    results, lm = run("icl_no_demos_sample", num_fewshot=8)
    assert len(lm.pairs) == 3 * 2
    assert results["n-shot"]["icl_no_demos_sample"] == 0


@pytest.mark.parametrize(
    ("metadata", "harness_seed", "expected"),
    [
        ({}, 1234, [100, 13, 21, 42, 87]),
        ({}, None, [100, 13, 21, 42, 87]),
        ({}, 0, [0]),
        ({"icl_seeds": 0}, 7, [0]),
        ({"icl_seeds": [13, 1234]}, 7, [13, 1234]),
    ],
)
def test_seeds(run, metadata, harness_seed, expected):
    results, lm = run(metadata=metadata, fewshot_random_seed=harness_seed)
    assert recorded(results)["icl_seeds"] == expected
    assert len(lm.pairs) == 3 * 2 * len(expected)


@pytest.mark.parametrize("k", [0, 1, 64])
def test_num_fewshot(run, k):
    results, lm = run(metadata={"max_length": 4096}, num_fewshot=k)
    assert {context.count("\n\n\n") for context, _ in lm.pairs} == {k}
    assert results["results"][TASK]["k_used,none"] == results["n-shot"][TASK] == k


def test_a_task_object_can_be_run_again_with_another_k(run, tiny):
    task = load_task(TASK, pretrained=tiny)
    used = [run([task], num_fewshot=k)[0]["results"][TASK]["k_used,none"] for k in (2, 4)]
    assert used == [2, 4]


def test_the_results_record_every_setting_and_no_secret(run, tiny):
    name = "icl_ood_inputs_sample"
    record = recorded(run(name, {"icl_score": "sum", "api_key": "hunter2"})[0], name)
    assert record.items() >= {
        "icl_separator": "newline",
        "icl_score": "sum",
        "icl_overflow": "drop",
        "icl_max_length": 1024,
        "icl_max_input_tokens": 254,
        "tokenizer": tiny,
    }.items()  # fmt: skip
    assert {"pool_sha256", "evaluation_sha256", "corpus_sha256"} <= record.keys()
    assert "Model-written and model-labelled" in record["dataset_description"]
    assert "hunter2" not in json.dumps(record)


def test_the_share_of_cut_inputs(run):
    def share(cap):
        return run(metadata={"icl_max_input_tokens": cap})[0]["results"][TASK]["inputs_cut,none"]

    assert share("none") == share(254) == 0 < share(18) < share(1) == 1


def test_a_group_can_set_k_and_settings_but_nothing_that_would_be_ignored(run):
    member = {"task": TASK, "num_fewshot": 2, "metadata": {"icl_seeds": 5}}
    results, _ = run([{"group": "mine", "task": [member]}])
    assert (results["n-shot"][TASK], recorded(results)["icl_seeds"]) == (2, [5])
    with pytest.raises(IclError, match="would ignore description"):
        run([{"group": "mine", "task": [{"task": TASK, "description": "Classify."}]}])


def test_a_group_needs_settings_on_members_and_a_name_for_each_repeat(tiny, tmp_path):
    (tmp_path / "k4.yaml").write_text(
        "class: !function icl_tasks.harness.task.IclTask\n"
        f"task: sample_k4\nbase_task: {TASK}\nnum_fewshot: 4\n"
    )
    (tmp_path / "sweep.yaml").write_text(
        "group: sweep\nmetadata: {icl_score: sum}\ntask:\n"
        f"- {{task: {TASK}, num_fewshot: 1}}\n- {{task: {TASK}, num_fewshot: 1, task_alias: b}}\n"
        "- {task: sample_k4, metadata: {icl_score: sum}}\n"
    )
    manager = TaskManager(
        include_defaults=False, include_path=str(tmp_path), metadata={"pretrained": tiny}
    )
    results = simple_evaluate(StandIn(tiny), tasks=["sweep"], task_manager=manager, limit=1)
    found = {
        n: (c["num_fewshot"], c["metadata"]["icl_score"]) for n, c in results["configs"].items()
    }
    assert found == {TASK: (1, "mean"), "sample_k4": (4, "sum")}


def test_predict_only_logs_the_answers(run):
    results, _ = run(predict_only=True)
    assert len(results["samples"][TASK][0]["filtered_resps"]) == 10


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"icl_seed": 1}, "no setting 'icl_seed'. Did you mean icl_seeds?"),
        ({"ICL-Separator": "space"}, "Did you mean icl_separator?"),
        ({"icl_seeds": "13"}, "icl_seeds must be an integer .* not '13'"),
        ({"icl_seeds": True}, "not True"),
        ({"icl_seeds": -1}, "not -1"),
        ({"icl_seeds": []}, r"not \[\]"),
        ({"icl_seeds": [13, 13]}, r"distinct .* not \[13, 13\]"),
        ({"icl_separator": "tab"}, "must be newline or space, not 'tab'"),
        ({"icl_calibration": "yes"}, "none, contextual, pool or batch, not 'yes'"),
        ({"icl_score": "max"}, "must be mean or sum, not 'max'"),
        ({"icl_overflow": None}, "must be drop, tokens or error, not None"),
        ({"icl_max_length": 1.5}, "icl_max_length must be a positive whole number"),
        ({"icl_max_input_tokens": 0}, "or none, not 0"),
        ({"icl_data_dir": ""}, "must be the path of a folder, not ''"),
    ],
)
def test_a_bad_setting_fails_as_the_task_loads(metadata, message):
    with pytest.raises(IclError, match=message):
        load_task(TASK, **metadata)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"num_fewshot": 65}, "k = 65 .* has 64. Set --num_fewshot"),
        ({"num_fewshot": -1}, "k = -1"),
        ({"limit": 0}, "--limit selects no example"),
        ({"limit": -1}, "--limit selects no example"),
        ({"samples": {TASK: []}}, "--samples is empty"),
        ({"fewshot_random_seed": -4}, "--seed must be .* not -4"),
        ({"metadata": {"icl_max_length": 5}}, "no demonstrations, and the window has 5. Raise"),
        (
            {"metadata": {"icl_max_length": 99, "icl_overflow": "error"}},
            "of 99 tokens. Lower --num",
        ),
        ({"metadata": {"pretrained": None}}, "no tokenizer was found.* --metadata tokenizer="),
        ({"metadata": {"tokenizer": "/no/such/folder"}}, "'/no/such/folder'.* tokenizer="),
    ],
)
def test_bad_input_fails_before_scoring(run, arguments, message):
    with pytest.raises(IclError, match=message):
        run(rule=lambda *_: pytest.fail("scoring started"), **arguments)


def test_a_model_folder_without_a_tokenizer(tmp_path):
    tiny_model().save_pretrained(tmp_path)
    with pytest.raises(IclError, match=r"No tokenizer .* --metadata tokenizer="):
        view_model({"pretrained": str(tmp_path)})


def test_a_tokenizer_that_appends_eos_is_refused_and_the_offered_fix_works(tmp_path):
    folder = save(tmp_path, tiny_model(), train_tokenizer(template="$A <|end|>"))
    with pytest.raises(IclError, match="add_bos_token=False"):
        view_model({"pretrained": folder})
    arguments = {"pretrained": folder, "add_bos_token": False}
    results = evaluate("hf-icl", TASK, arguments, model_args=arguments, device="cpu", limit=1)
    assert results["results"][TASK]["k_used,none"] == 16


def test_where_the_window_comes_from(tmp_path, tiny):
    tokenizer = train_tokenizer()
    tokenizer.model_max_length = 77
    tokenizer.save_pretrained(bare := str(tmp_path / "bare"))
    small = save(tmp_path / "small", tiny_model(window=300), tokenizer)
    assert view_model({"pretrained": small, "tokenizer": tiny, "max_length": 50}).window == 50
    assert view_model({"pretrained": small, "tokenizer": tiny}).window == 300
    assert view_model({"model": "served-name", "tokenizer": small}).window == 300
    assert view_model({"model": small}).window == 300
    assert view_model({"tokenizer": bare}).window == 77
    assert view_model({"model": tiny, "max_model_len": 60}).window == 59
    assert view_model({"model": tiny, "base_url": "a server", "max_length": 60}).window == 59
    assert view_model({"model": small, "base_url": "a server"}).window == 299
    assert view_model({"pretrained": tiny, "context_length": 60}).window == 54
    assert view_model({"pretrained": small, "gpu_memory_utilization": 0.8}).window == 299
    assert view_model({"pretrained": tiny, "max_length": 60, "max_num_seqs": 8}).window == 59


@pytest.mark.parametrize("subfolder", ["", "best"])
def test_an_overwritten_folder_is_read_again(tmp_path, subfolder):
    for window, merges in ((200, False), (300, True)):
        save(
            tmp_path / subfolder, tiny_model(window=window), train_tokenizer(merges_newline=merges)
        )
        view = view_model({"pretrained": str(tmp_path), "subfolder": subfolder})
        assert view.window == window
        assert len(view.tokenizer.encode(".\n", special=False)) == (1 if merges else 2)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, True),
        ({"add_bos_token": False}, False),
        ({"base_url": "a server"}, False),
        ({"base_url": "a server", "add_bos_token": True}, True),
        ({"context_length": 500}, False),
    ],
)
def test_the_results_record_whether_bos_is_added(tmp_path, arguments, expected):
    folder = save(tmp_path, tiny_model(), train_tokenizer(template="<|end|> $A"))
    record = load_task(TASK, pretrained=folder, **arguments).dump_config()["metadata"]
    assert record["adds_special_tokens"] is expected


def test_the_results_record_the_chosen_samples(run):
    a, b, c = (recorded(run(samples={TASK: s})[0]) for s in ([1, 2], [2, 1], [1, 3]))
    assert a["samples_sha256"] == b["samples_sha256"] != c["samples_sha256"]
    assert "samples_sha256" not in recorded(run()[0])


def test_loading_arguments_reach_the_tokenizer(monkeypatch, tokenizer):
    asked = {}

    def load(name, loading, _):
        asked.update(loading, name=name)
        return tokenizer

    monkeypatch.setattr(tokenizer_module, "_load_tokenizer", load)
    monkeypatch.setattr(tokenizer_module, "find_config", lambda *_: None)
    # What --trust_remote_code does.
    monkeypatch.setattr(datasets.config, "HF_DATASETS_TRUST_REMOTE_CODE", True, raising=False)
    view_model({"pretrained": "a/b", "revision": 3000, "subfolder": "c", "dtype": "float32"})
    assert asked == {"name": "a/b", "revision": "3000", "subfolder": "c", "trust_remote_code": True}


def test_objects_as_model_arguments(tokenizer):
    arguments = {"pretrained": tiny_model(window=200), "tokenizer": tokenizer}
    results = evaluate("hf-icl", TASK, arguments, model_args=arguments, limit=1)
    assert recorded(results)["icl_max_length"] == 200


def test_an_encoder_decoder_with_a_slow_tokenizer(tmp_path):
    config = T5Config(
        vocab_size=384, d_model=8, d_kv=4, d_ff=8, num_layers=1, decoder_start_token_id=0
    )
    folder = save(tmp_path, T5ForConditionalGeneration(config), ByT5Tokenizer())
    metadata = {"pretrained": folder, "icl_seeds": 13, "icl_max_input_tokens": 10}
    results = evaluate(SharedPrefixLM(folder, device="cpu"), TASK, metadata, limit=1)
    (sample,) = results["samples"][TASK]
    context, continuation = sample["arguments"][0]
    assert context.endswith("\n\n\n" + sample["doc"]["input"][:7].rstrip())  # ten bytes
    assert continuation.lstrip(" ") == "\nnegative"


def test_simple_evaluate_needs_no_task_manager_and_both_back_ends_agree(tiny, monkeypatch):
    # Of the harness's thousands of files, only a few: the stock command's test indexes them all.
    every_file = TaskIndex._iter_yaml_files
    monkeypatch.setattr(TaskIndex, "_iter_yaml_files", lambda root: every_file(root / "hellaswag"))
    arguments = {"model_args": f"pretrained={tiny}", "device": "cpu", "limit": 5}
    ours = simple_evaluate(model="hf-icl", tasks=[TASK], **arguments)
    stock = evaluate(HFLM(tiny, device="cpu"), TASK, {"pretrained": tiny}, limit=5)
    assert ours["results"][TASK] == pytest.approx(stock["results"][TASK], abs=1e-4)


def test_icl_encoding_names_the_encoding_of_data_and_corpus(run, tmp_path):
    rows = "".join(f"Þórður {n},{'ab'[n % 2]}\n" for n in range(40))
    (tmp_path / "own.csv").write_text(f"text,label\n{rows}", encoding="mac_iceland")
    (tmp_path / "ood.txt").write_text("Ægir þagði.\n", encoding="mac_iceland")
    files = {"icl_data": str(tmp_path / "own.csv"), "icl_ood_corpus": str(tmp_path / "ood.txt")}
    _, lm = run("icl_ood_inputs_custom", files | {"icl_encoding": "mac_iceland"}, num_fewshot=1)
    assert all(text.startswith("Ægir þagði.") and "Þórður" in text for text, _ in lm.pairs)
