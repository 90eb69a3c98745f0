"""The generate method through the harness's API back ends, against a server of our own."""

import itertools
import json
import socket

import pytest
from typer.testing import CliRunner

from helpers.chat_server import KEY, choice, serve
from helpers.support import evaluate
from icl_tasks.cli.main import app
from icl_tasks.errors import IclError
from icl_tasks.results.store import read_file
from icl_tasks.study.run import run_study

CHAT = "local-chat-completions"
TASK = "icl_random_labels_sample_generate"
FAULTS = {
    "500": lambda _: 500,
    "the server answered .*overloaded": lambda _: {"error": {"message": "overloaded"}},
    "content_filter": lambda _: choice("", "content_filter"),
    "None ended with stop": lambda _: choice(None),
    "raise icl_max_gen_toks": lambda _: choice(None, "length"),
    "the server answered .*choices": lambda _: {"choices": []},
    "JSON|mimetype|Expecting value": lambda _: b"<html>",
}


@pytest.fixture
def server(monkeypatch, tiny, tokenizer):
    yield from serve(monkeypatch, tiny, tokenizer)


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
        return [read_file(file).result for file in files]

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


@pytest.mark.parametrize("concurrent", [1, 4])
@pytest.mark.parametrize("cause", FAULTS)
def test_one_failed_call_is_an_error(server, study, tmp_path, capsys, caplog, cause, concurrent):
    replies = iter([choice, FAULTS[cause]])
    server.reply = lambda answer: next(replies, choice)(answer)
    with pytest.raises(IclError, match=cause) as error:
        study(added={"num_concurrent": concurrent})
    assert not list(tmp_path.rglob("*.json"))
    assert KEY not in str(error.value) + "".join(capsys.readouterr()) + caplog.text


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
    for cause, server.reply in FAULTS.items():
        with pytest.raises(Exception, match=cause):
            plain()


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
    for cause, server.reply in FAULTS.items():
        with pytest.raises(IclError, match=cause):
            study("local-completions", added, limit=1)


def test_without_the_harnesss_api_extra_the_fix_is_named(study, monkeypatch):
    monkeypatch.setattr("lm_eval.models.api_models.find_spec", lambda _: None)
    with pytest.raises(IclError, match=r"needs a package .*pip install lm-eval\[api\]"):
        study()


def test_a_temperature_that_the_harness_raises_gets_a_warning(study, capsys):
    (result,) = study("openai-chat-completions", {"model": "gpt-5"})
    assert result.scores["acc"] == 1
    assert "temperature 1" in capsys.readouterr().err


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
    with pytest.raises(IclError, match="refusal"):
        study("anthropic-chat", added, limit=2)
