"""`prompt.json`: what production makes of it, and what `icl_prompt` does."""

import json
import re
from pathlib import Path

import pytest

import icl_tasks
from helpers import ROOT, harness_tasks
from helpers.searches import MadeUp, command, luck
from helpers.support import save, tiny_model, train_tokenizer, write_csv
from icl_tasks.errors import IclError

(CODE,) = re.findall(
    r"```python\n(.*?)```", (ROOT / "docs/search.md").read_text("utf-8"), re.DOTALL
)
OWN = {"icl_data": "pool.csv", "icl_eval_data": "test.csv", "icl_prompt": "found/prompt.json"}
TWO_ROWS = "--rows 1,2 --budget 40000 --metadata icl_seeds=[1,2]"


def filled(prompt, text, option=""):
    whole = prompt["text"] + (prompt["continuation"] or "")
    return whole.replace("{option}", option).replace("{input}", text)


@pytest.mark.parametrize(
    "flags",
    [
        "--methods channel --wordings 'Text: {input} Label: {label}'",
        "--methods direct --wordings default --metadata icl_calibration=contextual",
        "--wordings default --metadata icl_calibration=pool --apply_chat_template",
    ],
)
def test_the_manuals_twenty_lines_give_our_predictions(search, capsys, flags):
    tokenizer = train_tokenizer(merges_newline=True, template="<|end|> $A")
    tokenizer.chat_template = "<|end|>" + harness_tasks.CHAT
    save(Path("distilgpt2"), tiny_model(), tokenizer)
    for name, start in (("pool", 0), ("test", 100)):
        texts = (f"Item {n} is {'here' * (n % 3)}{'.' * (n % 4 < 2)}" for n in range(start, 999))
        rows = [(next(texts), ("good", "very bad", "so so")[n % 3]) for n in range(26)]
        write_csv(Path(f"{name}.csv"), [("text", "label"), *rows])
    search(f"{TWO_ROWS} --model_args pretrained=distilgpt2 --limit 12 {flags}")
    ours = icl_tasks.load("found").only(seeds="1").with_texts()
    for text, probabilities in zip(ours.text, ours.probabilities, strict=True):
        exec(CODE.replace("A lovely little film.", text), names := {})
        assert names["scores"].softmax(0).tolist() == pytest.approx(probabilities, abs=1e-4)
    assert len(CODE.splitlines()) <= 20
    assert capsys.readouterr().out.splitlines() == ours.prediction.tolist()


@pytest.fixture
def found(search):
    flags = f"{TWO_ROWS} --methods channel --wordings 'I: {{input}} L: {{label}}' --limit 6"
    return search(flags, MadeUp(lambda shown, query: luck(shown, query)))


def test_lm_eval_runs_it_with_its_method_and_a_variant_corrupts_it(found, run):
    output, lm = run("icl_gold_labels_custom", OWN)
    docs = [sample["doc"] for sample in output["samples"]["icl_gold_labels_custom"]]
    wanted = {filled(found.prompt, doc["input"], o) for doc in docs for o in ("no", "yes")}
    assert {*map("".join, lm.pairs)} == wanted
    config = output["configs"]["icl_gold_labels_custom"]
    assert (config["num_fewshot"], config["metadata"]["method"]) == (2, "channel")
    swapped = {*map("".join, run("icl_correct0_custom", OWN)[1].pairs)}
    flip = {"no I: item 2": "yes I: item 2", "yes I: item 1\n": "no I: item 1\n"}
    assert swapped == {re.sub("|".join(flip), lambda m: flip[m[0]], text) for text in wanted}


def test_a_query_is_never_its_own_demonstration_once_the_data_has_changed(found, run):
    write_csv(Path("pool.csv"), [("text", "label"), ("item 8", "no"), ("item 9", "yes")])
    write_csv(Path("test.csv"), [("text", "label"), ("item 1", "yes"), ("item 4", "no")])
    output, lm = run("icl_gold_labels_custom", OWN)
    assert {context.count("item 1") for context, rest in lm.pairs if "item 1" in rest} == {0}
    assert output["results"]["icl_gold_labels_custom"]["k_used,none"] == 1.5


