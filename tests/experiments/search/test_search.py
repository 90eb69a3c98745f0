"""`icl-eval search`, on made-up models whose good prompts are known."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from helpers.chat_server import choice, serve
from helpers.reports import read_report
from helpers.searches import FIXED, HELD_OUT, LABELS, MadeUp, command, luck, write_rows
from helpers.support import write_csv
from icl_tasks.errors import IclError

SMALL = f"--num_fewshot 2 --budget 3000 {FIXED}"


def effect(row):
    return 0.16 * (luck(row) - 0.5)


def additive(shown, query):
    return 0.4 + sum(map(effect, shown)) + 0.3 * (luck("query", query) - 0.5)


def ignoring(salt=0):
    """Its replies are as noisy as a real model's, and no prompt is better than another."""
    return MadeUp(lambda shown, q: 0.1 + 0.4 * luck(salt, q) + 0.5 * luck(salt, shown, q))


def test_it_recovers_an_additive_model_and_only_the_winner_meets_the_evaluation_set(search):
    found = search(f"--num_fewshot 4 --budget 20000 {FIXED}", lm := MadeUp(additive))
    rows, record = found.rows, found.record
    truth = np.array([effect(row) for row in rows.index])
    assert len(rows) >= 12
    assert rows.text.tolist() == [f"item {row}" for row in rows.index]
    assert (
        np.abs(rows.influence - (truth - truth.mean()) * len(rows) / (len(rows) - 1)).max() < 0.01
    )
    assert ((rows.low < rows.influence) & (rows.influence < rows.high)).all()
    assert "Two halves of the prompts agree" in found.printed
    assert len({*record["winner_rows"]} & {*rows.index[:5]}) >= 3
    gain, held_out, random = (record[key] for key in ("gain", "held_out", "random"))
    assert gain["low"] > 0
    assert gain["estimate"] == pytest.approx(held_out["estimate"] - random["estimate"])
    assert "nothing better" not in found.printed

    held = [query >= HELD_OUT for _, query, _ in lm.asked]
    searched, judged = lm.asked[: held.index(True)], lm.asked[held.index(True) :]
    assert all(held[len(searched) :])
    assert not {row for shown, _, _ in searched for row in shown} & {q for _, q, _ in searched}
    prompts = {shown for shown, _, _ in judged}
    assert tuple(record["winner_rows"]) in prompts
    assert len(prompts) == 1 + record["random_prompts"]
    assert record["tokens"] <= record["budget"]
    assert record["rounds"][-1]["prompts"] < record["rounds"][0]["prompts"]
    assert len(searched) == len({text for _, _, text in searched})


def test_it_says_when_it_found_nothing_and_when_the_rows_were_judged_before(search):
    first = search(SMALL, ignoring())
    assert first.record["development"]["estimate"] > first.record["held_out"]["estimate"]
    assert "found nothing better" in first.printed
    assert "do not agree" in first.printed
    assert "other search" not in first.printed + search(SMALL, ignoring()).printed
    second = search(f"{SMALL} --metric acc", ignoring())
    assert "has also judged 1 other search here" in second.printed
    kept = Path("found/searches", first.record["id"], "prompt.json")
    assert json.loads(kept.read_bytes()) == first.prompt
    report = read_report([Path("found")])
    assert report.markdown.count("has also judged 1 other search") == 2
    assert f"figures/search_{second.record['id']}.svg" in report.files


@pytest.mark.full
def test_the_gain_covers_zero_for_a_model_that_ignores_its_prompt(search):
    covered = []
    for salt in range(600):
        shutil.rmtree("found", ignore_errors=True)
        flags = f"{SMALL} --metric {'acc' if salt % 2 else 'macro_f1'}"
        gain = search(flags, ignoring(salt)).record["gain"]
        covered.append(gain["low"] <= 0 <= gain["high"])
    print(f"Macro-F1: {np.mean(covered[::2]):.1%}. Accuracy: {np.mean(covered[1::2]):.1%}.")
    assert 0.92 <= np.mean(covered) <= 0.98


