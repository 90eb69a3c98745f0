"""Plain calls of a model on one text, which show what its modules and its attention do."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import eager_mask

from icl_tasks.attributes import replaced
from model_adapters.architectures import attention_routed, without_adapter
from model_adapters.engine.attention import MaskRule
from model_adapters.interventions import hidden_states, hooked


class Call(NamedTuple):
    """One call of a module. `states` is a copy of its output, or of the first of several."""

    module: nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    output: Any
    states: Any


class Attended(NamedTuple):
    """One layer's attention. Its tensors are (1, head, row, size), and `more` is its settings."""

    module: nn.Module
    query: Tensor
    key: Tensor
    value: Tensor
    weights: Tensor
    mask: Any
    more: Mapping[str, Any]


Watcher = Callable[[Attended], Tensor | None]
"""Is shown each layer's attention, and may give it another output: (1, row, head, size)."""

_NAME, _BY_RULE = "icl_watched", "icl_watched_by_rule"
_WATCHER: ContextVar[Watcher] = ContextVar(_NAME)


def call_on(model: Any, tokens: Sequence[int], *, logits: bool = False) -> Any:
    """Calls the model on one text, and gives its logits if they are wanted."""
    row = torch.tensor([tokens], device=model.device)
    rows: dict[str, Any] = {} if logits else {"logits_to_keep": []}
    return model(input_ids=row, attention_mask=torch.ones_like(row), use_cache=False, **rows).logits


@contextmanager
def calls_of(modules: Sequence[nn.Module]) -> Iterator[list[Call]]:
    """Lists the calls of the modules, in the order in which they end."""
    calls: list[Call] = []

    def keep(module: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        states = hidden_states(output)
        states = states.clone() if isinstance(states, Tensor) else None
        calls.append(Call(module, args, kwargs, output, states))

    with hooked(module.register_forward_hook(keep, with_kwargs=True) for module in modules):
        yield calls


def watch_attention(
    model: Any, tokens: Sequence[int], watcher: Watcher, *, by_rule: bool = False
) -> None:
    """Calls the model with eager attention in float32, and holds one layer's weights at a time.

    With `by_rule` the masks are `MaskRule`s, as in a walk, which not every model can take.
    """
    model, token = without_adapter(model), _WATCHER.set(watcher)
    config = model.config.get_text_config(decoder=True)
    try:
        with (
            replaced(config, "_attn_implementation_internal", _BY_RULE if by_rule else _NAME),
            attention_routed(model, _attend),
        ):
            call_on(model, tokens)
    finally:
        _WATCHER.reset(token)


def _attend(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **more: Any
) -> tuple[Tensor, None]:
    mask, positions = attention_mask, torch.arange(key.shape[2], device=key.device)
    mask = additive_mask(mask, positions, positions)[None, None] if callable(mask) else mask
    # A family's own kernel knows its sinks and biases.
    kernel = getattr(sys.modules[type(module).__module__], "eager_attention_forward", _eager)
    output, weights = kernel(module, query.float(), key.float(), value.float(), mask, **more)
    other = _WATCHER.get()(Attended(module, query, key, value, weights, attention_mask, more))
    return (output if other is None else other).to(query.dtype), None


AttentionInterface.register(_NAME, _attend)
AttentionInterface.register(_BY_RULE, _attend)
AttentionMaskInterface.register(_NAME, eager_mask)
AttentionMaskInterface.register(_BY_RULE, lambda *, mask_function, **_: mask_function)


def _eager(
    _: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, **more: Any
) -> tuple[Tensor, Tensor]:
    weights = (attention_scores(query[0], key[0], more) + mask).softmax(-1)
    values = value.repeat_interleave(query.shape[1] // value.shape[1], dim=1)
    return (weights @ values).transpose(1, 2).contiguous(), weights


def attention_scores(queries: Tensor, keys: Tensor, more: Mapping[str, Any]) -> Tensor:
    """The float32 scores of queries and keys, both (head, row, size). Heads may share keys."""
    grouped = torch.unflatten(queries.float(), 0, (len(keys), -1))
    scaling = more.get("scaling") or keys.shape[-1] ** -0.5
    scores: Tensor = (grouped @ keys.float().mT[:, None]).flatten(0, 1) * scaling
    return (scores / cap).tanh() * cap if (cap := more.get("softcap")) else scores


def additive_mask(rule: MaskRule, queries: Tensor, keys: Tensor) -> Tensor:
    """For the positions of queries and keys: 0 where one sees the other, else minus infinity."""
    first = keys.new_zeros(1)
    return torch.where(rule(first, first, queries[:, None], keys), 0.0, -torch.inf)
