"""Stand-ins for modules that transformers spells out in many element-wise operations."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import NewGELUActivation
from transformers.models.llama.modeling_llama import LlamaRMSNorm
from transformers.models.olmo2.modeling_olmo2 import Olmo2RMSNorm

_GELU_LINEAR = 2 * math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715 * _GELU_LINEAR


def fused_forwards(model: Any) -> dict[nn.Module, Callable[[Tensor], Tensor]]:
    """The modules that have a stand-in, each with its new `forward`."""
    norms = [_code_of(kind) for kind in (LlamaRMSNorm, Olmo2RMSNorm)]
    forwards: dict[nn.Module, Any] = {}
    for module in model.modules():
        if type(module) is NewGELUActivation:
            forwards[module] = _gelu
        elif "forward" not in vars(module) and _code_of(type(module)) in norms:
            is_whole = type(module.weight) is nn.Parameter and module.weight.ndim == 1
            forwards |= {module: partial(_rms_norm, module)} if is_whole else {}
    return forwards


def _code_of(kind: Any) -> object:
    """What a class's `forward` does. Each family in transformers has its own copy of a norm."""
    code = getattr(kind.forward, "__code__", None)
    return code and (code.co_code, code.co_names, code.co_consts)


def _rms_norm(norm: Any, x: Tensor) -> Any:
    if x.dtype != norm.weight.dtype:
        return type(norm).forward(norm, x)
    if not x.is_cpu:
        return nn.functional.rms_norm(x, norm.weight.shape, norm.weight, norm.variance_epsilon)
    # A CPU has no fused rms_norm. Its batch norm scales each row in one sweep, in float32.
    rows, exact = x.reshape(1, -1, x.shape[-1]), torch.promote_types(x.dtype, torch.float32)
    variance = torch.linalg.vector_norm(rows[0], dim=1, dtype=exact).square_().div_(x.shape[-1])
    zero = torch.zeros_like(variance)
    scaled = torch.batch_norm(
        rows, None, None, zero, variance, False, 0, norm.variance_epsilon, False
    )
    return scaled.view(x.shape).mul_(norm.weight)


def _gelu(x: Tensor) -> Tensor:
    """GPT-2's activation, in as few operations as the device allows."""
    if x.device.type != "cpu" or x.dtype != torch.float32:
        return nn.functional.gelu(x, approximate="tanh")
    # (1 + tanh u) / 2 is sigmoid 2u, and a CPU has the faster sigmoid.
    inner = torch.addcmul(x.new_tensor(_GELU_LINEAR), x, x, value=_GELU_CUBIC)
    return inner.mul_(x).sigmoid_().mul_(x)
