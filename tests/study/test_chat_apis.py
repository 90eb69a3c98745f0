"""The generate method through the harness's API back ends, against a server of our own."""

import itertools
import json
import socket
import subprocess
import sys
import threading
import time
import zlib
from collections import Counter
from email.utils import formatdate
from pathlib import Path
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

import icl_tasks
from helpers.chat_server import KEY, choice, error, serve
from helpers.support import evaluate
from icl_tasks.cli.main import app
from icl_tasks.data.spec import BUNDLE
from icl_tasks.errors import IclError
from icl_tasks.harness import api_calls
from icl_tasks.results.store import read_file
from icl_tasks.study.run import run_study

CHAT = "local-chat-completions"
TASK = "icl_random_labels_sample_generate"
FAILURES = {
    "status 500": lambda _: 500,
    "answered .*overloaded": lambda _: {"error": {"message": "overloaded"}},
    "answered .*choices": lambda _: {"choices": []},
    "JSON": lambda _: b"<html>",
}
UNANSWERED = {
    "length": lambda _: choice("", "length"),
    "length after an answer": lambda answer: choice(answer, "length"),
    "length with null": lambda _: choice(None, "length"),
    "an open thought": lambda answer: choice(f"<think>{answer}"),
    "only a thinking block": lambda _: {
        "content": [{"type": "thinking", "thinking": "hm"}],
        "stop_reason": "max_tokens",
    },
    "abort": lambda _: choice("", "abort"),
    "refusal": lambda _: choice("", refusal="I cannot help."),
    "filter": lambda _: choice("", "content_filter"),
    "filter with 400": lambda _: error(400, "Triggered the content management policy"),
    "null": lambda _: choice(None),
    "tool call": lambda _: choice("", "tool_calls"),
}


@pytest.fixture
def server(monkeypatch, tiny, tokenizer):
    yield from serve(monkeypatch, tiny, tokenizer)


@pytest.fixture
def waits(monkeypatch):
    """The seconds of each wait between tries, which then takes no time."""
    waits = []

    class Event(threading.Event):
        def wait(self, timeout=None):
            waits.append(timeout)

    monkeypatch.setattr(api_calls, "threading", SimpleNamespace(Lock=threading.Lock, Event=Event))
    return waits


@pytest.fixture
def arguments(server):
    return {"model": "x", "base_url": f"{server.url}/chat/completions", "max_retries": 1}


@pytest.fixture
def study(arguments, tmp_path):
    def study(model=CHAT, added=None, **flags):
        usual = {"datasets": "sample", "variants": "random_labels", "methods": "generate"}
        usual |= {"limit": 4, "num_fewshot": 2, "metadata": {"icl_seeds": [1]}}
        given = {k: v for k, v in (arguments | (added or {})).items() if v is not None}
        files = run_study(model=model, model_args=given, output_path=tmp_path, **usual | flags)
        return [read_file(file) for file in files]

    return study


def test_a_chat_server_runs_to_a_report_and_is_not_asked_again(server, study, tmp_path, capsys):
    assert study(dry_run=True) == server.seen == []
    (result,) = study(added={"auth_token": KEY})
    assert (result.scores["acc"], result.scores["off_label"], result.scores["empty"]) == (1, 0, 0)
    assert result.record.icl_max_length is None
    asked = server.seen[0]
    roles = [message["role"] for message in asked["messages"]]
    assert roles == ["user", "assistant", "user", "assistant", "user"]
    assert asked["messages"][0]["content"].startswith(result.record.instruction)
    assert all(option in result.record.instruction for option in server.answers.values())
    assert (asked["temperature"], "stop" in asked) == (0, False)
    assert [again.source for again in study()] == [result.source]
    assert len(server.seen) == 4
    printed = "".join(capsys.readouterr())
    assert printed.count("fit nothing to a window") == 1
    report = CliRunner().invoke(app, ["report", str(tmp_path), "--output_path", f"{tmp_path}/r"])
    assert report.exit_code == 0
    assert "generate" in (tmp_path / "r/scores.csv").read_text()
    stored = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert KEY not in printed + report.output + stored.decode(errors="replace")


