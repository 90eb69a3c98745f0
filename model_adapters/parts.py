"""Finds the parts of a model that interventions act on, and proves each by a trial on a few tokens.

No name of a module or an architecture counts. Each part is sought only when an intervention asks
for it, so a model that lacks one keeps the interventions that do not need it.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial, wraps
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from icl_tasks.attributes import replaced
from icl_tasks.errors import IclError, brief
from model_adapters.architectures import listed_type, without_adapter
from model_adapters.engine.attention import MaskRule, safe_kernels
from model_adapters.engine.kernels import product_precision
from model_adapters.engine.recurrent import find_mixers
from model_adapters.engine.sizing import is_out_of_memory
from model_adapters.interventions import hooked
from model_adapters.tracing import (
    Attended,
    Call,
    additive_mask,
    attention_scores,
    call_on,
    calls_of,
    watch_attention,
)

_TOKENS = 7  # no other axis is likely to be so long
_NO_SOFTMAX = "its attention is not a softmax over the products of queries and keys"

_Part = TypeVar("_Part")


class Attention(NamedTuple):
    """A block's attention: its module, and its number of query heads."""

    module: nn.Module
    heads: int


class _TrialError(Exception):
    """Why a model lacks a part."""


def _require(holds: object, reason: str) -> None:
    if not holds:
        raise _TrialError(reason)


def _part(needed_for: str) -> Callable[[Callable[[Any], _Part]], Callable[[Any], _Part]]:
    """Makes a search run once for a model, and again if its modules change, as by an adapter."""

    def decorate(search: Callable[[Any], _Part]) -> Callable[[Any], _Part]:
        known: WeakKeyDictionary[Any, tuple[list[nn.Module], _Part]] = WeakKeyDictionary()

        @wraps(search)
        def find(model: Any) -> _Part:
            model = without_adapter(model)
            _, *modules = model.modules()
            if model not in known or known[model][0] != modules:
                try:
                    with torch.inference_mode(False), torch.no_grad(), safe_kernels():
                        known[model] = (modules, search(model))
                except Exception as error:  # unknown code may fail in any way
                    if isinstance(error, IclError) or is_out_of_memory(error):
                        raise
                    failed = f"a trial pass failed ({brief(error)})"
                    raise IclError(
                        f"This model ({type(model).__name__}) cannot be used for {needed_for}: "
                        f"{error if isinstance(error, _TrialError) else failed}. Choose another."
                    ) from error
            return known[model][1]

        return find

    return decorate


@_part("interventions")
def find_blocks(model: Any) -> list[nn.Module]:
    """The largest list of modules that a text goes through. A layer's number is its place here."""
    with calls_of([*model.modules()]) as calls:
        call_on(model, _tokens(model))
    called = {call.module for call in calls}
    lists = (m for m in model.modules() if isinstance(m, nn.ModuleList | nn.Sequential))
    blocks = [*max(lists, key=lambda each: len(called.intersection(each.modules())), default=())]
    layers = getattr(model.config.get_text_config(decoder=True), "num_hidden_layers", len(blocks))
    in_turn = [call.module for call in calls if call.module in blocks] == blocks
    _require(in_turn and 0 < len(blocks) == layers, "its layers are not one list that runs once")
    return blocks


@_part("interventions on attention")
def find_attention(model: Any) -> dict[int, Attention]:
    """The attention of each layer that has any."""
    layers = {part: n for n, block in enumerate(find_blocks(model)) for part in block.modules()}
    seen: list[Attended] = []
    watch_attention(model, _tokens(model), seen.append)
    _require(
        seen,
        "it has no attention, or computes it outside transformers' attention interface, as most "
        "models with ALiBi do",
    )
    each = {layers[a.module]: Attention(a.module, a.query.shape[1]) for a in seen}
    _require(len(each) == len(seen), "one of its layers attends more than once")
    return each


@_part("induction scores or activation logs")
def check_weights(model: Any) -> None:
    """Proves that each layer's attention gives the same under `watch_attention` as without."""
    modules = [attention.module for attention in find_attention(model).values()]
    if listed_type(model):  # the tests hold it, and half precision could fail a large one
        return
    with calls_of(modules) as calls:
        watch_attention(model, _tokens(model), lambda _: None)
        watched = {call.module: call for call in calls}
        # Each layer goes on from the first pass's output, so that rounding does not add up.
        with hooked(m.register_forward_hook(lambda m, *_: watched[m].output) for m in modules):
            call_on(model, _tokens(model))
    _require(all(_same(call.states, watched[call.module].states) for call in calls), _NO_SOFTMAX)


