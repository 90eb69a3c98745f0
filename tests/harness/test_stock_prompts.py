"""A task of the harness keeps its requests and its metrics. Only the demonstrations are ours."""

import json
import random
from pathlib import Path

import pytest
from lm_eval import tasks
from lm_eval.api.task import ConfigurableTask
from lm_eval.models.huggingface import HFLM
from lm_eval.models.openai_completions import LocalChatCompletion
from lm_eval.tasks._yaml_loader import load_yaml

from helpers.chat_server import choice, serve
from helpers.harness_tasks import (
    CHAT,
    CHOICE,
    CLASSES,
    LETTERS,
    LIKELIHOOD,
    WRITTEN,
    Recorder,
    rows,
    run_ours,
    run_stock,
    stock_task,
    write_task,
)
from helpers.support import load_task, save, tiny_model, train_tokenizer
from model_adapters.hf_icl import SharedPrefixLM

FRAMES = {
    "plain": {},
    "system": {"system_instruction": "Be brief."},
    "turns": {"apply_chat_template": True, "fewshot_as_multiturn": True},
    "one turn": {"apply_chat_template": True, "system_instruction": "Be brief."},
}
SHAPES = {
    "choices": CHOICE,
    "letters": LETTERS,
    "classes": CLASSES | {"metric_list": [{"metric": "acc"}, {"metric": "mcc"}]},
    "likelihood": LIKELIHOOD,
    "written": WRITTEN,
    "written choice": WRITTEN | {"doc_to_choice": "choices", "doc_to_target": "label"},
    "several answers": WRITTEN | {"doc_to_target": "{{[choices[label], 'red']}}"},
    "delimiters": CHOICE | {"target_delimiter": "\n=> ", "fewshot_delimiter": "\n###\n"},
    "a space before the answer": CHOICE | {"doc_to_text": "{{question}} ", "target_delimiter": ""},
    "prefix": CHOICE | {"gen_prefix": "In the {{topic}} it is"},
    "description of the query": CHOICE | {"description": "{{question}}\n"},
    "mutual information": CHOICE | {"metric_list": [{"metric": "acc_mutual_info"}]},
    "a choice twice": CHOICE | {"doc_to_choice": "{{[choices[0], choices[0], choices[2]]}}"},
    "fixed examples": CHOICE
    | {"fewshot_config": {"samples": rows("fixed", 50, 4), "doc_to_text": "See: {{question}}"}},
}
INSTALLED = {
    "arc_easy": "arc/arc_easy",
    "arc_challenge": "arc/arc_challenge",
    "openbookqa": "openbookqa/openbookqa",
    "piqa": "piqa/piqa",
    "copa": "super_glue/copa/default",
    "cb": "super_glue/cb/default",
    "rte": "glue/rte/default",
    "sst2": "glue/sst2/default",
    "commonsense_qa": "commonsense_qa/default",
    "gsm8k": "gsm8k/gsm8k",
}


def sent(lm):
    return sorted(map(json.dumps, lm.arguments))


def assert_as_stock(tiny, data, stock, k, flags, limit=None, metadata=None):
    ours, theirs = Recorder(tiny), Recorder(tiny)
    name = "icl_gold_labels_custom" if k else "icl_no_demos_custom"
    scores, task = run_ours(ours, tiny, name, data, k, metadata, limit=limit, **flags)
    experiment = task.setup.experiment
    shown = experiment.trials(experiment.queries[0])[0].pool_rows
    chosen = {stock.task_name: sorted(query.row for query in experiment.queries[:limit])}
    expected = run_stock(theirs, stock, shown, samples=chosen, **flags)
    assert len(shown) == k
    assert sent(ours) == sent(theirs)
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    return scores


@pytest.mark.parametrize("frame", FRAMES)
@pytest.mark.parametrize("shape", SHAPES)
def test_requests_and_metrics_are_those_of_the_harness(tiny, tmp_path, shape, frame):
    data = write_task(tmp_path, SHAPES[shape])
    for k in (0, 3):
        assert_as_stock(tiny, data, stock_task(data), k, FRAMES[frame])


@pytest.mark.parametrize("name", INSTALLED)
def test_an_installed_task_is_the_harness_s_own(tiny, data_dir, tmp_path, name):
    config = load_yaml(Path(tasks.__file__).parent / f"{INSTALLED[name]}.yaml")
    config["dataset_path"] = f"{data_dir}/{config['dataset_path']}"
    config["dataset_kwargs"] = {"cache_dir": str(tmp_path)}
    stock, metadata = (
        ConfigurableTask(config=config),
        {"icl_data_dir": data_dir, "max_length": 9999},
    )
    for k, frame in [(0, "plain"), (0, "turns"), (4, "plain"), (4, "turns"), (4, "one turn")]:
        assert_as_stock(tiny, f"harness:{name}", stock, k, FRAMES[frame], 12, metadata)


