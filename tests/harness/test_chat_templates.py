"""Where a label is scored in each shape of chat template, and how a local model's reply is read."""

import time

import pytest
import torch
from lm_eval.models.huggingface import HFLM
from transformers import AutoTokenizer

from helpers.support import END, StandIn, evaluate, save, tiny_model, train_tokenizer
from icl_tasks.errors import IclError
from model_adapters.hf_icl import SharedPrefixLM

TASK = "icl_gold_labels_sample"
WRITTEN = TASK + "_generate"
EMPTY = "<think>\n\n</think>\n\n"
FINAL = "<|channel|>final<|message|>"
NO_THOUGHT = "<|channel>thought\n<channel|>"

# What follows the assistant's tag: in an earlier reply, in the last, and in the generation
# prompt. Then what must precede the label. Every template that trl ships has one of these shapes.
SHAPES = {
    "ChatML, Llama 3, Gemma, Phi, Cohere": ("\n", "\n", "\n", "\n"),
    "Mistral, SmolVLM": (" ", " ", "", " "),
    "a space in the generation prompt only": ("", "", " ", ""),
    "gpt-oss": (FINAL, FINAL, "", FINAL),
    "Muse, Inkling": (" to=user<|m|>", " to=user<|m|>", "", " to=user<|m|>"),
    "Qwen 3": ("\n", "\n" + EMPTY, "\n", "\n" + EMPTY),
    "Qwen 3.5": ("\n", "\n" + EMPTY, "\n<think>\n", "\n" + EMPTY),
    "Qwen 3.5 without thinking": ("\n", "\n" + EMPTY, "\n" + EMPTY, "\n" + EMPTY),
    "DeepSeek R1": ("", "", "<think>\n", EMPTY),
    "DeepSeek V3.1, Laguna": ("</think>", "</think>", "</think>", "</think>"),
    "DeepSeek V4, GLM 5.1": ("</think>", "<think></think>", "<think>", "<think></think>"),
    "GLM 4.5": ("\n<think></think>\n", "\n<think></think>\n", "", "\n<think></think>\n"),
    "GLM 4.7": ("</think>", "</think>", "<think>", "</think>"),
    "Nemotron": ("\n<think></think>", "\n<think></think>", "\n<think>\n", "\n<think></think>"),
    "OLMo 3, LFM 2.5": ("\n", "\n", "\n<think>", "\n<think></think>"),
    "Gemma 4 without thinking": ("\n", "\n", "\n" + NO_THOUGHT, "\n" + NO_THOUGHT),
    "a thought with marks of its own": ("\n", "\n", "\n<scratchpad>\n", "\n"),
}


def template(earlier="\n", last="\n", prompt="\n", text="m.content"):
    return (
        "{% for m in messages %}<{{ m.role }}>{% if m.role == 'assistant' %}"
        f"{{{{ {last!r} if loop.last else {earlier!r} }}}}{{% endif %}}{{{{ {text} }}}}</>"
        "{% endfor %}{% if add_generation_prompt %}"
        f"<assistant>{{{{ {prompt!r} }}}}{{% endif %}}"
    )


class Templated(StandIn):
    apply_chat_template, chat_template_args = HFLM.apply_chat_template, {}


@pytest.fixture
def scored(tiny):
    def scored(source, **flags):
        """The text of the first request, and the task's record."""
        lm = Templated(tiny)
        lm.tokenizer.chat_template = source
        flags = {"apply_chat_template": True, "num_fewshot": 2, "limit": 1} | flags
        output = evaluate(lm, TASK, {"pretrained": tiny, "icl_seeds": 1}, **flags)
        return "".join(lm.pairs[0]), output["configs"][TASK]["metadata"]

    return scored


@pytest.mark.parametrize("multiturn", [True, False])
@pytest.mark.parametrize("name", SHAPES)
def test_a_label_is_scored_where_a_reply_stands(scored, name, multiturn):
    *openings, expected = SHAPES[name]
    text, _ = scored(template(*openings), fewshot_as_multiturn=multiturn)
    assert text.rpartition("</><assistant>")[2] == expected + "negative"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("m.content[0].text", "leaves out the text"),  # Idefics and LLaVA take lists of parts
        ("m.content[0].text.strip()", "cannot be applied"),
        ("m.content if loop.last", "leaves out the text"),
    ],
)
def test_a_template_that_does_not_show_the_examples_is_refused(scored, text, reason):
    with pytest.raises(IclError, match=reason):
        scored(template(text=text))


