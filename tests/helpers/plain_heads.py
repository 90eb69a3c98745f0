"""Ablation and patching written the slow way: plain hooks, and one text in each call."""

from contextlib import ExitStack, contextmanager
from functools import partial

import torch

from helpers import families


@contextmanager
def ablated(model, heads, means=None):
    """`heads` are pairs of layer and number."""

    def hook_for(layer, number):
        def hook(_, inputs):
            states = inputs[0].clone()
            size = states.shape[-1] // families.head_count(model, layer)
            own = slice(number * size, (number + 1) * size)
            states[..., own] = 0 if means is None else means[layer][own]
            return states

        return families.output_projection(model, layer).register_forward_pre_hook(hook)

    with ExitStack() as stack:
        for head in heads:
            stack.enter_context(hook_for(*head))
        yield


@torch.no_grad()
def means(model, texts):
    """Each layer's mean input of the output projection, over all the texts' tokens."""
    found = {}
    for layer in families.attentions(model):
        projection, rows = families.output_projection(model, layer), []
        with projection.register_forward_pre_hook(lambda _, x, rows=rows: rows.append(x[0][0])):
            for tokens in texts:
                model(torch.tensor([tokens], device=model.device))
        found[layer] = torch.cat(rows).mean(0)
    return found


@torch.no_grad()
def reply(model, tokens, count):
    """The log-likelihood of the last `count` tokens, and whether each is the likeliest."""
    tokens = torch.tensor([tokens], device=model.device)
    logprobs, targets = model(tokens).logits[0, -count - 1 : -1].log_softmax(-1), tokens[0, -count:]
    total = logprobs.gather(1, targets[:, None]).sum()
    return float(total), torch.equal(logprobs.argmax(1), targets)


def _states(output):
    return output[0] if isinstance(output, tuple) else output


@torch.no_grad()
def block_outputs(model, tokens):
    """Each block's output at the last token."""
    found = []
    with ExitStack() as stack:
        for block in families.blocks(model):
            hook = block.register_forward_hook(lambda _, __, y: found.append(_states(y)[0, -1]))
            stack.enter_context(hook)
        model(torch.tensor([tokens], device=model.device))
    return torch.stack(found)


def patched(model, layer, position, vector):
    def hook(_block, _inputs, output):
        _states(output)[0, position] = vector

    return families.blocks(model)[layer].register_forward_hook(hook)


def assert_no_hooks(model):
    for module in model.modules():
        assert not (module._forward_hooks)
        assert not (module._forward_pre_hooks)
        assert "forward" not in vars(module)


@contextmanager
def knocked_out(model, layers, blocked):
    """`blocked` says for each query and key whether the one may not see the other."""

    def narrowed(mask):
        if not (isinstance(mask, torch.Tensor) and mask.ndim == 4):
            return mask
        return mask.masked_fill(blocked[: mask.shape[2], : mask.shape[3]].to(mask.device), -1e30)

    def hook(_, args, kwargs):
        return tuple(map(narrowed, args)), {name: narrowed(x) for name, x in kwargs.items()}

    with ExitStack() as stack:
        for module in map(families.attentions(model).get, layers):
            stack.enter_context(module.register_forward_pre_hook(hook, with_kwargs=True))
        yield


@torch.no_grad()
def head_outputs(model, tokens):
    """Each layer's input of the output projection at the last token, a row for each head."""
    found = {}

    def keep(layer, _, inputs):
        found[layer] = inputs[0][0, -1].view(families.head_count(model, layer), -1)

    with ExitStack() as stack:
        for layer in families.attentions(model):
            projection = families.output_projection(model, layer)
            stack.enter_context(projection.register_forward_pre_hook(partial(keep, layer)))
        model(torch.tensor([tokens], device=model.device))
    return found


def head_patched(model, layer, number, position, vector):
    def hook(_, inputs):
        states = inputs[0].clone()
        states[0, position, number * len(vector) : (number + 1) * len(vector)] = vector
        return states

    return families.output_projection(model, layer).register_forward_pre_hook(hook)


def added(model, layer, position, vector):
    def hook(_block, _inputs, output):
        _states(output)[0, position] += vector

    return families.blocks(model)[layer].register_forward_hook(hook)
