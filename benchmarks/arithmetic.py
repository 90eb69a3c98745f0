"""The floating-point work that a set of requests needs, and the rate that this machine has."""

import sys
import time
from collections.abc import Iterable
from typing import Any

import torch

from model_adapters.architectures import last_feed_forward
from model_adapters.engine.logits import scored_rows
from model_adapters.engine.prefix_tree import cut_into_passes
from model_adapters.engine.sequences import TokenSequence


def needed_flops(model: Any, sequences: Iterable[TokenSequence]) -> float:
    """Matrix products only, with each node of the prefix tree once and no masked attention."""
    (tree,) = cut_into_passes(sequences, sys.maxsize)
    config, head = model.config, model.get_output_embeddings().weight.numel()
    blocks = next(module for module in model.modules() if isinstance(module, torch.nn.ModuleList))
    last = sum(map(_weights, last_feed_forward(model)))
    attention = 2 * config.hidden_size * len(blocks) * sum(depth + 1 for depth in tree.positions)
    every_node = len(tree.tokens) * (_weights(blocks) - last)
    return float(2 * (every_node + len(scored_rows(tree.reads)) * (last + head) + attention))


def matmul_rate(device: torch.device, size: int, repeats: int = 20) -> float:
    """Floating-point operations a second, in the fastest of several large float32 products."""
    matrix, seconds = torch.randn(size, size, device=device), []
    for _ in range(repeats):
        start = time.perf_counter()
        float((matrix @ matrix)[0, 0])  # reading a number waits for the device
        seconds.append(time.perf_counter() - start)
    return 2 * size**3 / min(seconds)


def _weights(module: torch.nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters() if weight.ndim == 2)