def test_a_killed_search_resumes_to_the_same_end_and_pays_for_nothing_twice(search):
    flags = f"--num_fewshot 2 --budget 12000 {FIXED}"
    whole = search(flags, uninterrupted := MadeUp(additive))
    shutil.rmtree("found")

    def dying(shown, query):
        if len(lm.asked) == 1000:
            raise KeyboardInterrupt
        return additive(shown, query)

    with pytest.raises(FileNotFoundError):
        search(flags, lm := MadeUp(dying))
    resumed = search(flags, lm := MadeUp(additive))
    assert 0 < len(lm.asked) <= len(uninterrupted.asked) - 500
    assert resumed.prompt == whole.prompt
    assert resumed.record | {"finished": 0} == whole.record | {"finished": 0}
    again = search(flags, lm := MadeUp(additive))
    assert (again.prompt, lm.asked) == (whole.prompt, [])


def test_it_picks_among_the_wordings_and_instructions_and_keeps_what_is_fixed(search):
    lm = MadeUp(lambda *_: 0.9 if "Be right" in lm.asked[-1][2] and "=" in lm.asked[-1][2] else 0.1)
    flags = "--rows 7,2,5 --methods direct --metadata icl_calibration=none,icl_order=drawn"
    flags += r" --wordings 'Q: {input}\nA: {label}' --wordings '<{input}>={label}.'"
    found = search(f"{flags} --instructions none --instructions 'Be right.' --limit 4", lm)
    assert (
        found.prompt["text"]
        == "Be right.\n\n<item 7>=yes.\n\n<item 2>=no.\n\n<item 5>=yes.\n\n<{input}>="
    )
    assert found.prompt["continuation"] == "{option}"
    assert found.rows.influence.isna().all()
    assert found.record["held_out"]["estimate"] == 1


def test_a_dry_run_loads_and_writes_nothing(search):
    found = search("--num_fewshot 2 --dry-run", lm := ignoring())
    assert "with 16 formats, up to 40 development rows and a budget of 250,000" in found.printed
    assert not lm.asked
    assert not Path("found").exists()


def test_rows_of_the_evaluation_set_have_no_say_and_text_stays_text(search):
    rows = [(f"=item {n} {{input}} <b>", ("no", "yes")[n % 2]) for n in range(40)]
    write_csv(Path("pool.csv"), [("text", "label"), *rows, *rows[:3]])
    write_csv(Path("test.csv"), [("text", "label"), *rows[:10]])
    found = search(SMALL.replace("3000", "5000"), lm := MadeUp(additive))
    searched = lm.asked[: -2 * 10 * (1 + found.record["random_prompts"])]
    assert min(row for shown, query, _ in searched for row in (*shown, query)) >= 10
    assert found.rows.text.str.startswith("'=").all()
    assert found.prompt["text"].count(found.prompt["slots"]["input"]) == 1
    assert "&lt;b&gt;" in read_report([Path("found")]).files["index.html"]


@pytest.fixture
def api(monkeypatch, tiny, tokenizer):
    """A chat API, whose `write` gets the rows shown, the query and the call's body."""

    def respond(asked, _):
        *shown, query = map(int, re.findall(r"item (\d+)", json.dumps(asked["messages"])))
        return server.write(shown, query, asked)

    for server in serve(monkeypatch, tiny, tokenizer):
        server.answers, server.respond = {"item": ""}, respond
        server.flags = "--model local-chat-completions --model_args "
        server.flags += f"model=m,base_url={server.url}/chat --limit 10"
        yield server


API = "--rows 1,2,3,4 --num_fewshot 1 --wordings default --metadata icl_seeds=[1,2]"


