"""Holds each path of `hf-icl`, on a device and in a precision, to `hf` in float32 on the CPU.

docs/reference/models.md gives the reasons for the limits.
"""

import copy
import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch
from in_memory import load_task, option_scores, random_model, samples_of, tokenizer, words
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from safetensors.torch import load
from torch import Tensor

from icl_tasks.experiments.momentum import Eta
from model_adapters.engine.recurrent import find_mixers
from model_adapters.hf_icl import SharedPrefixLM
from model_adapters.moattn import with_momentum
from model_adapters.parts import find_attention

TOLERANCE = 1e-3
TIMES_HF = 3
"""In a coarser precision, the limit is this many times the largest error of `hf` itself."""

PRECISIONS = {"float32": torch.float32, "tf32": torch.float32, "bfloat16": torch.bfloat16}

_CPU = torch.device("cpu")
_SIZES = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
_LLAMA = {"intermediate_size": 128, "num_key_value_heads": 2}
_ONE_KEY_HEAD = _LLAMA | {"num_key_value_heads": 1}
_HYBRID = _LLAMA | {
    "head_dim": 32,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
}


class Errors(NamedTuple):
    """The largest distances from the reference, on the device."""

    ours: float
    hf: float


@dataclass(frozen=True)
class Check:
    """What to measure, on which model, and the path that it must take."""

    measure: Callable[["Twins"], Errors]
    model_type: str
    settings: dict[str, Any] = field(default_factory=dict)
    path: str = "tree"
    pack_size: int | None = None
    eta: Eta | None = None


class Twins:
    """One set of weights as the `reference`, and as the `model` on the device."""

    def __init__(self, check: Check, device: torch.device, dtype: torch.dtype) -> None:
        model = random_model(check.model_type, _SIZES | check.settings, _CPU, torch.float32)
        for weight in model.parameters():
            if weight.ndim > 1:  # large enough that a wrong mask or position moves a score
                weight.data = (torch.randn_like(weight) / math.sqrt(96)).bfloat16().float()
        model.get_output_embeddings().weight.data[:3] = 0  # so only words are generated
        self.path = check.path
        self.reference = with_momentum(model, check.eta) if check.eta else model
        for name, weight in self.reference.named_parameters():
            if name.endswith(("decay_logits", "gains")):  # a large term, with long memories
                weight.data = (8 * weight.data).bfloat16().float()
        self.model = copy.deepcopy(self.reference).to(device)
        for weight in self.model.parameters():  # rotary frequencies stay as loading leaves them
            weight.data = weight.data.to(dtype)
        self.ours = SharedPrefixLM(self.model, tokenizer=tokenizer(), pack_size=check.pack_size)

    @cached_property
    def exact_scores(self) -> Tensor:
        return _scores(HFLM(self.reference, tokenizer=tokenizer(), batch_size=8))

    @cached_property
    def hf_error(self) -> float:
        # Left to itself, hf also rounds each log-probability, which would widen the limit.
        stock = HFLM(self.model, tokenizer=tokenizer(), batch_size=8, softmax_dtype="float32")
        return _distance(_scores(stock), self.exact_scores)


def run_check(check: Check, device: torch.device, precision: str) -> tuple[float, float]:
    """The error and its limit. The error is infinite if the work went down another path."""
    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    try:
        twins = Twins(check, device, PRECISIONS[precision])
        errors = check.measure(twins)
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False
    limit = TOLERANCE if precision == "float32" else max(TOLERANCE, TIMES_HF * errors.hf)
    return errors.ours, limit


def _scoring(twins: Twins) -> Errors:
    error, route = _distance(_scores(twins.ours), twins.exact_scores), twins.ours.route
    is_hybrid = bool(find_mixers(twins.model))
    on_path = route and (route.path, route.hybrid) == (twins.path, is_hybrid)
    return Errors(error if on_path else math.inf, twins.hf_error)