@pytest.mark.parametrize("shape", ["choices", "likelihood", "written", "inside a token"])
def test_hf_icl_gives_the_scores_of_stock_hf(tmp_path, shape):
    folder = save(tmp_path / "model", tiny_model(), train_tokenizer(merges_newline=True))
    across = CHOICE | {"doc_to_text": "{{question[:-1]}}.", "target_delimiter": "\n"}
    data = write_task(tmp_path, SHAPES.get(shape, across))
    lm, stock = SharedPrefixLM(folder, device="cpu"), stock_task(data)
    scores, task = run_ours(lm, folder, "icl_gold_labels_custom", data, 3)
    shown = task.setup.trials(task.setup.experiment.queries[0])[0].pool_rows
    expected = run_stock(HFLM(folder, device="cpu"), stock, shown)
    assert {name: scores[name] for name in expected} == pytest.approx(expected, rel=1e-3)
    ours, theirs = ({repr(i.args): i.resps[0] for i in t.instances} for t in (task, stock))
    assert ours == {args: pytest.approx(reply, abs=1e-3) for args, reply in theirs.items()}


def prompt(tiny, tmp_path, variant, config=CHOICE, k=3, **metadata):
    lm, data = Recorder(tiny), write_task(tmp_path, config)
    run_ours(lm, tiny, f"icl_{variant}_custom", data, k, metadata, limit=1)
    return lm.arguments[0][0]


def test_a_random_label_of_a_letter_is_a_letter(tiny, tmp_path):
    gold, drawn = (prompt(tiny, tmp_path, v, LETTERS, 12) for v in ("gold_labels", "random_labels"))
    changed = [(a, b) for a, b in zip(gold, drawn, strict=True) if a != b]
    assert len(changed) > 3
    assert set().union(*changed) == set("ABC")


def test_an_unrelated_input_keeps_the_task_s_wording(tiny, tmp_path):
    (tmp_path / "corpus.txt").write_text("Rain fell.\nThe bus left.\nShe sang.\n")
    config = CHOICE | {"doc_to_text": "Question: {{question[21:-16]}}\nAnswer:"}
    text = prompt(tiny, tmp_path, "ood_inputs", config, icl_ood_corpus=tmp_path / "corpus.txt")
    assert "Question: The bus left.\nAnswer: " in text


def test_half_a_demonstration_keeps_the_delimiters(tiny, tmp_path):
    assert prompt(tiny, tmp_path, "no_labels").count("Answer: \n\nQuestion:") == 3
    without_inputs = prompt(tiny, tmp_path, "no_inputs")
    assert (without_inputs.count("Question:"), without_inputs.count("\n\n")) == (1, 4)


@pytest.mark.parametrize("variant", ["permuted_labels", "abstract_labels"])
def test_a_relabelled_query_is_scored_by_its_new_label(tiny, tmp_path, variant):
    lm, data = Recorder(tiny), write_task(tmp_path, CLASSES)
    _, task = run_ours(lm, tiny, f"icl_{variant}_custom", data, 3)
    asked = (task.setup.trials(query)[0] for query in task.setup.experiment.queries)
    right = {trial.requests[0].context: " " + trial.query.answer for trial in asked}
    lm.rule = lambda pair, _: -1.0 if right[pair[0]] == pair[1] else -50.0
    scores, _ = run_ours(lm, tiny, f"icl_{variant}_custom", data, 3)
    assert scores["acc"] == scores["acc_norm"] == 1


@pytest.mark.parametrize("wording", [{}, {"doc_to_text": "See: {{question}}"}])
@pytest.mark.parametrize("select", ["random", "bm25"])
def test_a_query_is_never_its_own_demonstration(tiny, tmp_path, wording, select):
    lm, data = Recorder(tiny), write_task(tmp_path, fewshot_config={"split": "test", **wording})
    run_ours(lm, tiny, "icl_gold_labels_custom", data, 11, {"icl_select": select})
    for context, _ in lm.arguments:
        assert all(context.count(row["question"]) == 1 for row in rows("colours", 100, 12))


def test_demonstrations_that_do_not_fit_are_dropped_whole(tiny, tmp_path):
    lm, data = Recorder(tiny), write_task(tmp_path)
    scores, _ = run_ours(lm, tiny, "icl_gold_labels_custom", data, 16, {"icl_max_length": 200})
    assert 1 < scores["k_used"] < 16
    assert all(context.startswith("About colours.\n\nQuestion:") for context, _ in lm.arguments)
    assert max(len(context + scored) for _, context, scored in lm.seen) <= 200


THINKING = CHAT.replace("%}<assistant>\n", "%}<assistant>\n<think>\n")


