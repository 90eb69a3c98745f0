"""`icl-eval search`, on made-up models whose good prompts are known."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from helpers.chat_server import choice, serve
from helpers.reports import read_report
from helpers.searches import FIXED, HELD_OUT, MadeUp, luck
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


def test_a_chat_api_is_sent_the_messages_of_the_prompt(search, monkeypatch, tiny, tokenizer):
    for server in serve(monkeypatch, tiny, tokenizer):
        server.answers = {"item": ""}
        server.respond = lambda asked, _: choice(
            *(("", "length") if luck(asked) < 0.03 else (("no", "yes")[luck(1, asked) < 0.5],))
        )
        model = f"--model local-chat-completions --model_args model=m,base_url={server.url}/chat"
        flags = "--num_fewshot 2 --wordings default --budget 25000 --limit 4"
        found = search(f"{model} {flags} --system_instruction Hello")
        sent = json.dumps(found.prompt["messages"]).replace("{input}", "item 1000")
        assert found.prompt["messages"][0] == {"role": "system", "content": "Hello"}
        queries = {asked["messages"][-1]["content"] for asked in server.seen}
        query = next(text for text in queries if int(text.split()[-1]) >= HELD_OUT)
        assert json.loads(sent.replace("item 1000", query)) in [a["messages"] for a in server.seen]
        assert found.prompt["text"].endswith("\n\n\n{input}\n")
        assert found.record["influence_measure"] == "macro-F1"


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
        ("--methods curve", "not by 'curve'"),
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