@pytest.mark.parametrize("concurrent", [1, 4])
def test_reasoning_is_not_scored_and_other_replies_are_counted(server, study, concurrent):
    forms = itertools.cycle(["<think>\nno\n</think>\n\n{}.", "", " ", "Perhaps {}"])
    server.reply = lambda answer: choice(next(forms).format(answer))
    (result,) = study(added={"num_concurrent": concurrent})
    assert [result.scores[name] for name in ("acc", "empty", "off_label")] == [0.25, 0.5, 0.75]


def query(asked):
    return asked["messages"][-1]["content"]


def from_call(number, server, reply):
    server.reply = lambda answer: (reply if len(server.seen) >= number else choice)(answer)


@pytest.mark.parametrize("form", UNANSWERED)
def test_a_query_with_no_finished_reply_is_in_no_score(server, study, form):
    def respond(asked, answer):
        return (UNANSWERED[form] if query(asked) == query(server.seen[0]) else choice)(answer)

    server.respond = respond
    (result,) = study(limit=6, metadata={"icl_seeds": [1, 2, 3, 4, 5]}, num_fewshot=1)
    assert (result.scores["acc"], result.scores["off_label"], result.scores["empty"]) == (1, 0, 0)
    assert result.scores["unanswered"] == pytest.approx(1 / 6)


@pytest.mark.parametrize("concurrent", [1, 4])
def test_a_reply_that_was_cut_off_gets_more_room(server, study, concurrent):
    def respond(asked, answer):
        if asked["max_tokens"] > 4000:
            return error(400, "This model's maximum context length is 4096 tokens.")
        return choice(answer) if asked["max_tokens"] > 3000 else choice("Let me see", "length")

    server.respond = respond
    (result,) = study(added={"num_concurrent": concurrent})
    assert (result.scores["acc"], "unanswered" in result.scores) == (1, False)
    rooms = [asked["max_tokens"] for asked in server.seen if query(asked) == query(server.seen[0])]
    assert rooms == [512, 2048, 8192, 5120, 3584]


@pytest.mark.parametrize("status", [500, 504, 429, 401])
def test_a_reply_that_loops_until_the_server_fails_is_unanswered(server, study, waits, status):
    def respond(asked, answer):
        if query(asked) != query(server.seen[0]):
            return choice(answer)
        return status if asked["max_tokens"] > 4000 else choice("hm hm", "length")

    server.respond = respond
    if status < 500:
        with pytest.raises(IclError, match=f"status {status}"):
            study(limit=5)
    else:
        assert study(limit=5)[0].scores["unanswered"] == 0.2


def test_after_too_many_unanswered_calls_the_answered_ones_are_all_kept(server, study):
    def respond(asked, answer):
        if len(server.seen) > 6:
            return choice(None)
        return choice("", "length") if asked["max_tokens"] == 512 else choice(answer)

    server.respond = respond
    with pytest.raises(IclError, match="unanswered"):
        study()
    server.respond, paid = lambda _, answer: choice(answer), len(server.seen)
    assert (study()[0].scores["acc"], len(server.seen)) == (1, paid + 1)


def test_half_a_character_is_a_wrong_answer(server, study):
    from_call(4, server, lambda _: choice("\ud83d"))
    assert study()[0].scores["off_label"] == 0.25


@pytest.mark.parametrize(
    "fixed", [{"icl_max_gen_toks": 64}, {"icl_request": {"max_completion_tokens": 64}}]
)
def test_a_room_that_the_user_fixed_stays(server, study, fixed):
    server.reply = UNANSWERED["length"]
    with pytest.raises(IclError, match=r"unanswered.*cut off.*icl_max_gen_toks"):
        study(metadata=fixed)
    rooms = {value for asked in server.seen for key, value in asked.items() if "tokens" in key}
    assert rooms == {64}


