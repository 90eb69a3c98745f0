"""Tokenising in pieces gives the tokens of the whole text."""

import functools
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from helpers.support import train_tokenizer
from icl_tasks.data.spec import BUNDLE
from icl_tasks.harness.piecewise import piecewise

PROSE = (BUNDLE / "sample/pool.tsv").read_text()
ODDITIES = ["  ", "\n", ".\n\n\n", " \n ", "'s", "1234567", "é", "e\u0301", "日本語", "🙂", "\t"]
ODDITIES += ["<|end|>", "<|endoftext|>", "<|im_", "start|>", "a" * 150, " " * 40]


def sentencepiece_like(model, trainer, pre_tokenizer, lines):
    tokenizer = Tokenizer(model)
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.Prepend(" ")])
    if pre_tokenizer:
        tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.train_from_iterator(lines, trainer)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer)


def with_a_phrase():
    tokenizer = train_tokenizer()
    tokenizer.add_tokens([PROSE[200:400].split("\n")[1][:70]])
    return tokenizer


SIZES = {"vocab_size": 500, "special_tokens": ["<unk>"], "show_progress": False}
MAKERS = {
    "gpt2": lambda: AutoTokenizer.from_pretrained("gpt2"),
    "SmolLM2": lambda: AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M"),
    "merges newlines": lambda: train_tokenizer(merges_newline=True),
    "adds BOS": lambda: train_tokenizer(template="<|end|> $A"),
    "adds EOS": lambda: train_tokenizer(template="$A <|end|>"),
    "added phrase": with_a_phrase,
    "tokens span words": lambda: sentencepiece_like(
        models.BPE(unk_token="<unk>"), trainers.BpeTrainer(**SIZES), None, PROSE.splitlines()
    ),
    "unigram": lambda: sentencepiece_like(
        models.Unigram(),
        trainers.UnigramTrainer(unk_token="<unk>", **SIZES),
        pre_tokenizers.Metaspace(),
        PROSE.splitlines(),
    ),
}


@functools.cache
def encoders(name):
    tokenizer = MAKERS[name]()
    return tokenizer.encode, piecewise(tokenizer, tokenizer.encode)


@pytest.mark.parametrize("name", MAKERS)
@settings(max_examples=150)
@given(seed=st.integers(0, 10**9))
def test_same_tokens(name, seed):
    rng = random.Random(seed)
    starts = (rng.randrange(len(PROSE)) for _ in range(rng.randrange(12)))
    text = "".join(PROSE[i : i + rng.randrange(120)] + rng.choice(ODDITIES) for i in starts)
    whole, in_pieces = encoders(name)
    assert in_pieces(text) == whole(text)


def test_a_common_start_is_tokenised_once(monkeypatch):
    tokenizer, lengths = train_tokenizer(), []
    whole = tokenizer.encode
    monkeypatch.setattr(
        tokenizer, "encode", lambda text, **more: lengths.append(len(text)) or whole(text, **more)
    )
    encode = piecewise(tokenizer, tokenizer.encode)
    encode(PROSE + "One ending.")
    lengths.clear()
    assert encode(PROSE + "Another ending.") == whole(PROSE + "Another ending.")
    assert sum(lengths) < 300 < len(PROSE) / 10