def test_a_study_tells_it_from_random_prompts_and_a_check_gates_on_it(found, tiny):
    flags = "--datasets pool.csv --limit 6 --variants gold_labels,random_labels"
    settings = "icl_eval_data=test.csv,icl_prompt=found/prompt.json"
    command(f"run {flags} --metadata {settings} --model_args pretrained={tiny} --output_path runs")
    scores = icl_tasks.load("runs").only(variant="gold_labels").scores
    assert scores.macro_f1.item() == pytest.approx(found.record["held_out"]["estimate"])
    assert len(icl_tasks.load("runs").effects)
    assert icl_tasks.load("found").scores.settings.str.contains("prompt=").sum() == 1
    Path("least.yaml").write_text("thresholds: [{task: icl_gold_*, at_least: 0.99, exact: true}]")
    assert "below" in command("check runs --thresholds least.yaml").lower()
    assert "one seed" not in command("check found --thresholds least.yaml")


def test_it_refuses_what_it_cannot_honour(found, run):
    for task, settings, flags, message in [
        ("icl_gold_labels_sample", {"icl_prompt": OWN["icl_prompt"]}, {}, "other classes"),
        ("icl_gold_labels_custom", OWN, {"num_fewshot": 4}, "Give --num_fewshot 2"),
        ("icl_gold_labels_custom", OWN | {"icl_select": "bm25"}, {}, "Leave out icl_select"),
        ("icl_manual_gold_labels_custom", OWN, {}, "its own demonstrations and wording"),
        ("icl_curve_gold_labels_custom", OWN, {}, "makes prompts of its own"),
        ("icl_gold_labels_custom", OWN | {"icl_prompt": "found/search.json"}, {}, "no prompt.json"),
        ("icl_gold_labels_custom", OWN | {"icl_prompt": "gone.json"}, {}, "gone.json"),
    ]:
        with pytest.raises(IclError, match=message):
            run(task, settings, **flags)


def test_it_may_be_formatted_but_not_edited(found, run):
    path, before = Path("found/prompt.json"), run("icl_gold_labels_custom", OWN)[1].pairs
    path.write_text(json.dumps(found.prompt, sort_keys=True, indent=4), "utf-16", newline="\r\n")
    assert run("icl_gold_labels_custom", OWN)[1].pairs == before
    path.write_text(json.dumps(found.prompt | {"text": "Another {input}"}))
    with pytest.raises(IclError, match=r"^\S+ has been edited"):
        run("icl_gold_labels_custom", OWN)


@pytest.mark.parametrize(
    "kind", ["CHOICE", "LETTERS", "WRITTEN", "made_up_lookup", "word_problems"]
)
def test_each_kind_of_dataset_gets_the_text_that_was_scored(search, tiny, kind):
    config, lm = getattr(harness_tasks, kind, None), harness_tasks.Recorder(tiny)
    data = harness_tasks.write_task(Path.cwd(), config) if config else kind
    wording = "--wordings default" if kind != "word_problems" else ""
    found = search(f"{TWO_ROWS} {wording} --limit 2".replace("40000", "60000"), lm, data)
    pattern = re.sub(r"\\\{\w+\\\}", "(.+)", re.escape(filled(found.prompt, "{input}", "{option}")))
    sent = [context + (rest if isinstance(rest, str) else "") for context, rest in lm.arguments]
    assert sum(bool(re.fullmatch(pattern, text, re.DOTALL)) for text in sent) > 10
    assert [message["role"] for message in found.prompt["messages"]][-3:] == [
        *("user", "assistant", "user")
    ]
    assert "{input}" in found.prompt["messages"][-1]["content"]


def test_a_harness_prompt_keeps_its_words_when_the_task_gets_other_rows(search, tiny, run):
    data = harness_tasks.write_task(Path.cwd())
    found = search(f"{TWO_ROWS} --limit 2", harness_tasks.Recorder(tiny), data)
    assert found.rows.text[1] == "Question: What colour is thing 1 of the colours?\nAnswer:"
    with Path("colours_train.jsonl").open("a") as rows:
        rows.write("\n" + json.dumps(harness_tasks.rows("colours", 0, 1)[0] | {"question": "Why"}))
    settings = {"icl_data": data, "icl_prompt": OWN["icl_prompt"]}
    opening = found.prompt["text"].removesuffix("{input}")
    assert all(
        text.startswith(opening) for text, _ in run("icl_gold_labels_custom", settings)[1].pairs
    )
    settings["icl_data"] = harness_tasks.write_task(Path.cwd(), name="shapes")
    with pytest.raises(IclError, match="worded otherwise"):
        run("icl_gold_labels_custom", settings)
