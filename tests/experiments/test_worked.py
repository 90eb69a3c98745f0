"""Worked solutions: their prompts, their variants, how replies are scored, and their section."""

import json
import re
from functools import partial

import pytest
from lm_eval.models.huggingface import HFLM
from typer.testing import CliRunner

import icl_tasks
from helpers.chat_server import choice, serve
from helpers.harness_tasks import WRITTEN, write_task
from helpers.plugins import forgotten_afterwards, notebook
from helpers.support import evaluate, load_task
from helpers.words import Writer
from icl_tasks.cli.main import app
from icl_tasks.errors import IclError
from icl_tasks.protocol.variants import VARIANTS
from model_adapters.hf_icl import SharedPrefixLM

TASK = "icl_{}_word_problems_generate"
LOOP = "So she has 1 more, and then {}.\n"
REWORDED = """
@icl_tasks.variant
def reworded(demos, draw):
    return [replace(demo, closing="That makes {answer} in all.") for demo in demos]
"""


@pytest.fixture(autouse=True)
def _no_variant_stays(tmp_path):
    with forgotten_afterwards(tmp_path):
        yield


@pytest.fixture
def write(tiny):
    """Gives the scores of a back end whose rule takes the prompt, the answer and the room."""

    def write(rule, variant="gold_labels", settings=(), **flags):
        def reply(request):
            prompt, room = request.args[0], request.args[1]["max_gen_toks"]
            tokens = lm.tok_encode(rule(prompt, request.doc["answer"], room))
            text = lm.tokenizer.decode(tokens[:room])
            return min((text.partition(s)[0] for s in [*request.args[1]["until"], "\0"]), key=len)

        lm, task = Writer(tiny, reply), TASK.format(variant)
        metadata = {"pretrained": tiny, "max_length": 8192, "icl_seeds": 1, **dict(settings)}
        row = evaluate(lm, task, metadata, **{"limit": 4} | flags)["results"][task]
        return {key.removesuffix(",none"): value for key, value in row.items()}, lm.asked

    return write


@pytest.fixture
def drawn(tiny):
    def drawn(variant, **settings):
        setup = load_task(TASK.format(variant), pretrained=tiny, **settings).setup
        trial = setup.trials(setup.experiment.queries[0])[0]
        return list(zip(trial.selected, trial.demos, strict=True)), setup.dataset.pool

    return drawn


def test_the_prompt_shows_eight_solutions(write):
    scores, ((prompt, how), *_) = write(lambda _, answer, __: f" The answer is {answer}.\n")
    *demos, query = prompt.split("\n\n")
    assert len(demos) == scores["k_used"] == 8
    for demo in demos:
        assert re.fullmatch(r"Question: .+\?\nAnswer: (.+ = (\d+)\.\n)+The answer is \2\.", demo)
    assert re.fullmatch(r"Question: .+\?\nAnswer:", query)
    assert "\n" not in how["until"]
    assert (scores["acc"], scores["acc_strict"], scores["loops"]) == (1, 1, 0)


def test_no_question_of_gsm8k_is_cut(tiny, data_dir):
    settings = {"pretrained": tiny, "icl_data_dir": data_dir, "max_length": 10**5}
    setup = load_task("icl_gold_labels_gsm8k_generate", **settings).setup
    query = max(setup.experiment.queries, key=lambda query: len(query.input))
    prompt = setup.trials(query)[0].prompt
    assert len(setup.model.tokenizer.encode(query.input, special=False)) > 254
    assert prompt.requests[0].context.endswith(f"\n\nQuestion: {query.input}\nAnswer:")
    assert "<<" not in prompt.requests[0].context


