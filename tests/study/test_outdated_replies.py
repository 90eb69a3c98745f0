"""A stored result is computed again if its replies may have been misread, and only then."""

import json
from base64 import b64encode
from pathlib import Path

import pytest
from transformers import AutoTokenizer, GenerationConfig

from helpers.support import save, tiny_model, train_tokenizer, write_csv
from icl_tasks.experiments import scoring
from icl_tasks.harness import chat as chats
from icl_tasks.protocol.outcome import Outcome
from icl_tasks.results.reading import read_results
from icl_tasks.study.model import ModelSpec
from icl_tasks.study.run import run_study

TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}</>{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)
SERVER = {"model": "local-chat-completions", "model_args": "model=x,base_url=http://127.0.0.1/v1"}


@pytest.fixture
def folder(tmp_path):
    tokenizer = train_tokenizer()
    tokenizer.chat_template = TEMPLATE
    return save(tmp_path / "model", tiny_model(), tokenizer)


@pytest.fixture
def study(tmp_path, folder):
    def study(**flags):
        usual = {"datasets": "sample", "variants": "gold_labels", "methods": "generate", "limit": 2}
        usual |= {"num_fewshot": 2, "metadata": "icl_seeds=1", "model_args": {"pretrained": folder}}
        return run_study(output_path=tmp_path / "runs", **usual | flags)

    return study


def as_released(path, **changes):
    stored = json.loads(path.read_text()) | {"version": 2}
    path.write_text(json.dumps(stored | {key: stored[key] | own for key, own in changes.items()}))


@pytest.fixture
def is_reused(study, monkeypatch):
    """Stores a result in which each reply was read as `line`. No model writes anything."""

    def is_reused(line, **flags):
        def read(query, *_):
            return Outcome(query.options, query.answer, line.format(query.answer))

        class Silent:
            rank, world_size, tokenizer_name = 0, 1, ""

            def generate_until(self, requests):
                return [""] * len(requests)

            def apply_chat_template(self, messages, **arguments):
                return json.dumps(messages)

        with monkeypatch.context() as patch:
            patch.setattr(scoring, "read_reply", read)
            patch.setattr(ModelSpec, "load", lambda _: Silent())
            (path,) = study(**flags)
        assert study(**flags, dry_run=True) == [path]  # this release's own are always reused
        as_released(path)
        return study(**flags, dry_run=True) == [path]

    return is_reused


CHAT = {"apply_chat_template": True}


@pytest.mark.parametrize(
    ("line", "plain", "chat", "served"),
    [
        ("{}", True, True, True),
        ("I cannot tell", True, True, False),  # a server may have cut it off
        ("", True, False, False),
        ("**{}**", False, False, False),
        ("hmm{}", True, False, False),
    ],
)
def test_replies_that_may_have_been_misread_are_asked_for_again(
    is_reused, line, plain, chat, served
):
    found = [is_reused(line, **flags) for flags in ({}, CHAT, SERVER)]
    assert found == [plain, chat, served]


def test_any_off_label_reply_may_be_a_thought_if_special_tokens_mark_it(is_reused, folder):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(["<|channel>", "<channel|>"], special_tokens=True)
    tokenizer.save_pretrained(folder)
    assert not is_reused("thought", **CHAT)


@pytest.mark.parametrize(
    ("settings", "reused"),
    [({"no_repeat_ngram_size": 2}, False), ({"repetition_penalty": 2.0}, True)],
)
def test_a_text_that_was_not_greedy_is_written_again(is_reused, folder, settings, reused):
    GenerationConfig(**settings).save_pretrained(folder)
    assert is_reused("{}") == reused


def test_a_server_that_sampled_or_may_have_dropped_turns_is_asked_again(is_reused):
    hosted = {"model": "openai-chat-completions"}
    assert [is_reused("{}", **hosted, model_args=f"model=gpt-{n}") for n in (4, 3.5)] == [
        True,
        False,
    ]
    assert not is_reused("{}", **SERVER, metadata={"icl_instruction": "Label this. " * 900})


def test_scores_that_are_all_zero_are_computed_again(study):
    (path,) = study(methods="direct")
    as_released(path, predictions={"option_scores": b64encode(bytes(16)).decode()})
    stored = json.loads(path.read_text())
    del stored["scores"]["log_loss"]
    path.write_text(json.dumps(stored))
    assert len(read_results([path.parent])) == 1
    assert study(methods="direct", dry_run=True) == []


def test_the_report_has_only_the_result_with_the_fixed_date(study, folder, monkeypatch, tmp_path):
    Path(folder, "chat_template.jinja").write_text("{{ strftime_now('%Y') }}" + TEMPLATE)
    with monkeypatch.context() as patch:
        patch.setattr(chats, "DATE", chats.DATE.replace(year=2031))
        as_released(*study(methods="direct", **CHAT))
    new = study(methods="direct", **CHAT)
    assert len(list(tmp_path.rglob("*.icl.json"))) == 2
    assert [result.source for result in read_results([tmp_path / "runs"])] == new


def test_the_report_has_only_the_new_reading_of_a_file(study, tmp_path):
    def run(spelling):
        rows = [("text", "label"), *((f"{spelling} {n}", "ab"[n % 2]) for n in range(20))]
        return study(methods="direct", datasets=write_csv(tmp_path / "own.csv", rows))

    as_released(*run("z³y"))
    new = run("zły")
    assert [r.source for r in read_results([tmp_path / "runs"]) if not r.superseded] == new
