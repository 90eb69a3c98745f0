"""The `prefix` path, for models that cannot run a tree: with ALiBi, say, or with no attention.

A group's common prefix goes once into the model's own cache. The remainders then run on copies
of that cache, in batches that are padded on the right, where no earlier token sees the padding.

No call on a cache has a single token. A recurrent layer has other code for that, which a trial
does not run, and which in Mamba 2 ignores the limit on the time step.
"""

import copy
import inspect
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any

import torch

from model_adapters.architectures import CACHE_NAMES, has_one_key_head, without_adapter
from model_adapters.engine.attention import safe_kernels
from model_adapters.engine.logits import float32_logits, read_logits, scored_rows
from model_adapters.engine.sequences import Likelihood, Read, Tally, TokenSequence, common_length
from model_adapters.engine.sizing import PassSize

_GROUP_TOKENS = 2**21  # bounds the token lists that wait in a group
_CALL_COST = 256  # in tokens: fewer than this are not worth a call of their own

BatchRow = Sequence[TokenSequence]
"""Sequences that differ at most in their last token, and so have one input."""


def score_after_prefixes(
    model: Any, sequences: Iterable[TokenSequence], size: PassSize
) -> Iterator[Likelihood]:
    """Yields each sequence's result once its batch has run."""
    for shared, group in _groups(sequences):
        cache = _prefill(model, group[0].tokens[:shared], size)
        for batch in _batches(group, shared, size):
            yield from _score_batch(model, cache, shared, batch)


def _groups(sequences: Iterable[TokenSequence]) -> Iterator[tuple[int, list[TokenSequence]]]:
    """Runs of sequences, each with the length of a prefix that they share and do not score."""
    group: list[TokenSequence] = []
    shared = held = 0
    for sequence in sequences:
        common = common_length(group[0].tokens[:shared], sequence.tokens) if group else 0
        most = min(sequence.first_read, max(sequence.length - 2, 0))
        common = min(common, most)
        repeated = (shared - common) * len(group)  # the price of letting it join
        if group and (repeated > max(sequence.length, _CALL_COST) or held > _GROUP_TOKENS):
            yield shared, group
            group, held = [], 0
        shared = common if group else most
        group.append(sequence)
        held += sequence.length
    if group:
        yield shared, group


def _batches(
    group: Sequence[TokenSequence], shared: int, size: PassSize
) -> Iterator[list[BatchRow]]:
    rows: defaultdict[tuple[int, ...], list[TokenSequence]] = defaultdict(list)
    for sequence in sorted(group, key=lambda sequence: -sequence.length):
        rows[tuple(sequence.tokens[shared:-1])].append(sequence)
    waiting: list[BatchRow] = list(rows.values())
    while waiting:
        fit = size.tokens // (waiting[0][0].length - shared)
        count = max(min(fit, size.batch * size.rows_per_pack), 1)
        yield waiting[:count]
        del waiting[:count]


@torch.no_grad()
def _prefill(model: Any, tokens: Sequence[int], size: PassSize) -> dict[str, Any]:
    """Runs `tokens`, and returns their cache, if any, under the model's name for it."""
    cache: dict[str, Any] = {}
    for stop in reversed(range(len(tokens), 0, -(step := max(size.tokens, 2)))):
        part = list(tokens[max(stop - step, 0) : stop])
        output = call_on_rows(model, [part], keep=1, use_cache=True, **cache)
        if not (name := cache_name(output)):
            raise NotImplementedError("the model returns no cache")
        cache = {name: output[name]}
    return cache


@torch.no_grad()
def _score_batch(
    model: Any, cache: dict[str, Any], shared: int, batch: Sequence[BatchRow]
) -> Iterator[Likelihood]:
    end, sequences = batch[0][0].length, [sequence for row in batch for sequence in row]
    first = min(sequence.first_read for sequence in sequences)
    copies = copy.deepcopy(cache)
    for layers in copies.values():
        layers.reorder_cache(torch.zeros(len(batch), dtype=torch.long, device=model.device))
    padded = [[*s.tokens[shared:-1], *[s.tokens[0]] * (end - s.length)] for s, *_ in batch]
    width = end - first
    output = call_on_rows(model, padded, keep=width, use_cache=bool(copies), **copies)
    logits = output.logits[:, -width:]
    reads = [
        Read(sequence.key, index * width + position - first, sequence.tokens[position + 1])
        for index, row in enumerate(batch)
        for sequence in row
        for position in range(sequence.first_read, sequence.length)
    ]
    tally = Tally()
    tally.add(reads, *read_logits([logits.flatten(0, 1)[scored_rows(reads)]], reads).tolist())
    return tally.close(sequence.key for sequence in sequences)


@torch.no_grad()
def forgets_state(model: Any, tokens: Sequence[int]) -> bool:
    """Whether a call on several tokens ignores the cached recurrent states, as Mamba 1 does.

    Such a state fades, so that rounding could hide its loss from a trial. NaN does not fade.
    """
    output = call_on_rows(model, [list(tokens[:2])], keep=1, use_cache=True)
    cache = {name: output[name]} if (name := cache_name(output)) else {}
    layers = [layer for each in cache.values() for layer in getattr(each, "layers", ())]
    states = [
        state for layer in layers for state in getattr(layer, "recurrent_states", {}).values()
    ]
    if not [state.fill_(torch.nan) for state in states if state is not None]:
        return False
    output = call_on_rows(model, [list(tokens[2:4])], keep=1, use_cache=True, **cache)
    return not output.logits.isnan().any()


def cache_name(names: Container[str]) -> str | None:
    """The name for the cache among those of a model's outputs or of a module's arguments."""
    return next((name for name in CACHE_NAMES if name in names), None)


def call_on_rows(model: Any, rows: list[list[int]], keep: int, **arguments: Any) -> Any:
    """Calls the model, for float32 logits of only the last `keep` positions if it knows how."""
    if "logits_to_keep" in inspect.signature(without_adapter(model).forward).parameters:
        arguments["logits_to_keep"] = keep
    with safe_kernels(expanded_keys=has_one_key_head(model)), float32_logits(model):
        return model(input_ids=torch.tensor(rows, device=model.device), **arguments)