def test_each_variant_changes_what_it_says(drawn):
    digits = partial(re.sub, r"\d", "0")
    numbers = partial(re.findall, r"\d+")
    pairs, pool = drawn("no_rationale")
    assert all(new.text == f"The answer is {old.answer}." for old, new in pairs)
    for old, new in drawn("other_rationale")[0]:
        assert (new.answer, new.steps != old.steps) == (old.answer, True)
        assert new.steps in {row.steps for row in pool}
    for old, new in drawn("shuffled_steps")[0]:
        assert new.steps != old.steps
        assert (sorted(new.steps), new.answer) == (sorted(old.steps), old.answer)
    for old, new in drawn("wrong_numbers")[0]:
        assert (digits(new.text), new.answer) == (digits(old.text), old.answer)
        changes = zip(*(numbers(" ".join(demo.steps)) for demo in (old, new)), strict=True)
        assert all(a != b and len(str(int(b))) == len(a) for a, b in changes)
    for old, new in drawn("wrong_answer")[0]:
        assert (new.steps, new.answer != old.answer) == (old.steps, True)
    olds, news = ([d.text for d in side] for side in zip(*drawn("random_labels")[0], strict=True))
    assert (olds != news, sorted(olds)) == (True, sorted(news))
    for old, new in drawn("correct0", icl_select="bm25", icl_order="reversed")[0]:
        assert (new.input, new.answer != old.answer) == (old.input, True)
        assert new.text in {row.text for row in pool}
    assert {new.text for _, new in drawn("no_labels")[0]} == {""}


def test_rewording_the_closing_leaves_acc_to_the_final_numbers(write):
    def imitates(prompt, answer, _):
        closing = prompt.split("\n\n")[-2].rpartition("\n")[2]
        return re.sub(r"\d+", str(int(answer) + int(answer) % 2), closing)  # right if it is even

    notebook(REWORDED)
    (gold, _), (reworded, asked) = (
        write(imitates, v, limit=8) for v in ("gold_labels", "reworded")
    )
    assert asked[0][0].count("That makes") == 8
    assert 0 < gold["acc"] == reworded["acc"] == reworded["acc_strict"] < 1
    stubborn, _ = write(lambda _, answer, __: f"The answer is {answer}.", "reworded")
    assert (stubborn["acc"], stubborn["acc_strict"]) == (1, 0)


def test_the_probe_sees_steps_and_keeps_the_hash_of_a_variant_that_does_not():
    def sha256(body, kinds=""):
        notebook(f"@icl_tasks.variant({kinds})\ndef mine(demos, draw):\n    return {body}")
        return VARIANTS["mine"].source_sha256

    earlier = "kinds=('classification', 'multiple_choice', 'free_answer')"
    for body in (
        "demos[::-1]",
        "[replace(d, input=e.input) for d, e in zip(demos, demos[::-1])]",
        "[replace(d, answer=d.answer + '!') for d in demos]",
        "[type(demos[0]).__mro__[-2](d.input, d.options, d.answer) for d in demos]",
    ):
        assert sha256(body) == sha256(body, earlier)
    changes = ("", "steps=d.steps[1:]", "steps=d.steps[:1]", "steps=demos[0].steps", "closing=''")
    bodies = [f"[replace(d, {c}) if hasattr(d, 'steps') else d for d in demos]" for c in changes]
    assert len(set(map(sha256, bodies))) == len(changes)


def test_steps_must_be_a_tuple(drawn):
    notebook("icl_tasks.variant('mine')(lambda ds, _: [replace(d, steps='ab') for d in ds])")
    with pytest.raises(IclError, match="a tuple of texts as the steps"):
        drawn("mine")


def test_a_long_solution_gets_more_room_and_still_stops(write):
    scores, asked = write(lambda _, a, __: LOOP.format(0) * 20 + f"So {a}.\n\nQuestion: 1 + 1?")
    assert [how["max_gen_toks"] for _, how in asked] == [256] * 4 + [1024] * 4
    assert asked[-1][1]["until"] == asked[0][1]["until"]
    assert (scores["acc"], scores["acc_strict"], scores["loops"]) == (1, 0, 0)
    assert 256 < scores["reply_tokens"] < 1024


def test_a_solution_that_is_cut_off_has_no_score(write):
    with pytest.raises(IclError, match=r"4 of its 4 calls were unanswered.*icl_max_gen_toks"):
        write(lambda _, answer, __: f" {answer}" * 99, settings={"icl_max_gen_toks": 20})
    with pytest.raises(IclError, match="lower --num_fewshot"):
        write(
            lambda prompt, *_: prompt.replace("Question", "Then")[::-1],
            "no_demos",
            {"max_length": 128},
        )


