"""Interventions that the package does not have, stacked with its own, against plain hooks."""

import random
from contextlib import contextmanager
from dataclasses import dataclass

import pytest
import torch

from helpers import plain_dual, plain_heads
from helpers.against_hf import random_pairs
from helpers.support import DEVICE, DeafToPositions, as_requests, recast, tiny_model
from icl_tasks.errors import IclError
from model_adapters.hf_icl import SharedPrefixLM
from model_adapters.interventions.recording import Recorder
from model_adapters.moattn import with_momentum
from model_adapters.parts import find_attention, find_blocks
from model_adapters.scoring import score
from model_adapters.workload import Workload


def tilted(model, positions):
    """For a pass: the first attention's output grows with each token's position."""
    scale = 1 + torch.tensor(positions, device=model.device)[:, None] / 20
    attention = find_attention(model)[0].module
    return attention.register_forward_hook(lambda _, __, out: (out[0] * scale, *out[1:]))


@dataclass(frozen=True)
class Vector:
    """For a request: a random vector takes the place of the first block's output."""

    model: torch.nn.Module
    seed: int

    @contextmanager
    def __call__(self, rows):
        def patch(_block, _inputs, output):
            states = output[0] if isinstance(output, tuple) else output
            draws = torch.Generator().manual_seed(self.seed)
            states[0, rows] = torch.randn(32, generator=draws).to(states)

        with find_blocks(self.model)[0].register_forward_hook(patch):
            yield


@torch.no_grad()
def unshared(model, sequence):
    """The log-likelihood, and the attention outputs and weights at the context's last token."""
    tokens, last = torch.tensor([sequence.tokens], device=model.device), sequence.first_read
    with (
        (sequence.patch or Vector(model, 0))([last] if sequence.patch else []),
        tilted(model, range(len(sequence.tokens))),
        plain_dual.outputs_of(model, plain_dual.ATTENTION) as outputs,
    ):
        called = model(tokens, output_attentions=True)
    logprobs = called.logits[0, last:-1].log_softmax(-1).gather(1, tokens[0, last + 1 :, None])
    return (
        float(logprobs.sum()),
        torch.stack([output[0][0, last] for output in outputs]).cpu(),
        torch.stack([layer[0, :, last, : last + 1] for layer in called.attentions]).cpu(),
    )


@pytest.mark.parametrize(
    ("family", "eta"), [("gpt2", None), ("llama", None), ("llama", 0.5), ("gpt2", "learned")]
)
def test_ablation_patches_momentum_and_recorders_stack(tokenizer, family, eta):
    model = tiny_model(family, attention="eager")
    model = (with_momentum(model, eta) if eta else model).to(DEVICE)
    lm = SharedPrefixLM(model, tokenizer=tokenizer, pack_size=8, batch_size=3)
    pairs = random_pairs(random.Random(0), count=6)
    patches = [Vector(model, seed) if seed else None for seed in (1, 0, 2, 1) for _ in pairs]
    work = Workload(lm, as_requests(pairs * 4), patches)
    assert len(work.keys) == 3 * len(set(pairs))  # equal patches are merged, and no others

    sequences = [work.sequence(key) for key in work.keys]
    spans = {sequence.key: range(sequence.first_read + 1) for sequence in sequences}
    recorders = [Recorder(model, spans), Recorder(model, spans)]
    with plain_heads.ablated(model, [(0, 0)]):
        stack = [lambda walk: tilted(model, walk.current.positions), *recorders]
        results = sorted(score(lm, work, None, stack))
        assert not any(module._forward_hooks for module in model.modules())
        expected = [unshared(model, sequence) for sequence in sequences]

    for result, (total, outputs, weights) in zip(results, expected, strict=True):
        assert result.loglikelihood == pytest.approx(total, abs=1e-3)
        for found in (recorder.recorded[result.key] for recorder in recorders):
            assert torch.allclose(found.h, outputs, atol=2e-3)
            assert torch.allclose(found.m.softmax(-1), weights, atol=1e-3)
    first, plain, second, again = torch.tensor(work.answers(results))[:, 0].view(4, -1)
    assert torch.equal(first, again)
    assert min((first - plain).abs().mean(), (first - second).abs().mean()) > 0.1


@pytest.mark.parametrize(
    ("model_type", "settings", "reason"),
    [
        ("bloom", {}, "ALiBi.*Choose another model"),
        (
            "llama",
            {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}},
            "8 tokens.*shorter",
        ),
    ],
)
def test_a_patch_is_never_left_out_in_silence(tokenizer, model_type, settings, reason):
    model = tiny_model(model_type, window=8, **settings)
    lm = SharedPrefixLM(model, tokenizer=tokenizer, max_length=64)
    work = Workload(lm, as_requests([("the film was good" * 5, " bad")]), [Vector(model, 1)])
    with pytest.raises(IclError, match=f"only on the tree path.*{reason}"):
        list(score(lm, work, None))


@pytest.mark.parametrize(
    ("dtype", "remedy"), [(torch.float16, "Try dtype=float32"), (torch.float32, "Choose another")]
)
def test_a_trial_that_fails_in_half_precision_may_be_rounding(tokenizer, dtype, remedy):
    model = recast(DeafToPositions).to(dtype)
    lm = SharedPrefixLM(model, tokenizer=tokenizer)
    work = Workload(lm, as_requests([("the film was good", " bad")]), [Vector(model, 1)])
    with pytest.raises(IclError, match=f"in a trial.*{remedy}"):
        list(score(lm, work, None))