@_part("activation logs")
def mask_rules(model: Any) -> list[MaskRule]:
    """Which positions each attention sees, if a log would hold what it computes.

    For that, `attention_scores` must go into its softmax, and a projection must end it.
    """
    rules = []

    def compare(layer: Attended) -> None:
        _require(callable(layer.mask), "its attention chooses tokens by their content")
        positions = torch.arange(_TOKENS, device=layer.key.device)
        scores = attention_scores(layer.query[0], layer.key[0], layer.more)
        expected = (scores + additive_mask(layer.mask, positions, positions)).softmax(-1)
        total = layer.weights[0].sum(-1, keepdim=True)  # less than 1 beside a sink
        _require(_same(layer.weights[0], total * expected), _NO_SOFTMAX)
        rules.append(layer.mask)

    check_weights(model)
    _last_projections(model)
    watch_attention(model, _tokens(model), compare, by_rule=True)
    return rules


def _last_projections(model: Any) -> dict[int, nn.Module]:
    """For each layer, the outermost module with a matrix whose output is the attention's."""
    attentions, projections = find_attention(model), {}
    with calls_of([*model.modules()]) as calls:
        call_on(model, _tokens(model))
    outputs = {call.module: call.states for call in calls}
    for layer, (attention, _) in attentions.items():
        _, *inside = filter(_has_matrix, attention.modules())
        last = [module for module in inside if _same(outputs.get(module), outputs[attention])]
        _require(last, f"the attention of layer {layer} does not end in a projection")
        projections[layer] = last[0]
    return projections