@pytest.mark.parametrize("in_chat", [False, True])
@pytest.mark.parametrize(
    ("start", "loop", "acc", "strict"),
    [
        ("", "Let me see.\n", 0, 0),
        ("The answer is {}.\n", "I hope that helps. ", 1, 1),
        ("She has {}.\n", "I hope that helps. ", 1, 0),
        ("The answer is {}.\n", LOOP.format(999), 0, 1),
        ("She has {}.\n", LOOP.format(999), 0, 0),
        ("", " The answer is {}.", 1, 1),
        ("", "Answer: {}\n", 1, 0),
        ("<think>\n", "The answer is {}. Wait. ", 0, 0),
    ],
)
def test_a_loop_is_scored_as_if_said_once(write, start, loop, acc, strict, in_chat):
    scores, asked = write(
        lambda _, answer, room: start.format(answer) + loop.format(answer) * room,
        apply_chat_template=in_chat,
        limit=1,
    )
    assert (scores["acc"], scores["acc_strict"], scores["loops"], len(asked)) == (acc, strict, 1, 2)


def days(count):
    return "".join(f"On day {n} she has {3 * n} coins and gains 3 more.\n" for n in range(count))


def test_lines_that_differ_in_digits_are_no_loop_while_there_is_room(write):
    scores, asked = write(lambda _, a, __: days(70) + f"The answer is {a}.", limit=1)
    assert (scores["acc"], scores["loops"], asked[-1][1]["max_gen_toks"]) == (1, 0, 4096)


@pytest.mark.parametrize("window", [3000, 10**5])
def test_a_model_that_counts_for_ever_is_wrong(write, window):
    scores, asked = write(lambda _, __, room: days(room), settings={"max_length": window}, limit=1)
    assert (scores["acc"], scores["loops"], len(asked)) == (0, 1, 3)


@pytest.mark.parametrize(
    "reply",
    [
        " <think>\nThe answer is 0? \\boxed{{0}}\nQuestion: 2 bags?\n</think>\nThe answer is {}.",
        " There are 2 parts.\nQuestions answered: 0.\nThe answer is {}.",
        " First understand the Problem: 2 bags.\n1. Question: how many?\nThe answer is {}.",
        " The answer is {}.\n\n**Question:** 2 bags?\nAnswer: The answer is 0.",
        " The answer is {}.\n\nProblem: 2 bags?\nAnswer: The answer is 0.",
        " The answer is {}.\nQuestion 2\nAnswer: <think>Hm.</think> The answer is 0.",
        " The answer is {}. Question: 2 bags? Answer: 0.",
    ],
)
def test_a_base_model_is_scored_on_its_own_answer(write, reply):
    scores, _ = write(lambda _, answer, __: reply.format(answer), "no_demos", limit=1)
    assert (scores["acc"], scores["acc_strict"]) == (1, 1)


def test_a_made_up_question_is_not_among_a_reply_s_tokens(write):
    replies = (" It is 5.", " It is 5.\nQuestion 2: 2 bags?\nAnswer: 0.")
    alone, going_on = (write(lambda *_, text=text: text, limit=1)[0] for text in replies)
    assert alone["reply_tokens"] == going_on["reply_tokens"]


@pytest.mark.parametrize(
    ("reply", "strict"),
    [
        ("<think>\nThe answer is 0. \\boxed{{0}}\n</think>\n\nShe has **{}**.", 0),
        ("Let me restate it.\nQuestion: 2 bags?\nAnswer: 1 + 1 = 2\nThe answer is {}.", 1),
        ("The answer is {}.\n\nQuestion: 2 bags?\nAnswer: The answer is 2.", 1),
    ],
)
def test_a_chat_model_is_scored_on_its_own_answer(write, reply, strict):
    scores, asked = write(lambda _, a, __: reply.format(a), "no_demos", apply_chat_template=True)
    assert asked[0][0].startswith("<user>Question: ")
    assert (scores["acc"], scores["acc_strict"]) == (1, strict)
    assert scores["reply_tokens"] > len(reply.split())


