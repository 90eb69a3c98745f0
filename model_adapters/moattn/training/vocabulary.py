"""A recipe's tokenizer: a published one, or a byte-level BPE trained on the corpus."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from icl_tasks.errors import IclError, brief
from model_adapters.moattn.training.passages import split_sources
from model_adapters.moattn.training.recipe import Recipe
from model_adapters.moattn.training.sources import END, TextSource

_END_TOKEN = "<|endoftext|>"
_SAMPLED_PASSAGES = 2000


def make_tokenizer(recipe: Recipe, sources: Sequence[TextSource]) -> Any:
    """Loads the tokenizer that the recipe names, or trains one of the size that it gives."""
    named = recipe.pretrained or recipe.tokenizer
    if isinstance(named, int):
        return _train(named, _sample(sources, recipe))
    try:
        tokenizer: Any = AutoTokenizer.from_pretrained(str(named))
    except Exception as error:
        raise IclError(
            f"No tokenizer could be loaded from {named!r} ({brief(error)}). Check the name."
        ) from None
    # transformers makes an empty tokenizer for a folder that has none.
    if tokenizer.eos_token_id is None or not tokenizer.encode("a text", add_special_tokens=False):
        raise IclError(f"{named!r} has no tokenizer with an end-of-text token. Name another.")
    return tokenizer


def _sample(sources: Sequence[TextSource], recipe: Recipe) -> Iterator[str]:
    """Yields the start of each source, less the held-out text, which it would flatter to know."""
    for passages in split_sources(sources, recipe):
        for passage in islice(passages, math.ceil(_SAMPLED_PASSAGES / len(sources))):
            if not passage.held_out:
                yield from passage.text.split(END)


def _train(size: int, texts: Iterator[str]) -> Any:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=[_END_TOKEN],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token=_END_TOKEN, eos_token=_END_TOKEN
    )
