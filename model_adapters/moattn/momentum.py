"""Chooses how one call of the model sums the values of the tokens that each token attends to.

Padding adds nothing and takes no step. Nothing is stored beside the key-value cache, so whatever
reorders, crops or copies a cache stays right.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from transformers import Cache
from transformers.utils.generic import is_flash_attention_requested

from icl_tasks.errors import IclError
from icl_tasks.experiments.momentum import LEARNED
from model_adapters.engine.attention import walk_of
from model_adapters.engine.slots import SlotWalk
from model_adapters.moattn.config import checked_eta
from model_adapters.moattn.fixed import FixedForm, Momentum
from model_adapters.moattn.learned import LearnedForm


def plan_momentum(body: Any, given: Mapping[str, Any]) -> Momentum:
    """Prepares the sums for a call of `body`, a model less its output layer, with `given`."""
    embedded = given.get("inputs_embeds")
    inputs = given["input_ids"] if embedded is None else embedded[..., 0]
    mask, cache = given.get("attention_mask"), given.get("cache", given.get("past_key_values"))
    _check_supported(mask, cache)
    form: FixedForm | LearnedForm
    if (eta := checked_eta(body.config.eta)) == LEARNED:
        form = LearnedForm(inputs.shape[:-1].numel(), inputs.device)
    else:
        form = FixedForm(eta, torch.promote_types(body.dtype, torch.float32), inputs.device)
    if walk := walk_of(body.config):
        return _over_slots(form, walk) if isinstance(walk, SlotWalk) else form.over_tree(walk)

    length, past = inputs.shape[-1], 0 if cache is None else cache.get_seq_length()
    if mask is not None:
        mask = (mask if mask.ndim == 4 else mask.reshape(-1, mask.shape[-1])).to(inputs.device)
    # A static cache keeps its length on the device, and to read it there would be to wait.
    if isinstance(past, Tensor) or past or (mask is not None and mask.ndim == 4):
        slots = length if cache is None else cache.get_mask_sizes(length, 0)[0]
        queries = torch.arange(length, device=inputs.device) + past
        return form.over_rows(_visible(mask, queries, slots))

    real = inputs.new_ones(1, length, dtype=torch.bool) if mask is None else mask[:, :length].bool()
    texts, positions = torch.zeros_like(real), given.get("position_ids")
    if positions is not None and mask is None and _attention_unpacks(body, given, cache):
        texts = (positions.diff(prepend=positions[:, :1]) != 1).cumsum(1).to(inputs.device)
    return form.over_texts(real, texts)


def _over_slots(form: FixedForm | LearnedForm, walk: SlotWalk) -> Momentum:
    """Plans a pass of generation, which keeps every ancestor's value, as rows in each pack."""
    packs = []
    for pack in walk.packs_on(form.device):
        if isinstance(form, FixedForm):  # it needs no sorting of the slots
            steps = pack.row_positions - pack.slot_positions
            packs.append((form.over_steps(steps[None], pack.ancestors[None]), pack.slots))
        else:
            order = pack.slot_positions.argsort(stable=True)
            packs.append((form.over_rows(pack.ancestors[None, :, order]), pack.slots[order]))

    def sums(new: Tensor, _all: Tensor, layer: Any) -> Tensor:
        store = walk.values[layer.layer_idx]
        parts = [of_rows(new, store.read(slots.to(new.device)), layer) for of_rows, slots in packs]
        return torch.cat(parts, dim=1)

    return sums


def _check_supported(mask: Any, cache: Any) -> None:
    is_shared = isinstance(mask, Tensor) and (mask.ndim < 4 or mask.shape[1] == 1)
    if mask is not None and not is_shared:
        raise IclError(
            "Momentum attention needs an attention mask that is one tensor for all heads. With a "
            "static cache, use attn_implementation='sdpa'."
        )
    if cache is not None and (not isinstance(cache, Cache) or any(cache.is_sliding)):
        raise IclError(
            "Momentum attention needs a cache that keeps every value in order, which a paged or "
            "sliding one does not. Use a dynamic or static cache."
        )


def _attention_unpacks(body: Any, given: Mapping[str, Any], cache: Any) -> bool:
    """Whether transformers takes a jump in the positions for a new text. A cache stops that."""
    wanted = body.config.use_cache if given.get("use_cache") is None else given["use_cache"]
    recomputes = body.gradient_checkpointing and body.training and torch.is_grad_enabled()
    caches = cache is not None or (wanted and not recomputes)
    return not caches or bool(is_flash_attention_requested(body.config))


def _visible(mask: Tensor | None, queries: Tensor, slots: int) -> Tensor:
    """Which slots each new token sees, as (batch, query, slot). `queries` are their slots."""
    causal = torch.arange(slots, device=queries.device) <= queries[None, :, None]
    if mask is None:
        return causal
    if mask.ndim == 2:
        return causal & nn.functional.pad(mask.bool(), (0, slots - mask.shape[1]))[:, None]
    # An additive mask hides a token with any number low enough for the softmax to give it nothing.
    return causal & (mask > -100 if mask.is_floating_point() else mask.bool())[:, 0, :, :slots]