def test_hf_icl_writes_what_hf_does(tiny):
    task, metadata = TASK.format("gold_labels"), {"pretrained": tiny, "icl_seeds": 1}
    metadata["icl_max_length"] = 320
    samples = []
    for kind in (HFLM, SharedPrefixLM):
        lm = kind(tiny, device="cpu")
        lm.model.generation_config.eos_token_id = list(range(0, 1000, 12))
        output = evaluate(lm, task, metadata, num_fewshot=1, limit=3)
        samples.append([(s["resps"], s["doc"]["outcomes"]) for s in output["samples"][task]])
    assert samples[0] == samples[1]
    assert all(outcome["reply_tokens"] for _, (outcome,) in samples[0])


@pytest.mark.parametrize(
    ("task", "settings", "reason"),
    [
        ("icl_gold_labels_gsm8k_channel", {}, "gsm8k is worked solutions"),
        (TASK.format("gold_labels"), {"icl_vary": "format"}, "without icl_vary=format"),
        (TASK.format("gold_labels"), {"icl_max_input_tokens": 40}, "shown whole"),
    ],
)
def test_what_has_no_meaning_is_refused(tiny, task, settings, reason):
    with pytest.raises(IclError, match=reason):
        load_task(task, pretrained=tiny, **settings).test_docs()


def test_the_direct_task_writes_on_worked_solutions(tiny):
    task, metadata = "icl_no_rationale_word_problems", {"pretrained": tiny, "icl_seeds": 1}
    lm = Writer(tiny, lambda request: f" So {request.doc['answer']}.")
    row = evaluate(lm, task, metadata | {"max_length": 8192}, limit=2)["results"][task]
    assert (row["acc,none"], row["acc_strict,none"], row["k_used,none"]) == (1, 0, 8)


def test_show_lists_the_changed_steps(tiny):
    flags = ["--num_fewshot", "1", "--model_args", f"pretrained={tiny}"]
    shown = CliRunner().invoke(app, ["show", TASK.format("no_rationale"), *flags]).output
    assert re.search(r"Demonstration 1 steps: \('The .*\) -> \(\)", shown)


@pytest.fixture
def server(monkeypatch, tiny, tokenizer):
    for server in serve(monkeypatch, tiny, tokenizer):
        docs = load_task(TASK.format("no_demos"), pretrained=tiny).test_docs()[:20]
        server.answers = {doc["input"]: doc["answer"] for doc in docs}
        yield server


@pytest.fixture
def studied(server, tmp_path):
    """Runs the preset on a chat API, whose rule takes the body of a call and the right answer."""

    def studied(respond, seeds=(1, 2, 3), **flags):
        server.respond = respond
        return icl_tasks.run(
            "reasoning",
            model="local-chat-completions",
            model_args={"model": "x", "base_url": f"{server.url}/chat/completions"},
            output_path=tmp_path / "runs",
            **{"datasets": "word_problems", "limit": 12, "metadata": {"icl_seeds": seeds}} | flags,
        )

    return studied


def reported(folder):
    result = CliRunner().invoke(app, ["report", f"{folder}/runs", "--output_path", f"{folder}/r"])
    assert "Steps or form" in (folder / "r/index.html").read_text()
    return " ".join(result.output.split())


def estimate(results, metric, variant, minus=""):
    frame = results.reasoning.fillna({"minus": ""})
    return frame.set_index(["metric", "variant", "minus"]).loc[metric, variant, minus]