def test_a_label_is_not_scored_inside_a_thought(tiny, tmp_path):
    lm = Recorder(tiny, THINKING)
    run_ours(lm, tiny, "icl_no_demos_custom", write_task(tmp_path), apply_chat_template=True)
    assert all(context.endswith("<think>\n\n</think>\n\n") for context, _ in lm.arguments)


def test_a_stop_string_ends_the_answer_and_not_the_thought(tiny, tmp_path):
    lm, data = Recorder(tiny, THINKING), write_task(tmp_path, WRITTEN, doc_to_target="red", pool=9)

    def generate_until(requests):
        whole = "Is it blue?\n\nNo.\n</think>\n\nred\n\nQ: blue"
        return [whole.partition("\n\n")[0] if r.args[1]["until"] else whole for r in requests]

    lm.generate_until = generate_until
    scores, _ = run_ours(lm, tiny, "icl_gold_labels_custom", data, 2, apply_chat_template=True)
    assert scores["exact_match:whole"] == scores["exact_match:word"] == 1
    assert "acc" not in scores


def test_a_stop_string_right_after_the_thought_ends_no_answer(tiny, tmp_path):
    lm, data = Recorder(tiny, THINKING), write_task(tmp_path, WRITTEN, doc_to_target="red", pool=9)
    lm.generate_until = lambda requests: [
        "No.\n</think>" + ("" if request.args[1]["until"] else "\n\nred") for request in requests
    ]
    scores, _ = run_ours(lm, tiny, "icl_gold_labels_custom", data, 2, apply_chat_template=True)
    assert scores["exact_match:whole"] == 1


def test_a_chat_api_gets_the_task_s_settings_and_a_stop_string_ends_its_reply(
    tiny, tokenizer, tmp_path, monkeypatch
):
    settings = WRITTEN["generation_kwargs"] | {"min_tokens": 2}
    data = write_task(tmp_path, WRITTEN, doc_to_target="red", pool=9, generation_kwargs=settings)
    for server in serve(monkeypatch, tiny, tokenizer):
        server.reply = lambda _: choice("blue\n\nand so on", "length")
        lm = LocalChatCompletion(model="served", base_url=server.url, tokenizer_backend=None)
        scores, _ = run_ours(lm, tiny, "icl_no_demos_custom", data, apply_chat_template=True)
    assert (scores["exact_match:whole"], scores.get("unanswered")) == (0, None)
    assert [body["min_tokens"] for body in server.seen] == [2] * 12


def test_choices_that_are_shuffled_hide_no_query_and_stay_the_same(tiny, tmp_path):
    data = write_task(tmp_path, LETTERS, training_split="test")
    (tmp_path / "shuffling.py").write_text(
        "import random\n"
        "def shuffle(docs):\n"
        "    change = lambda doc: {'choices': random.sample(doc['choices'], 3)}\n"
        "    return docs.map(change, load_from_cache_file=False, keep_in_memory=True)\n"
    )
    path, runs = tmp_path / "colours.yaml", []
    for remark in ("", "task_alias: again\n"):
        text = path.read_text().partition("process_docs")[0]
        path.write_text(f"{text}process_docs: !function shuffling.shuffle\n{remark}")
        random.seed(remark)
        scores, _ = run_ours(lm := Recorder(tiny), tiny, "icl_gold_labels_custom", data)
        runs.append(lm.arguments)
    assert runs[0] == runs[1]
    assert scores["k_used"] == 11
    for context, _ in lm.arguments:
        assert all(context.count(row["question"]) == 1 for row in rows("colours", 100, 12))


def demonstrations(tiny, data, variant, k):
    """Each demonstration of five seeds, before the variant and after it."""
    task = load_task(f"icl_{variant}_custom", pretrained=tiny, icl_data=data)
    task.set_config("num_fewshot", k)
    trials = task.setup.trials(task.setup.experiment.queries[0])
    return [pair for trial in trials for pair in zip(trial.selected, trial.demos, strict=True)]


@pytest.mark.parametrize("k", [1, 2, 3])
def test_no_free_answer_stays_with_its_input(tiny, tmp_path, k):
    data = write_task(tmp_path, WRITTEN, doc_to_target="question", pool=3)
    pairs = demonstrations(tiny, data, "random_labels", k)
    assert [was.answer != now.answer for was, now in pairs] == [True] * 5 * k


def test_a_wrong_label_is_no_other_right_one(tiny, tmp_path):
    data = write_task(tmp_path, doc_to_target="{{[0, 1]}}")
    assert all(
        now.answer == was.options[2] for was, now in demonstrations(tiny, data, "correct0", 8)
    )


def test_choices_that_are_all_right_are_free_answers(tiny, tmp_path):
    choices = "{{[question, question + '!']}}"
    data = write_task(tmp_path, doc_to_choice=choices, doc_to_target="{{[0, 1]}}")
    for variant in ("random_labels", "correct0"):
        assert all(b.answer not in a.answers for a, b in demonstrations(tiny, data, variant, 8))