def test_a_template_gets_one_recorded_date(scored, monkeypatch, tiny):
    dated = "Today is {{ strftime_now('%d %b %Y, %H:%M') }}." + template()
    runs = []
    with monkeypatch.context() as patch:
        for zone in ("WEST+12", "EAST-14"):
            patch.setenv("TZ", zone)
            time.tzset()
            runs.append(scored(dated))
    time.tzset()
    (text, record), again = runs
    assert (text, record) == again
    assert (text[:28], record["chat_date"]) == ("Today is 01 Jan 2026, 00:00.", "2026-01-01")
    assert "chat_date" not in scored(template())[1]
    elsewhere = AutoTokenizer.from_pretrained(tiny).apply_chat_template(
        [{"role": "user", "content": ""}], chat_template="{{ strftime_now('%s') }}", tokenize=False
    )
    assert int(elsewhere) == pytest.approx(time.time(), abs=600)


def scripted(folder, pieces, special, prompt="\n", window=1024):
    """A chat model that writes `pieces`, one token each, after any prompt, and ends its turn."""
    tokenizer = train_tokenizer()
    tokenizer.add_tokens(special, special_tokens=True)
    tokenizer.add_tokens([piece for piece in pieces if piece not in special])
    tokenizer.chat_template = template(prompt=prompt)
    chain = [tokenizer.encode(prompt)[-1], *tokenizer.convert_tokens_to_ids([*pieces, END])]
    sizes = {"vocab_size": len(tokenizer), "hidden_size": 128, "num_hidden_layers": 1}
    model = tiny_model("llama", window=window, tie_word_embeddings=False, **sizes)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.fill_(float("norm" in name))
        for step in range(len(chain) - 1):
            model.model.embed_tokens.weight[chain[step], step] = 1
            model.lm_head.weight[chain[step + 1], step] = 9
    return save(folder, model, tokenizer)


def written(lm, folder, settings=(), **flags):
    metadata = {"pretrained": folder, "icl_seeds": 1, **dict(settings)}
    output = evaluate(
        lm, WRITTEN, metadata, apply_chat_template=True, num_fewshot=1, limit=2, **flags
    )
    return {sample["doc"]["outcomes"][0]["prediction"] for sample in output["samples"][WRITTEN]}


@pytest.mark.parametrize("back_end", [SharedPrefixLM, HFLM])
@pytest.mark.parametrize(
    "pieces",
    [
        ["[THINK]", "negative", "[/THINK]", "positive"],
        ["<|channel>", "thought\nnegative", "<channel|>", "positive"],
        ["<|channel|>", "final", "<|message|>", "positive"],
        ["<|ponder|>", "negative", "<|speak|>", "positive"],
    ],
    ids=lambda pieces: pieces[0],
)
def test_a_thought_between_special_tokens_is_not_the_answer(tmp_path, back_end, pieces):
    folder = scripted(tmp_path, pieces, pieces[::2])
    assert written(back_end(folder, device="cpu", batch_size=2), folder) == {"positive"}


@pytest.mark.parametrize("as_id", [False, True])
def test_think_end_token_ends_a_thought_that_the_template_opened(tmp_path, as_id):
    folder = scripted(tmp_path, ["negative", "@done", "positive"], [], prompt="<think>\n")
    end = AutoTokenizer.from_pretrained(folder).convert_tokens_to_ids("@done") if as_id else "@done"
    for _ in range(2):  # the second run reads the cache
        lm = SharedPrefixLM(folder, device="cpu", think_end_token=end)
        assert written(lm, folder, use_cache=str(tmp_path / "cache")) == {"positive"}
        assert lm.think_end_token == end


@pytest.mark.parametrize("back_end", [SharedPrefixLM, HFLM])
def test_a_long_thought_gets_more_room_unless_that_is_fixed(tmp_path, back_end):
    thought = [f"@{step};" for step in range(100)]
    folder = scripted(tmp_path, ["<|a|>", *thought, "<|b|>", "positive"], ["<|a|>", "<|b|>"])
    lm = back_end(folder, device="cpu")
    assert written(lm, folder, {"icl_max_length": 300}) == {"positive"}  # at first 75 tokens
    with pytest.raises(IclError, match=r"2 of its 2 calls were unanswered.*icl_max_gen_toks"):
        written(lm, folder, {"icl_max_gen_toks": 75})


def test_a_thought_that_outlasts_the_window_fails_the_task(tmp_path):
    folder = scripted(tmp_path, ["@on"], [], prompt="<think>\n", window=250)
    with pytest.raises(IclError, match=r"cut off.*larger window.*enable_thinking=False"):
        written(SharedPrefixLM(folder, device="cpu"), folder)


def test_stock_hf_is_told_of_hf_icl_once(tiny, caplog):
    for back_end, count in ((SharedPrefixLM, 0), (HFLM, 1)):
        lm = back_end(tiny, device="cpu")
        evaluate(lm, [TASK, "icl_no_demos_sample"], {"pretrained": tiny}, limit=1, num_fewshot=1)
        assert caplog.text.count("--model hf-icl gives the same scores") == count