@torch.no_grad()
def _generation(twins: Twins) -> Errors:
    """How much less likely than the likeliest the reference finds each generated token."""
    asked = [(context, 2 + n % 7) for n, context in enumerate(_contexts())]
    requests = [
        Instance("generate_until", {}, (context, {"until": [], "max_gen_toks": count}), 0)
        for context, count in asked
    ]
    shortfalls, calls = [], []
    with twins.model.register_forward_hook(lambda *_: calls.append(1)):
        texts = twins.ours.generate_until(requests, disable_tqdm=True)
    if len(calls) >= sum(count for _, count in asked):  # one call a token is hf's path
        return Errors(math.inf, twins.hf_error)
    for (context, count), text in zip(asked, texts, strict=True):
        new = tokenizer().encode(text)
        if len(new) != count:
            return Errors(math.inf, twins.hf_error)
        tokens = torch.tensor([tokenizer().encode(context) + new[:-1]])
        logits = twins.reference(tokens).logits[0, -count:]
        shortfalls.append(logits.amax(1) - logits[range(count), new])
    return Errors(float(torch.cat(shortfalls).max()), twins.hf_error)


def _activation_log(twins: Twins) -> Errors:
    """The log's attention outputs and scores, against those of plain calls of the model."""
    with TemporaryDirectory() as folder:
        twins.ours.activations = Path(folder)
        samples = samples_of(twins.ours, load_task(twins.ours, "icl_dual_icl_sample", 4), limit=8)
        shards = [load(file.read_bytes()) for file in Path(folder).rglob("*.safetensors")]
    log, ours, stock = {name: t for shard in shards for name, t in shard.items()}, [], []
    for sample in samples:
        h, m = (log[f"{sample['doc']['index']}/{name}"] for name in "hm")
        tokens, count = tokenizer().encode(sample["arguments"][0][0]), m.shape[-1]
        exact = _plain_activations(twins.reference, tokens, count)
        ours.append(_flat(h, m) - exact)
        stock.append(_plain_activations(twins.model, tokens, count) - exact)
    return Errors(*(float(torch.cat(errors).abs().max()) for errors in (ours, stock)))


def _finetuning(twins: Twins) -> Errors:
    """`hf` cannot finetune, so the reference model is finetuned by `hf-icl`, on the CPU.

    The rate moves the scores well beyond the limit. A higher one would magnify rounding too.
    """
    found, exact = (
        option_scores(samples_of(lm, load_task(lm, "icl_dual_ft_sample", 4, icl_ft_lr=0.02), 8))
        for lm in (twins.ours, SharedPrefixLM(twins.reference, tokenizer=tokenizer()))
    )
    return Errors(_distance(found, exact), twins.hf_error)


def _knockout(twins: Twins) -> Errors:
    """`hf` has no knockout either."""
    ours, exact = (
        SharedPrefixLM(model, tokenizer=tokenizer(), knockout="labels", pack_size=33)
        for model in (twins.model, twins.reference)
    )
    tasks = ((lm, load_task(lm, "icl_gold_labels_sample", 4)) for lm in (ours, exact))
    scores = (option_scores(samples_of(*task, limit=8)) for task in tasks)
    return Errors(_distance(*scores), twins.hf_error)


def _function_vector(twins: Twins) -> Errors:
    """The scores with the vector at each block. It has all the heads, so no near-tie matters."""

    def scores(lm: SharedPrefixLM) -> Tensor:
        samples = samples_of(lm, load_task(lm, "icl_function_vector_sample", 2, icl_seeds=1), 8)
        return torch.tensor([sample["filtered_resps"][:2] for sample in samples])[..., 0]

    exact = scores(SharedPrefixLM(twins.reference, tokenizer=tokenizer()))
    return Errors(_distance(scores(twins.ours), exact), twins.hf_error)