@_part("ablation")
def output_projections(model: Any) -> dict[int, nn.Module]:
    """Each layer's module that takes the heads' outputs side by side, after any gate.

    In the trial, a head's output is NaN at the tokens that spell its number in binary.
    """
    projections, marks, arrived = _last_projections(model), [], []

    def mark(layer: Attended) -> Tensor:
        tokens, heads = torch.arange(_TOKENS)[:, None], torch.arange(layer.query.shape[1])
        marked = (heads >> tokens & 1).bool()[None, ..., None].repeat(1, 1, 1, layer.value.shape[3])
        marks.append(marked.flatten(2))
        return torch.where(marked, torch.nan, 0).to(layer.value.device)

    def receive(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        arrived.append(inputs[0].isnan().cpu())
        return inputs[0].nan_to_num()

    with hooked(p.register_forward_pre_hook(receive, prepend=True) for p in projections.values()):
        watch_attention(model, _tokens(model), mark)
    _require(
        len(marks) == len(arrived) and all(map(torch.equal, marks, arrived)),
        "its output projections do not take the heads' outputs side by side",
    )
    return projections


@_part("finetuning")
def key_value_projections(model: Any) -> dict[int, dict[nn.Module, Tensor]]:
    """Each layer's linear modules that make keys or values, and which of their outputs do.

    The trial follows gradients. A layer that takes an earlier one's keys and values has none.
    """
    linears = {a.module: _linears(a.module) for a in find_attention(model).values()}
    inputs: dict[nn.Module, Tensor] = {}
    probes: dict[nn.Module, Tensor] = {}
    moving: dict[nn.Module, dict[nn.Module, Tensor]] = {}
    earlier: list[Tensor] = []

    def probe(linear: nn.Module, args: tuple[Tensor], output: Tensor) -> Tensor:
        inputs[linear], probes[linear] = args[0], torch.zeros_like(output, requires_grad=True)
        return output.clamp(-0.1, 0.1) + probes[linear]  # OLMo's clip of more hides a gradient

    def follow(layer: Attended) -> None:
        ran = {linear: probes[linear] for linear in linears[layer.module] if linear in probes}
        queries, keys, values = (_sources(x, ran) for x in (layer.query, layer.key, layer.value))
        for states, sources in ((layer.key, keys), (layer.value, values)):
            is_shared = any(map(partial(_same, states), earlier))
            _require(sources or is_shared, "no plain linear layer makes its keys and values")
        earlier.extend((layer.key, layer.value))
        made = {m: keys.get(m, False) | values.get(m, False) for m in keys | values}
        _require(
            all(_same(inputs[one], inputs[other]) for one, other in pairwise(made)),
            "its keys and values come from one latent vector, so no projections are theirs alone",
        )
        _require(
            not any((made[m] & queries[m]).any() for m in made if m in queries),
            "the weights that make its keys or values also make its queries",
        )
        moving[layer.module] = made

    hooks = (linear.register_forward_hook(probe) for each in linears.values() for linear in each)
    with hooked(hooks), torch.enable_grad():
        watch_attention(model, _tokens(model), follow)
    return {layer: moving[each.module] for layer, each in find_attention(model).items()}


def _linears(attention: nn.Module) -> list[nn.Module]:
    """The linear modules inside, without those that an adapter adds."""
    adapters: list[Any] = [m for m in attention.modules() if hasattr(m, "get_base_layer")]
    added = {m for each in adapters for m in each.modules() if m is not each.get_base_layer()}
    return [m for m in attention.modules() if isinstance(m, nn.Linear | Conv1D) and m not in added]


def _sources(states: Tensor, probes: dict[nn.Module, Tensor]) -> dict[nn.Module, Any]:
    """The modules on which `states` depend, and for each of their outputs whether they do."""
    if not probes or not states.requires_grad:
        return {}
    direction = torch.randn(states.shape, generator=torch.Generator().manual_seed(0)).to(states)
    gradients = torch.autograd.grad(
        states, [*probes.values()], direction, retain_graph=True, allow_unused=True
    )
    pairs = zip(probes, gradients, strict=True)
    return {m: g.flatten(0, -2).ne(0).any(0).cpu() for m, g in pairs if g is not None and g.any()}


@_part("task vectors or layer-causal descent")
def residual_blocks(model: Any) -> list[nn.Module]:
    """The blocks, if each hands the next one vector for each token, and the last the read-out."""
    blocks, tokens = find_blocks(model), _tokens(model)
    with calls_of(blocks) as calls:
        logits = call_on(model, tokens, logits=True)
    reason = "a block's output is not the one vector that goes on to the next"
    for call in calls:
        others = call.output[1:] if isinstance(call.output, tuple) else ()
        is_alone = all(getattr(other, "shape", None) != call.states.shape for other in others)
        _require(is_alone and call.states.shape[:-1] == (1, _TOKENS), reason)
    for below, above in pairwise(calls):
        _require(any(_same(x, below.states) for x in (*above.args, *above.kwargs.values())), reason)
    _require(
        _same(read_out(model, blocks, tokens, calls[-1].output), logits),
        "its logits do not come from its last block's output alone",
    )
    return blocks


def read_out(model: Any, blocks: Iterable[nn.Module], tokens: Sequence[int], output: Any) -> Tensor:
    """The logits if `output` were the last block's, with the model's own norm, scale and cap."""
    with hooked(replaced(block, "_call_impl", lambda *_, **__: output) for block in blocks):
        logits: Tensor = call_on(model, tokens, logits=True)
    return logits


@_part("task vectors")
def tokenwise_modules(model: Any) -> list[list[nn.Module]]:
    """Each block's outermost modules that have a matrix and take each token alone.

    None is inside a hybrid's recurrent layer, whose rows the engine arranges in its own way.
    """
    blocks, mixers = find_blocks(model), find_mixers(model)
    with calls_of([*model.modules()]) as calls:
        call_on(model, _tokens(model))

    def inside(parent: nn.Module) -> Iterable[nn.Module]:
        for module in filter(_has_matrix, () if parent in mixers else parent.children()):
            its_calls = [call for call in calls if call.module is module]
            is_tokenwise = its_calls and all(map(_is_tokenwise, its_calls))
            yield from [module] if is_tokenwise else inside(module)

    return [[*inside(block)] for block in blocks]


def _is_tokenwise(call: Call) -> bool:
    """Whether some of its tokens, in another order, get the outputs that they got among all."""
    rows = [5, 1, 3]
    with suppress(Exception):  # such as for another number of arguments, outputs or axes
        (states,) = call.args
        if not call.kwargs and states.shape[:-1].numel() == states.shape[-2] == _TOKENS:
            return _same(call.module(states[..., rows, :]), call.states[..., rows, :])
    return False


def _tokens(model: Any) -> range:
    """From the middle of the vocabulary, since special tokens lie at its ends."""
    middle = model.config.get_text_config(decoder=True).vocab_size // 2
    return range(middle, middle + _TOKENS)


def _has_matrix(module: nn.Module) -> bool:
    return any(weight.ndim > 1 for weight in (*module.parameters(), *module.buffers()))


def _same(one: Any, other: Tensor) -> bool:
    """Whether they differ only by rounding. A NaN is left to the error that names it."""
    if not isinstance(one, Tensor) or one.shape != other.shape:
        return False
    rounding = max(1e-3, product_precision(other.device, other.dtype) ** 0.5)
    one, other = (x.to(other.device, torch.float32).nan_to_num(0, 0, 0) for x in (one, other))
    return bool((one - other).norm() <= rounding * other.norm())
