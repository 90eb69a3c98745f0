"""`make gpu-check` on a CPU: it passes, and each of its checks notices a planted fault."""

import sys
from dataclasses import replace

import pytest
import torch

from helpers import ROOT
from model_adapters import dual, patching
from model_adapters.engine import attention, prefix_scorer, routing
from model_adapters.moattn.fixed import FixedForm
from model_adapters.moattn.learned import LearnedForm
from model_adapters.workload import Workload

sys.path.append(str(ROOT / "benchmarks"))
import agreement
import gpu_check

CPU = torch.device("cpu")


def wrong_mask_row(masked):
    """As in the memory-efficient kernel of torch 2.13, the last query gets the first one's mask."""

    def faulty(*arguments):
        mask = masked(*arguments)
        return torch.cat([mask[:, :, :-1], mask[:, :, :1]], dim=2)

    return faulty


def swapped_keys(attend):
    return lambda query, key, *rest: attend(query, key.flip(1), *rest)


def short_prefix(attend):
    def faulty(query, key, value, mask, prefix, scale):
        return attend(query, key, value, mask, prefix and [s[:, :, :1] for s in prefix], scale)

    return faulty


def one_line_after_the_trial(score):
    """The recurrent layers read all branches as one text, in packs that the trial does not use."""
    return lambda model, sequences, size: (routing.score_tree if size.pack == 16 else score)(
        model, sequences, size
    )


def reversed_prefix(prefill):
    return lambda model, tokens, size: prefill(model, list(tokens)[::-1], size)


def swapped_answers(plainly):
    def faulty(work, keys):
        return (found._replace(key=found.key ^ 1) for found in plainly(work, keys))

    return faulty


def no_momentum(_plan):
    return lambda _form, _walk: lambda new, _all, _layer: 0 * new


def no_update_in_half_precision(finetuned):
    def faulty(model, drawn, rate, *rest):
        return finetuned(model, drawn, rate * (model.dtype == torch.float32), *rest)

    return faulty


def no_mask_in_half_precision(plan):
    def faulty(current, size, rule, blocks, device, dtype, split):
        return plan(current, size, rule, blocks * (dtype == torch.float32), device, dtype, split)

    return faulty


def no_vector_in_half_precision(make):
    def faulty(model, *rest):
        heads, vector = make(model, *rest)
        return heads, vector * (model.dtype == torch.float32)

    return faulty


FAULTS = {
    "tree": (attention, "masked", wrong_mask_row),
    "tree, long prefix": (attention, "split_attention", short_prefix),
    "prefix": (prefix_scorer, "_prefill", reversed_prefix),
    "hybrid": (routing, "score_hybrid", one_line_after_the_trial),
    "plain": (Workload, "plainly", swapped_answers),
    "momentum": (FixedForm, "over_tree", no_momentum),
    "learned momentum": (LearnedForm, "over_tree", no_momentum),
    "generation": (attention, "grouped_attention", swapped_keys),
    "activation log": (attention, "split_attention", swapped_keys),
    "finetuning": (dual, "finetuned", no_update_in_half_precision),
    "knockout": (attention, "_plan", no_mask_in_half_precision),
    "function vector": (patching, "function_vector", no_vector_in_half_precision),
}


@pytest.fixture
def plant(monkeypatch):
    def plant(name):
        owner, attribute, fault = FAULTS.get(name) or FAULTS[name.partition(",")[0]]
        monkeypatch.setattr(owner, attribute, fault(getattr(owner, attribute)))

    return plant


def test_it_passes(capsys):
    gpu_check.main(["--device", "cpu"])
    printed = capsys.readouterr().out
    assert all(f"| {name} |" in printed for name in (*agreement.CHECKS, *gpu_check.SMALL_SHAPES))
    assert "\n0 mismatches" in printed


@pytest.mark.parametrize("name", agreement.CHECKS)
def test_a_fault_exceeds_even_the_limit_of_bfloat16(plant, name):
    plant(name)
    error, limit = agreement.run_check(agreement.CHECKS[name], CPU, "bfloat16")
    assert limit < error < float("inf")


def test_a_mismatch_fails_the_command(plant, monkeypatch, capsys):
    plant("tree")
    monkeypatch.setattr(gpu_check, "CHECKS", {"first": next(iter(agreement.CHECKS.values()))})
    monkeypatch.setattr(gpu_check, "SMALL_SHAPES", {})
    with pytest.raises(SystemExit, match="1"):
        gpu_check.main(["--device", "cpu"])
    assert capsys.readouterr().out.count("MISMATCH") == 2


def test_another_path_is_a_mismatch():
    check = replace(agreement.CHECKS["plain"], path="tree")
    assert agreement.run_check(check, CPU, "float32")[0] == float("inf")


@pytest.mark.parametrize(
    ("name", "needed"), [("GPT-2 Large, float32", "3.9"), ("Llama 8B, bfloat16", "20.1")]
)
def test_a_model_that_does_not_fit_is_skipped(monkeypatch, name, needed):
    """Those two have 774 million and 8.03 billion weights."""
    monkeypatch.setattr(gpu_check, "free_memory", lambda _: 10**9)
    row, passed = gpu_check.timing_row(name, gpu_check.LARGE_SHAPES[name], None, CPU)
    assert passed
    assert f"skipped: needs {needed} GB" in row
