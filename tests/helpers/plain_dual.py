"""Dai et al.'s protocol written the slow way: a copy of the model, and whole attention matrices."""

import copy
from contextlib import contextmanager

import torch

ATTENTION = ("attn", "self_attn", "attention")


def key_value_masks(model):
    """For each parameter that may move, where."""
    masks, heads = {}, model.config.num_attention_heads
    for name, weight in model.named_parameters():
        mask = torch.ones_like(weight)
        if "c_attn" in name:
            mask[..., : mask.shape[-1] // 3] = 0
        elif "query_key_value" in name:
            mask.view(heads, 3, -1)[:, 0] = 0
        elif "qkv_proj" in name:
            mask[: model.config.hidden_size] = 0
        elif "k_proj" not in name and "v_proj" not in name:
            continue
        masks[name] = mask
    return masks


def finetune(model, sequences, rate, loss=None, before_step=lambda model, tokens: None):
    model = copy.deepcopy(model)
    masks = key_value_masks(model)
    for tokens in sequences:
        before_step(model, tokens)
        model.zero_grad()
        (loss or next_token_loss)(model, torch.tensor([tokens])).backward()
        for name, mask in masks.items():
            weight = model.get_parameter(name)
            weight.data -= rate * mask * weight.grad
    return model


def next_token_loss(model, tokens):
    return torch.nn.functional.cross_entropy(model(tokens).logits[0, :-1], tokens[0, 1:])


@contextmanager
def outputs_of(model, names):
    """Those of each module with one of the names, in the order of the calls."""
    found = []
    modules = [module for name, module in model.named_modules() if name.split(".")[-1] in names]
    hooks = [
        module.register_forward_hook(lambda *call: found.append(call[2])) for module in modules
    ]
    yield found
    for hook in hooks:
        hook.remove()


@torch.no_grad()
def at_last_token(model, tokens):
    """The attention blocks' outputs, and the attention weights by layer, head and token."""
    with outputs_of(model, ATTENTION) as outputs:
        weights = model(torch.tensor([tokens]), output_attentions=True).attentions
    return (
        torch.stack([output[0][0, -1] for output in outputs]),
        torch.stack([layer[0, :, -1] for layer in weights]),
    )


@torch.no_grad()
def loglikelihood(model, context, continuation):
    logits = model(torch.tensor([[*context, *continuation]])).logits[0, len(context) - 1 : -1]
    return float(logits.float().log_softmax(-1)[range(len(continuation)), continuation].sum())