def test_a_model_that_learns_only_the_form(studied, tmp_path):
    def respond(asked, answer):
        form = "The answer is {}." if len(asked["messages"]) > 1 else "She has **{}** now."
        usage = {"prompt_tokens": 9000 + len(str(asked)), "completion_tokens": 5}
        usage["total_tokens"] = usage["prompt_tokens"] + 50  # it counts its reasoning only here
        return choice(form.format(answer)) | {"usage": usage}

    results = studied(respond)
    assert results.reasoning.variant.nunique() == 8
    assert estimate(results, "acc", "no_demos", "gold_labels").estimate == 0
    assert estimate(results, "acc_strict", "no_demos", "gold_labels").estimate == -1
    assert estimate(results, "form", "gold_labels", "no_demos").estimate == 1
    assert estimate(results, "reply_tokens", "gold_labels").estimate == 50
    assert "Only the form of the answer is shown to be taught." in reported(tmp_path)


@pytest.mark.parametrize(
    ("seeds", "reading"),
    [
        ((1, 2, 3), "teach this model the steps. .*does worse with wrong numbers"),
        ((1,), "no verdict"),
    ],
)
def test_a_model_that_needs_the_steps(studied, tmp_path, seeds, reading):
    def respond(asked, answer):
        sums = re.findall(r"(\d+) \* (\d+) = (\d+)", str(asked))
        learns = sums and all(int(a) * int(b) == int(c) for a, b, c in sums)
        return choice(f"The answer is {answer if learns else 0}.")

    results = studied(respond, seeds, variants="no_demos,gold_labels,no_rationale,wrong_numbers")
    assert estimate(results, "acc", "no_rationale", "gold_labels").estimate == -1
    assert "reply_tokens" not in {*results.reasoning.metric}
    assert re.search(reading, reported(tmp_path))


def with_steps(asked):
    return any("=" in turn["content"] for turn in asked["messages"])


@pytest.mark.parametrize(
    ("reply", "reading"),
    [
        (lambda asked: "She has 0." if asked["messages"][1:] else "She has {}.", "lower this"),
        (lambda asked: "The answer is {}." + " In 1 go." * (not with_steps(asked)), "help this"),
    ],
)
def test_what_is_no_gain_in_strict_accuracy_is_neither_form_nor_steps(
    studied, tmp_path, reply, reading
):
    variants = "no_demos,gold_labels,no_rationale"
    studied(lambda asked, answer: choice(reply(asked).format(answer)), variants=variants)
    report = reported(tmp_path)
    assert f"Worked examples {reading} model" in report
    assert "The form alone" not in report


@pytest.mark.parametrize("data", ["word_problems", "own.jsonl", "harness"])
def test_a_study_on_a_chat_api_chooses_to_write(studied, server, tmp_path, monkeypatch, data):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("datasets.config.HF_UPDATE_DOWNLOAD_COUNTS", False)
    rows = ({"question": f"{n} + 1?", "answer": f"Add 1.\n#### {n + 1}"} for n in range(40))
    (tmp_path / "own.jsonl").write_text("\n".join(map(json.dumps, rows)))
    data = write_task(tmp_path, WRITTEN) if data == "harness" else data
    flags = {"variants": "gold_labels", "methods": "direct", "num_fewshot": 2, "limit": 2}
    studied(lambda *_: choice("3"), (1,), datasets=data, **flags)
    assert len(server.seen) == 2
    assert len([*tmp_path.glob("runs/*/*_generate*")]) == 1


@pytest.mark.parametrize(
    ("text", "most_room"),
    [("<think>\n" + "Wait, let me check. " * 99, 8192), (days(99), 2048)],
    ids=["in a thought", "no more room"],
)
def test_a_loop_on_a_server_is_scored(studied, server, text, most_room):
    def respond(asked, _):
        return choice(text, "length") if asked["max_tokens"] <= most_room else 400

    results = studied(respond, (1,), variants="gold_labels", limit=1)
    assert results.predictions.correct.tolist() == [False]
    assert max(asked["max_tokens"] for asked in server.seen) == 8192


def test_a_server_is_asked_again_for_a_solution_that_it_cut_off(studied, server):
    def respond(asked, answer):
        is_cut = asked["max_tokens"] < 4000
        return choice("First, 0 + 0 = 0", "length") if is_cut else choice(f"So {answer}.")

    results = studied(respond, (1,), variants="gold_labels", limit=2)
    assert (results.predictions.correct.all(), len(server.seen)) == (True, 4)
