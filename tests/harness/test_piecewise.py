"""Tokenising in pieces gives the tokens of the whole text."""

import functools
import random
from hashlib import sha256

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from helpers.support import train_tokenizer
from icl_tasks.data.spec import BUNDLE
from icl_tasks.harness.piecewise import Piecewise
from icl_tasks.harness.tokenizer import HarnessTokenizer
from icl_tasks.protocol.tokens import make_request

PROSE = (BUNDLE / "sample/pool.tsv").read_text()
ODDITIES = ["  ", "\n", ".\n\n\n", " \n ", "'s", "1234567", "é", "e\u0301", "日本語", "🙂", "\t"]
ODDITIES += ["<|end|>", "<|endoftext|>", "<|im_", "start|>", "a" * 150, " " * 40, "▁ a"]
ODDITIES += [" .\n", "?!\n", "12\n", "_\n", "<|end|>\n", "'\n\n", "." * 30 + "\n", "\r\n"]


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
    return (
        tokenizer.encode,
        Piecewise(tokenizer, tokenizer.encode),
        HarnessTokenizer(tokenizer, None, False),
    )


def odd_text(rng):
    starts = (rng.randrange(len(PROSE)) for _ in range(rng.randrange(12)))
    return "".join(PROSE[i : i + rng.randrange(120)] + rng.choice(ODDITIES) for i in starts)


@pytest.mark.parametrize("name", MAKERS)
@settings(max_examples=150)
@given(seed=st.integers(0, 10**9))
def test_same_tokens(name, seed):
    text = odd_text(random.Random(seed))
    whole, in_pieces, _ = encoders(name)
    assert list(in_pieces(text)) == whole(text)


@pytest.mark.parametrize("name", sorted(MAKERS.keys() - {"adds EOS"}))
@settings(max_examples=150)
@given(seed=st.integers(0, 10**9))
def test_a_shared_prefix_changes_no_request(name, seed):
    rng = random.Random(seed)
    whole, _, tokenizer = encoders(name)
    text = odd_text(rng) + "end"
    opening, end = sorted(rng.randrange(len(text)) for _ in range(2))
    prefix = tokenizer.prefix_of(text[:opening])
    shared = make_request(text[len(prefix.text) : end], text[end:], tokenizer, prefix)
    alone = make_request(text[:end], text[end:], tokenizer)
    assert (shared.arguments, shared.length) == (alone.arguments, alone.length)
    assert shared.continuation_tokens == alone.continuation_tokens
    assert shared.prefix.sha256(shared.rest) == sha256(alone.context.encode()).hexdigest()
    assert not shared.tail or list(shared.prefix.tokens + shared.tail) == whole(text)


def test_a_tokenizer_that_was_left_padding_and_truncating_gives_whole_tokens():
    tokenizer = train_tokenizer()
    expected, encode = tokenizer.encode(PROSE[:500]), Piecewise(tokenizer)
    tokenizer.pad_token = tokenizer.eos_token
    tokenizer(["a"], padding="max_length", truncation=True, max_length=3)
    assert list(encode(PROSE[:500])) == expected


@pytest.mark.parametrize(("name", "times"), [("gpt2", 1), ("unigram", 2), ("merges newlines", 3)])
def test_labels_after_punctuation_keep_the_prefix_and_share_the_input(tokenised, name, times):
    tokenizer = HarnessTokenizer(MAKERS[name](), None, False)
    opening = "A fine film.\npositive\n\n\n"
    prefix, query = tokenizer.prefix_of(opening), "The plot " + "goes on and " * 6 + "ends."
    context, labels = (
        opening[len(prefix.text) :] + query,
        ["\nbad", "\ngood", "\nnot bad", "\nnot good"],
    )
    tokenised.clear()
    assert all(make_request(context, label, tokenizer, prefix).tail for label in labels)
    assert sum(length > len(query) / 2 for length in tokenised) == times


def test_a_common_start_is_tokenised_once(tokenised):
    tokenizer = train_tokenizer()
    encode = Piecewise(tokenizer, tokenizer.encode)
    encode(PROSE + "One ending.")
    tokenised.clear()
    found = encode(PROSE + "Another ending.")
    assert 0 < sum(tokenised) < 300 < len(PROSE) / 10
    assert list(found) == tokenizer.encode(PROSE + "Another ending.")
