"""Dai et al.'s protocol written the slow way: a copy of the model, and whole attention matrices."""

import copy
from contextlib import ExitStack, contextmanager

import torch

from helpers import families

ATTENTION = ("attn", "self_attn", "attention")


def key_value_masks(model):
    """For each parameter that may move, where."""
    masks, heads = {}, model.config.get_text_config().num_attention_heads
    in_blocks = set(families.blocks(model).parameters())
    for name, weight in model.named_parameters():
        mask = torch.ones_like(weight)
        if "c_attn" in name and model.config.model_type == "gpt_bigcode":
            mask[: model.config.hidden_size] = 0
        elif "c_attn" in name:
            mask[..., : mask.shape[-1] // 3] = 0
        elif "query_key_value" in name:
            mask.view(heads, 3, -1)[:, 0] = 0
        elif "qkv_proj" in name:
            mask[: model.config.hidden_size] = 0
        elif "spread" in name:
            mask.view(4, -1)[1:3] = 0
        elif weight not in in_blocks or ("k_proj" not in name and "v_proj" not in name):
            continue
        masks[name] = mask
    return masks


def finetune(model, sequences, rate, loss=None, before_step=lambda model, tokens: None):
    model = copy.deepcopy(model).requires_grad_()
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


def layer_causal_loss(model, tokens):
    """For each block, a pass in which only it learns, and its output stands in for the last's."""
    blocks, total, outputs = families.blocks(model), 0, []
    for block in blocks:
        model.requires_grad_(False)
        with block.register_forward_hook(lambda *call: outputs.append(call[2])):
            block.requires_grad_()
            with blocks[-1].register_forward_hook(lambda *_: outputs.pop()):
                total += next_token_loss(model, tokens)
    model.requires_grad_()
    return total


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
def attention_of(model, tokens):
    """The output and the weights of each layer that has attention, for a batch of texts."""
    found = []
    with ExitStack() as stack:
        for module in families.attentions(model).values():
            stack.enter_context(module.register_forward_hook(lambda *call: found.append(call[2])))
        model(torch.tensor(tokens, device=model.device), output_attentions=True)
    return found


def at_last_token(model, tokens):
    """The attention blocks' outputs, and each layer's attention weights by head and token."""
    found = attention_of(model, [tokens])
    return torch.stack([h[0, -1] for h, _ in found]), [weights[0, :, -1] for _, weights in found]


@torch.no_grad()
def loglikelihood(model, context, continuation):
    logits = model(torch.tensor([[*context, *continuation]])).logits[0, len(context) - 1 : -1]
    return float(logits.float().log_softmax(-1)[range(len(continuation)), continuation].sum())