def test_a_chat_api_gets_the_prompts_messages_and_request_again(search, api):
    api.write = lambda _, query, asked: choice(LABELS[query % 2 * (asked.get("effort") == "high")])
    request = """--metadata '{"icl_request": {"effort": "high", "api_key": "secret"}}'"""
    found = search(f"{api.flags} {API} {request} --system_instruction Hello")
    assert found.prompt["messages"][0] == {"role": "system", "content": "Hello"}
    assert found.prompt["generation"]["request"] == {"effort": "high"}
    assert found.record["influence_measure"] == "macro-F1"
    api.seen.clear()
    settings = "icl_eval_data=test.csv,icl_prompt=found/prompt.json"
    flags = f"--datasets pool.csv --variants gold_labels --metadata {settings} --output_path runs"
    assert "acc 1.000" in command(f"run {api.flags} {flags}")
    query = api.seen[0]["messages"][-1]["content"]
    sent = json.dumps(found.prompt["messages"]).replace("{input}", query)
    assert api.seen[0]["messages"] == json.loads(sent)


def test_no_prompt_gains_by_unanswered_calls_or_ends_the_search(search, api):
    def write(shown, query, _):
        is_hard = query % 11 == 0
        if shown == [1] or (shown == [2] and is_hard):
            return choice("", "content_filter")
        return choice(LABELS[(query + (is_hard and shown != [3])) % 2])

    api.write = write
    found = search(f"{api.flags} {API} --metric acc")
    assert found.record["winner_rows"] == [3]
    assert found.rows.index[[0, -1]].tolist() == [3, 1]
    assert found.rows.influence[2] == pytest.approx(found.rows.influence[4])

    api.write = lambda *_: choice("", "content_filter")
    with pytest.raises(IclError, match="unanswered"):
        search(f"{api.flags} {API} --name other")


def test_another_winner_on_much_the_same_examples_is_another_search(search):
    first = search(SMALL, ignoring())
    shutil.rmtree(next(Path("found").glob("*/.replies")))
    assert search(SMALL, ignoring(1)).record["other_searches"] == 1
    assert Path("found/searches", first.record["id"], "prompt.json").exists()
    write_rows(evaluation=41)
    assert search(SMALL, ignoring(1)).record["other_searches"] == 2


def test_the_random_prompts_go_by_the_usual_method_and_what_is_left_out_is_named(search):
    flags = "--rows 1 --wordings default --metadata icl_max_length=42,icl_calibration=none"
    flags += f" --methods channel,direct --instructions none --instructions '{'Take care. ' * 3}'"
    found = search(f"{flags} --limit 4", ignoring())
    assert "random prompts with method 'direct'" in found.printed
    assert "Left out method 'channel', instruction 'Take care." in found.printed


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--num_fewshot 0", "needs demonstrations"),
        ("--num_fewshot 2,4", "one prompt, for one model"),
        ("--num_fewshot 75", "needs 8 development rows"),
        ("--budget 100", "Give at least"),
        ("--metadata icl_calibration=batch", "Use icl_calibration=pool"),
        ("--metadata icl_select=bm25", "one prompt for all queries"),
        ("--metadata icl_seeds=1", "One random prompt"),
        ("--metadata icl_max_length=30", "do not fit the window"),
        ("--metric log_loss", "Give --metric acc or macro_f1"),
        ("--methods curve", "go by 'curve'"),
        ("--wordings 'Q: {label} {input}'", "one {input} and then one {label}"),
        ("--rows 1,2,999", "--rows has 999"),
        ("--rows 1,2 --num_fewshot 3", "fewer than k = 3"),
    ],
)
def test_refusals_come_before_the_model_is_asked(search, flags, message):
    with pytest.raises(IclError, match=message):
        search(flags, lm := ignoring())
    assert not lm.asked


def test_a_file_of_the_users_is_not_replaced(search):
    Path("found").mkdir()
    Path("found/prompt.json").write_text("mine")
    with pytest.raises(IclError, match="would be replaced"):
        search(SMALL, ignoring())
    assert Path("found/prompt.json").read_text() == "mine"