CHECKS = {
    "tree, GPT-2": Check(_scoring, "gpt2"),
    "tree, long prefix": Check(_scoring, "qwen3", _LLAMA | {"head_dim": 32}, pack_size=16),
    "tree, sliding window": Check(_scoring, "mistral", _LLAMA | {"sliding_window": 48}),
    "tree, grouped queries, packs of 33": Check(_scoring, "llama", _LLAMA, pack_size=33),
    "tree, grouped queries, packs of 65": Check(_scoring, "llama", _LLAMA, pack_size=65),
    "tree, one key head, packs of 33": Check(_scoring, "llama", _ONE_KEY_HEAD, pack_size=33),
    "tree, one key head, packs of 65": Check(_scoring, "llama", _ONE_KEY_HEAD, pack_size=65),
    "prefix, ALiBi": Check(_scoring, "bloom", path="prefix"),
    "prefix, one key head": Check(_scoring, "falcon", {"multi_query": True}, path="prefix"),
    "hybrid": Check(_scoring, "qwen3_5_text", _HYBRID, path="prefix", pack_size=16),
    "plain": Check(_scoring, "gpt2", {"add_cross_attention": True}, path="plain"),
    "momentum, GPT-2": Check(_scoring, "gpt2", eta=0.5),
    "momentum, grouped queries": Check(_scoring, "llama", _LLAMA, pack_size=33, eta=0.5),
    "learned momentum": Check(_scoring, "llama", _LLAMA, pack_size=33, eta="learned"),
    "generation, GPT-2": Check(_generation, "gpt2"),
    "generation, grouped queries": Check(_generation, "llama", _LLAMA, pack_size=33),
    "generation, hybrid": Check(_generation, "qwen3_5_text", _HYBRID),
    "generation, momentum": Check(_generation, "llama", _LLAMA, eta=0.5),
    "activation log": Check(_activation_log, "llama", _LLAMA, pack_size=33),
    "finetuning": Check(_finetuning, "llama", _LLAMA),
    "knockout": Check(_knockout, "llama", _LLAMA),
    "function vector": Check(_function_vector, "llama", _LLAMA),
}


def _contexts() -> list[str]:
    """Two prefixes, with queries of several lengths. With the options, the longest has 33 rows."""
    rng = random.Random(0)
    prefixes = [rng.choices(words(), k=length) for length in (20, 45)]
    lengths = (1, 2, 3, 5, 8, 13, 21, 31)
    return [" ".join(start + rng.choices(words(), k=n)) for start in prefixes for n in lengths]


def _scores(lm: HFLM) -> Tensor:
    rng = random.Random(1)
    pairs = [(c, " " + " ".join(rng.choices(words(), k=n))) for c in _contexts() for n in (1, 3)]
    requests = [Instance("loglikelihood", {}, pair, 0) for pair in pairs]
    return torch.tensor([score for score, _ in lm.loglikelihood(requests, disable_tqdm=True)])


@torch.no_grad()
def _plain_activations(model: Any, tokens: list[int], count: int) -> Tensor:
    """What a log has of the last token, and of its attention to the last `count`."""
    model, outputs = copy.deepcopy(model), []
    model.set_attn_implementation("eager")  # which alone returns the weights
    for attention, _ in find_attention(model).values():
        attention.register_forward_hook(lambda _, __, output: outputs.append(output))
    model(torch.tensor([tokens], device=model.device))
    h = torch.stack([output[0, -1] for output, _ in outputs])
    weights = torch.stack([weights[0, :, -1, -count:] for _, weights in outputs])
    return _flat(h.float(), weights.float().log()).cpu()


def _flat(h: Tensor, m: Tensor) -> Tensor:
    """Joins outputs and scores. Weights tell the scores only up to a constant, which goes."""
    return torch.cat([h.flatten(), (m - m.mean(-1, keepdim=True)).flatten()])


def _distance(found: Tensor, exact: Tensor) -> float:
    return float((found - exact).abs().max())