def test_replies_that_are_cut_off_under_one_variant_invent_no_effect(server, study, tmp_path):
    def respond(asked, answer):
        pairs = zip(asked["messages"][2::2], asked["messages"][3::2], strict=False)
        is_misled = any(truth[a["content"]] != b["content"] for a, b in pairs)
        luck = zlib.crc32(query(asked).encode()) % 100
        if is_misled and luck < 15:
            return choice("<think>The labels look odd", "length")
        return choice(answer if luck % 4 else "neither")

    rows = (BUNDLE / "sample/pool.tsv").read_text().splitlines()
    truth = dict(row.split("\t")[::-1] for row in rows)
    server.respond = respond
    gold, random = study(variants="gold_labels,random_labels", limit=40, num_fewshot=6)
    assert "unanswered" not in gold.scores
    assert random.scores["unanswered"] > 0.05
    effects = icl_tasks.load(tmp_path).effects
    assert set(effects[effects.effect == "labels"].estimate) == {0}


@pytest.mark.parametrize(("bad", "fails"), [(4, False), (5, True)])
def test_more_than_a_fifth_unanswered_fails_the_task(server, study, bad, fails):
    server.reply = lambda answer: choice(answer if len(server.seen) <= 20 - bad else None)
    if fails:
        with pytest.raises(IclError, match=r"5 of its 20 calls were unanswered.* 20%"):
            study(limit=20)
        server.reply, paid = choice, len(server.seen)
        assert study(limit=20)[0].scores["acc"] == 1
        assert len(server.seen) == paid + bad
    else:
        assert study(limit=20)[0].scores["unanswered"] == 0.2


@pytest.mark.parametrize(("first_bad", "most_calls"), [(1, 5), (30, 44)])
def test_a_server_that_only_sends_null_stops_the_task_soon(server, study, first_bad, most_calls):
    from_call(first_bad, server, UNANSWERED["null"])
    with pytest.raises(IclError, match=r"in a row were unanswered.*null"):
        study(limit=100)
    assert len(server.seen) == most_calls


@pytest.mark.parametrize("concurrent", [1, 4])
@pytest.mark.parametrize("status", [400, 401, 404])
def test_a_fatal_error_stops_the_task_at_once(server, study, status, concurrent):
    from_call(10, server, lambda _: status)
    with pytest.raises(IclError, match=f"status {status}"):
        study(limit=100, added={"num_concurrent": concurrent, "max_retries": 3})
    assert len(server.seen) < 10 + 2 * concurrent


@pytest.mark.parametrize("concurrent", [1, 4])
@pytest.mark.parametrize("cause", FAILURES)
def test_a_failure_is_retried_and_a_lasting_one_loses_nothing(
    server, study, waits, tmp_path, capsys, caplog, cause, concurrent
):
    from_call(3, server, FAILURES[cause])
    with pytest.raises(IclError, match=cause) as raised:
        study(added={"num_concurrent": concurrent, "max_retries": 3})
    assert max(Counter(map(query, server.seen)).values()) == 3
    assert not list(tmp_path.rglob("*.json"))
    assert KEY not in str(raised.value) + "".join(capsys.readouterr()) + caplog.text
    replies, server.seen = iter([FAILURES[cause]]), []
    server.reply = lambda answer: next(replies, choice)(answer)
    assert study(added={"max_retries": 3})[0].scores["acc"] == 1
    assert len(server.seen) <= 4


@pytest.mark.parametrize("as_date", [False, True])
def test_a_rate_limit_is_waited_out(server, study, waits, as_date):
    def limited(answer):
        after = formatdate(time.time() + 100, usegmt=True) if as_date else "100"
        return error(429, Retry_After=after) if 4 <= len(server.seen) < 9 else choice(answer)

    server.reply = limited
    assert study()[0].scores["acc"] == 1
    assert waits == pytest.approx([100] * 5, abs=10)


def test_waits_grow_and_end(server, study, waits):
    server.reply = lambda _: 503
    with pytest.raises(IclError, match="status 503"):
        study()
    assert (len(waits), sorted(waits)) == (7, waits)
    assert waits[-1] > 30
    for final in (error(429, "insufficient_quota"), error(429, Retry_After="86400")):
        server.reply = lambda _, final=final: final
        with pytest.raises(IclError, match=r"quota|Run again after that"):
            study()
    assert len(waits) == 7


def test_a_higher_limit_pays_only_for_new_calls(server, study, tmp_path):
    study(limit=4)
    study(limit=6)
    assert len(server.seen) == 6
    assert [path.read_text() for path in tmp_path.rglob(".gitignore")] == ["*\n"]


