"""The corpus as tokens on disk, so that any step's batch can be read without those before it."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm
from transformers import AutoTokenizer, GPT2Tokenizer

from icl_tasks.errors import IclError, brief
from model_adapters.moattn.training.recipe import Recipe
from model_adapters.moattn.training.sources import END, TextSource, passage_size, passages_of

TokenIds = NDArray[np.integer[Any]]

SHARED_RUN = 64
"""A held-out window is dropped if the training text has this many of its tokens in a row."""

_MOST_HELD_OUT = 1000
_SCAN = 2**20
_SAMPLED_PASSAGES = 2000


class TokenisedCorpus:
    """The tokens to train on and the held-out windows, with their tokenizer.

    A window is a row of inputs and one more token, so that each input has a target.
    """

    def __init__(self, folder: Path) -> None:
        self.tokenizer: Any = AutoTokenizer.from_pretrained(folder)
        self.held_out: TokenIds = np.load(folder / "held_out.npy")
        self.training: TokenIds = np.memmap(folder / "training.bin", self.held_out.dtype, mode="r")

    def batch(self, recipe: Recipe, seed: int, step: int) -> TokenIds:
        """The windows of one step. Each epoch takes every window once, in an order of its own."""
        windows = _windows(self.training, recipe.window)
        places = range(step * recipe.batch, (step + 1) * recipe.batch)
        turns = (divmod(place, len(windows)) for place in places)
        return windows[[_order(len(windows), seed, epoch)[turn] for epoch, turn in turns]]


@lru_cache(maxsize=1)
def _order(count: int, seed: int, epoch: int) -> NDArray[np.int64]:
    return np.random.RandomState([seed, epoch]).permutation(count)  # the same in every release


def write_corpus(folder: Path, sources: Sequence[TextSource], recipe: Recipe) -> None:
    """Tokenises the sources into `folder`, for `TokenisedCorpus`."""
    named = recipe.pretrained or recipe.tokenizer
    tokenizer = _learn(named, sources, recipe) if isinstance(named, int) else _load(str(named))
    tokenizer.save_pretrained(folder)
    dtype = np.dtype("<u2" if len(tokenizer) <= 2**16 else "<u4")
    passages = (each for i in range(len(sources)) for each in passages_of(sources, i, recipe))
    held_parts, count = [np.empty(0, dtype)], 0
    bar = tqdm(desc="Tokenising", unit=" tokens", unit_scale=True)
    with bar, (folder / "training.bin").open("wb") as file:
        while group := list(islice(passages, 64)):
            texts = [text.replace(END, tokenizer.eos_token) for text, _ in group]
            rows = tokenizer(texts, add_special_tokens=False, verbose=False).input_ids
            for ids, (_, is_held_out) in zip(rows, group, strict=True):
                if is_held_out:
                    held_parts.append(np.array(ids, dtype))
                else:
                    file.write(np.array(ids, dtype).tobytes())
                    count += len(ids)
                bar.update(len(ids))
    held_out = np.concatenate(held_parts)
    if count <= recipe.batch * recipe.window or len(held_out) <= recipe.window:
        enough = (2 + recipe.batch // 3) * passage_size(recipe)
        raise IclError(
            f"The corpus is too short: it gives {count:,} tokens to train on and {len(held_out):,} "
            f"to hold out. One batch needs {recipe.batch * recipe.window + 1:,}, and a held-out "
            f"window {recipe.window + 1:,}. Give --data at least {enough:,} characters, or lower "
            "window or batch."
        )
    windows = _windows(held_out, recipe.window)
    thinned = windows[:: math.ceil(len(windows) / _MOST_HELD_OUT)]
    training = np.memmap(folder / "training.bin", dtype, mode="r")
    np.save(folder / "held_out.npy", _unseen(thinned, training))


def _learn(size: int, sources: Sequence[TextSource], recipe: Recipe) -> Any:
    """Learns a byte-level BPE from the start of each source, less the held-out text."""
    share = math.ceil(_SAMPLED_PASSAGES / len(sources))
    starts = (islice(passages_of(sources, i, recipe), share) for i in range(len(sources)))
    texts = (text.split(END) for start in starts for text, held_out in start if not held_out)
    return GPT2Tokenizer().train_new_from_iterator(texts, size, show_progress=False)


def _load(name: str) -> Any:
    try:
        tokenizer: Any = AutoTokenizer.from_pretrained(name)
    except Exception as error:
        raise IclError(
            f"No tokenizer could be loaded from {name!r} ({brief(error)}). Check the name."
        ) from None
    # transformers makes an empty tokenizer for a folder that has none.
    if tokenizer.eos_token_id is None or not tokenizer.encode("a text", add_special_tokens=False):
        raise IclError(f"{name!r} has no tokenizer with an end-of-text token. Name another.")
    return tokenizer


def _windows(tokens: TokenIds, length: int) -> TokenIds:
    return np.lib.stride_tricks.sliding_window_view(tokens, length + 1)[::length]


def _unseen(windows: TokenIds, training: TokenIds) -> TokenIds:
    """Drops the windows that share a run of tokens with the training text, as corpora repeat."""
    run = min(SHARED_RUN, windows.shape[1])
    hashes = _run_hashes(windows, run)
    wanted = np.unique(hashes)
    seen = np.zeros(len(wanted), dtype=bool)
    for start in range(0, len(training) - run + 1, _SCAN):
        scanned = np.sort(_run_hashes(training[start : start + _SCAN + run - 1], run))
        seen |= scanned[np.searchsorted(scanned, wanted).clip(max=len(scanned) - 1)] == wanted
    fresh: TokenIds = windows[~np.isin(hashes, wanted[seen]).any(axis=1)]
    if not len(fresh):
        raise IclError(
            "The corpus repeats itself: every held-out window shares text with the training "
            "part. Remove the copies from --data, or add other text."
        )
    return fresh


def _run_hashes(tokens: TokenIds, run: int) -> NDArray[np.uint64]:
    """Hashes each `run` tokens in a row. Each round joins two runs, which may overlap."""
    hashes, covered = tokens.astype(np.uint64), 1
    while covered < run:
        shift = min(covered, run - covered)
        hashes = hashes[..., :-shift] * np.uint64(0x9E3779B97F4A7C15) + hashes[..., shift:]
        hashes *= np.uint64(0xBF58476D1CE4E5B9)
        hashes ^= hashes >> np.uint64(31)
        covered += shift
    return hashes