def test_a_server_that_rejects_the_temperature_is_marked_as_sampled(server, study, capsys):
    rejection = error(400, "`temperature` is deprecated for this model.")
    server.respond = lambda asked, answer: rejection if "temperature" in asked else choice(answer)
    (result,) = study()
    assert (result.scores["acc"], result.record.sampled, len(server.seen)) == (1, True, 5)
    assert "sampled" in capsys.readouterr().out
    assert study(limit=3)[0].record.sampled  # all from kept replies
    with pytest.raises(IclError, match="deprecated"):
        study(metadata={"icl_request": {"temperature": 0.5}})


def test_an_error_that_only_quotes_the_temperature_is_no_reason_to_sample(server, study):
    server.respond = lambda asked, _: (
        422,
        {"unknown": "seed", "input": asked | {"messages": 0}},
        {},
    )
    with pytest.raises(IclError, match="icl_request can change a field"):
        study()
    assert len(server.seen) == 1


def test_an_error_that_stays_without_the_temperature_is_no_reason_to_sample(server, study):
    def respond(asked, answer):
        if asked["max_tokens"] > 4000:
            return error(400, "Too large: Params(max_tokens=8192, temperature=0.0)")
        return choice(answer) if asked["max_tokens"] > 3000 else choice("", "length")

    server.respond = respond
    (result,) = study()
    assert (result.scores["acc"], result.record.sampled) == (1, False)


def test_a_prompt_beyond_the_window_names_the_fix(server, study):
    server.reply = lambda _: error(400, "This model's maximum context length is 64 tokens.")
    with pytest.raises(IclError, match="Lower --num_fewshot"):
        study()


def test_an_answer_before_the_reasoning_is_read(server, study):
    server.reply = lambda answer: choice(f"{answer}\n\n<reasoning>It says so.</reasoning>")
    assert study()[0].scores["acc"] == 1


def test_content_in_blocks_is_read(server, study):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "neither"}]}
    server.reply = lambda answer: choice([thought, {"type": "text", "text": f"**{answer}**"}])
    assert study()[0].scores["acc"] == 1


def test_icl_request_reaches_the_server_and_is_part_of_the_result(server, study):
    request = {"reasoning_effort": "low", "seed": None, "extra": {"depth": 1}}
    (plain,), (changed,) = study(), study(metadata=f"icl_seeds=1,icl_request={json.dumps(request)}")
    assert {key: server.seen[-1].get(key) for key in request} == request
    assert ("seed" in server.seen[0], "seed" in server.seen[-1]) == (True, False)
    assert changed.record.icl_request == request
    assert (changed.source != plain.source, changed.record.sampled) == (True, False)


@pytest.mark.parametrize(
    ("name", "fix"),
    [
        ("enable_thinking", "chat_template_kwargs"),
        ("reasoning_effort", "icl_request"),
        ("max_gen_toks", "icl_max_gen_toks"),
    ],
)
def test_an_argument_that_would_not_reach_the_server_is_refused(
    server, study, arguments, name, fix
):
    given = arguments | {name: 1}
    with pytest.raises(IclError, match=f"{name} .* would not reach.*{fix}"):
        study(added=given, dry_run=True)
    with pytest.raises(IclError, match=f"{name} .* would not reach.*{fix}"):
        evaluate(CHAT, TASK, given, model_args=given, apply_chat_template=True, limit=1)
    assert not server.seen


def test_icl_request_is_refused_where_it_has_no_effect(study, tiny):
    request = {"icl_request": {"top_p": 0.5}}
    local = {"pretrained": tiny, "model": None, "base_url": None, "max_retries": None}
    with pytest.raises(IclError, match="would ignore it"):
        study("hf-icl", local, metadata=request)
    with pytest.raises(IclError, match="is for the generate method"):
        study("local-completions", {"tokenizer": tiny}, metadata=request, methods="direct")
    with pytest.raises(IclError, match="max_tokens=1 is too few"):
        study(metadata={"icl_request": {"max_tokens": 1}})
    with pytest.raises(IclError, match="without the fields model, messages"):
        study(metadata={"icl_request": {"messages": []}})


@pytest.mark.parametrize(
    ("window", "k", "words", "is_refused"),
    [
        (100, 16, 0, True),
        (4096, 16, 0, False),
        (512, 16, 20, True),
        (2048, 16, 70, True),
        (4096, 16, 70, False),
    ],
)
@pytest.mark.parametrize("filtered", [0, 1])
def test_a_server_that_drops_turns_is_refused(
    server, study, window, k, words, is_refused, filtered
):
    def respond(asked, answer):
        if len(server.seen) <= filtered:
            return UNANSWERED["filter with 400"](answer)
        sizes = [len(turn["content"].split()) + words for turn in reversed(asked["messages"])]
        read = max(total for total in itertools.accumulate(sizes) if total <= server.window)
        return choice(answer) | {"usage": {"prompt_tokens": read}}

    server.respond, server.window = respond, window
    if is_refused:
        with pytest.raises(IclError, match=r"read only \d+ tokens .* context window"):
            study(num_fewshot=k, limit=5)
        assert len(server.seen) <= 2 + filtered
        server.window = 4096
    assert study(num_fewshot=k, limit=5)[0].scores["k_used"] == k


@pytest.mark.parametrize("concurrent", [1, 4])
def test_a_refused_connection_is_an_error(study, tmp_path, concurrent):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/v1/chat/completions"
        with pytest.raises(IclError, match=r"Connect.*Error"):
            study(added={"base_url": url, "num_concurrent": concurrent})
    assert not list(tmp_path.rglob("*.json"))


def test_the_harness_alone_gives_the_same(server, study, arguments):
    def plain():
        flags = {"limit": 4, "num_fewshot": 2, "apply_chat_template": True}
        flags["gen_kwargs"] = {}  # as the command passes it
        return evaluate(CHAT, TASK, arguments | {"icl_seeds": [1]}, model_args=arguments, **flags)

    (ours,), theirs = study(), plain()
    assert theirs["results"][TASK]["acc,none"] == 1
    assert theirs["configs"][TASK]["metadata"]["instruction"] == ours.record.instruction
    assert server.seen[:4] == server.seen[4:]
    for server.reply in (*FAILURES.values(), *UNANSWERED.values()):
        with pytest.raises(IclError, match=r"call to the server failed|were unanswered"):
            plain()


def test_the_harness_keeps_replies_in_its_cache(server, arguments, tmp_path):
    def plain():
        flags = {"limit": 2, "apply_chat_template": True, "use_cache": str(tmp_path / "cache")}
        return evaluate(CHAT, TASK, arguments, model_args=arguments, **flags)["results"][TASK]

    from_call(8, server, lambda _: 401)
    with pytest.raises(IclError, match="API key"):
        plain()
    server.reply = choice
    assert (plain()["acc,none"], len(server.seen)) == (1, 11)


def test_a_method_that_needs_log_likelihoods_is_refused(server, study):
    with pytest.raises(IclError, match=r"^local-chat.* direct method .* Use --methods generate\.$"):
        study(methods="generate,direct")
    assert not server.seen


def test_a_name_under_pretrained_is_the_servers(server, study):
    study(added={"model": None, "pretrained": "y"}, fewshot_as_multiturn=False)
    assert [(asked["model"], len(asked["messages"])) for asked in server.seen] == [("y", 1)] * 4


def test_with_a_tokenizer_messages_are_fitted_to_the_window(server, study, tiny):
    (result,) = study(added={"tokenizer": tiny, "max_length": 400}, num_fewshot=16)
    assert result.scores["acc"] == 1
    assert 0 < result.scores["k_used"] < 16
    shown = [len(asked["messages"]) // 2 for asked in server.seen]
    assert sum(shown) / len(shown) == result.scores["k_used"]


@pytest.mark.parametrize("has_tokenizer", [True, False])
def test_a_completions_server_writes_too(server, study, tiny, has_tokenizer):
    added = {"base_url": f"{server.url}/completions", "tokenizer_backend": "none"}
    added |= {"tokenizer": tiny, "tokenizer_backend": "huggingface"} if has_tokenizer else {}
    (result,) = study("local-completions", added)
    assert result.scores["acc"] == 1
    assert result.record.icl_max_length == (1023 if has_tokenizer else None)
    assert "\n" in server.seen[0]["stop"]
    server.reply = lambda _: choice("a line without an end", "length")
    assert study("local-completions", added, num_fewshot=3)[0].scores["off_label"] == 1
    server.reply = lambda _: choice("", "abort")
    with pytest.raises(IclError, match="aborted"):
        study("local-completions", added, num_fewshot=1)


@pytest.mark.parametrize(
    "logprobs", [None, {"token_logprobs": [-0.5], "top_logprobs": [{"a": -0.5}]}]
)
@pytest.mark.parametrize("concurrent", [1, 4])
def test_a_server_that_ignores_echo_is_refused(server, study, tiny, logprobs, concurrent):
    server.reply = lambda _: {"choices": [{"index": 0, "text": "a", "logprobs": logprobs}]}
    added = {"base_url": f"{server.url}/completions", "tokenizer_backend": "huggingface"}
    added["num_concurrent"] = concurrent
    with pytest.raises(IclError, match="ignores `echo`"):
        study("local-completions", added | {"tokenizer": tiny}, methods="direct")
    assert len(server.seen) == 1


def test_scores_that_are_all_zero_are_refused(run):
    with pytest.raises(IclError, match=r"Every log-likelihood .* is 0"):
        run(rule=lambda *_: 0.0)


def test_without_the_harnesss_api_extra_the_fix_is_named(study, monkeypatch):
    monkeypatch.setattr("lm_eval.models.api_models.find_spec", lambda _: None)
    with pytest.raises(IclError, match=r"needs a package .*pip install lm-eval\[api\]"):
        study()


@pytest.mark.parametrize(("model", "temperature"), [("gpt-5", 1), ("qwen2.5", 0)])
def test_only_a_model_that_must_sample_does(server, study, capsys, model, temperature):
    (result,) = study("openai-chat-completions", {"model": model})
    assert (server.seen[0]["temperature"], result.record.sampled) == (temperature, temperature == 1)
    assert ("are sampled" in capsys.readouterr().err) == result.record.sampled


@pytest.mark.parametrize("concurrent", [1, 4])
def test_anthropics_blocks_make_one_reply(server, study, concurrent):
    def blocks(answer):
        texts = [{"type": "text", "text": part} for part in (answer[:2], answer[2:])]
        return {"content": next(kept) * [{"type": "thinking", "thinking": "no"}, *texts]}

    kept, server.reply = itertools.cycle([True, False]), blocks
    added = {"base_url": f"{server.url}/messages", "num_concurrent": concurrent}
    (result,) = study("anthropic-chat", added)
    assert (result.scores["acc"], result.scores["empty"]) == (0.5, 0.5)
    assert "null" not in json.dumps(server.seen[0].get("stop_sequences", []))
    server.reply = lambda _: {"content": [], "stop_reason": "refusal"}
    with pytest.raises(IclError, match="refused"):
        study("anthropic-chat", added, num_fewshot=1)


def test_after_a_kill_only_the_calls_in_flight_are_paid_for_again(
    server, study, arguments, tmp_path
):
    def respond(asked, answer):
        if len(server.seen) >= 57 and not killed.is_set():
            child.kill()
        is_long = zlib.crc32(query(asked).encode()) % 3 == 0 and asked["max_tokens"] == 512
        return choice("", "length") if is_long else choice(answer)

    killed, server.respond, server.handle_error = threading.Event(), respond, lambda *_: None
    added = {"num_concurrent": 4}
    flags = "--variants random_labels --methods generate --limit 100 --num_fewshot 2"
    command = f"run --model {CHAT} --datasets sample {flags} --metadata icl_seeds=1"
    more = ["--model_args", json.dumps(arguments | added), "--output_path", tmp_path]
    child = subprocess.Popen([Path(sys.executable).with_name("icl-eval"), *command.split(), *more])
    assert child.wait() < 0
    killed.set()
    assert study(added=added, limit=100)[0].scores["acc"] == 1
    assert len(server.seen) - len({json.dumps(asked) for asked in server.seen}) <= 4
