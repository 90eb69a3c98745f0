"""The size of a pass: wishes, free memory, running out of it, and waiting for the device."""

import random

import pytest
import torch

from helpers.against_hf import assert_same_as_hf, notices, random_pairs
from helpers.support import as_requests, tiny_model
from icl_tasks.errors import IclError
from model_adapters.engine import sizing
from model_adapters.hf_icl import SharedPrefixLM

REQUESTS = as_requests(random_pairs(random.Random(0), count=300))


def input_shapes(model, tokenizer, **arguments):
    shapes = []
    model.get_input_embeddings().register_forward_hook(lambda _, x, __: shapes.append(x[0].shape))
    SharedPrefixLM(model, tokenizer=tokenizer, **arguments).loglikelihood(REQUESTS)
    return shapes


@pytest.mark.parametrize(
    ("arguments", "tokens"),
    [
        ({"batch_size": 3}, 3 * 64),
        ({"batch_size": "5", "pack_size": 10}, 50),
        ({"batch_size": "auto", "max_batch_size": 2}, 2 * 64),
        ({"max_batch_size": 1, "pack_size": 7}, 7),
    ],
)
def test_a_pass_has_batch_size_packs(tokenizer, arguments, tokens):
    assert max(input_shapes(tiny_model(), tokenizer, **arguments)) == (1, tokens)


def test_on_the_prefix_path_batch_size_counts_rows(tokenizer):
    assert max(input_shapes(tiny_model("bloom"), tokenizer, batch_size=5))[0] == 5


def test_copies_of_the_cache_fill_a_pass_if_they_fit(tokenizer, monkeypatch):
    def most_rows(free, **arguments):
        monkeypatch.setattr(sizing, "free_memory", lambda _: free)
        return max(input_shapes(tiny_model("bloom"), tokenizer, **arguments))[0]

    assert most_rows(10**10) == 16
    monkeypatch.setattr(sizing, "_MOST_ROWS", {})  # as on a GPU
    assert most_rows(10**10) > 64
    assert most_rows(10**10, max_batch_size=48) == 48
    assert 12 <= most_rows(22 * 10**6) < 64


def test_less_free_memory_makes_smaller_passes(tokenizer, monkeypatch):
    def largest(free):
        monkeypatch.setattr(sizing, "free_memory", lambda _: free)
        return max(input_shapes(tiny_model(), tokenizer))[1]

    assert largest(10**9) > largest(5 * 10**6) > largest(0) == 16


def run_out(model, fits):
    """In the last layer, when the first has already stored its keys and values."""
    calls = []

    def hook(_, inputs):
        calls.append(inputs[0].shape[:2].numel())
        if not fits(calls):
            raise torch.OutOfMemoryError("CUDA out of memory")

    return model.transformer.h[-1].register_forward_pre_hook(hook)


@pytest.mark.parametrize("model_type", ["gpt2", "bloom"])
def test_running_out_of_memory_halves_the_pass_and_loses_nothing(tokenizer, model_type, caplog):
    model = tiny_model(model_type)
    run_out(model, fits=lambda calls: len(calls) not in (3, 5))
    assert_same_as_hf(model, tokenizer, REQUESTS, pack_size=32, batch_size=4, logits_cache=False)
    assert [line for line in notices(caplog) if "memory" in line] == [
        f"hf-icl ran out of memory, and goes on with {tokens} tokens a pass." for tokens in (64, 32)
    ]


def test_a_long_prefix_is_computed_in_parts_that_fit(tokenizer):
    model = tiny_model("bloom")
    requests = as_requests(("the film was " * 60 + "very", end) for end in (" good", " bad film"))
    expected = SharedPrefixLM(model, tokenizer=tokenizer).loglikelihood(requests)
    run_out(model, fits=lambda calls: calls[-1] <= 50)
    found = SharedPrefixLM(model, tokenizer=tokenizer).loglikelihood(requests)
    assert [s for s, _ in found] == pytest.approx([s for s, _ in expected], abs=1e-3)


@pytest.mark.parametrize("failing_call", [1, 7])
def test_running_out_of_memory_in_a_trial_is_no_verdict(tokenizer, failing_call):
    model = tiny_model("gpt_bigcode")
    run_out(model, fits=lambda calls: len(calls) != failing_call)
    lm = SharedPrefixLM(model, tokenizer=tokenizer)
    lm.loglikelihood(REQUESTS[:10])
    assert lm.route.path == "tree"


def test_a_model_that_never_fits(tokenizer):
    model = tiny_model()
    run_out(model, fits=lambda _: False)
    with pytest.raises(IclError, match=r"out of memory even at .*dtype=bfloat16"):
        SharedPrefixLM(model, tokenizer=tokenizer).loglikelihood(REQUESTS)


def test_the_cpus_own_refusal_counts_as_out_of_memory():
    def score(size):
        yield torch.empty(2**60 if size.batch > 1 else 1, dtype=torch.uint8)

    assert len(list(sizing.shrinking(score, sizing.PassSize(8, 2)))) == 1


class Waits(torch.overrides.TorchFunctionMode):
    """Counts the operations that would make the host wait for a GPU."""

    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        waiting = ("tolist", "item", "__bool__", "__int__", "__float__", "cpu", "numpy", "nonzero")
        self.count += getattr(function, "__name__", "") in waiting
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("model_type", ["gpt2", "llama", "bloom"])
def test_the_host_waits_once_a_pass_and_never_for_a_request(tokenizer, model_type):
    model = tiny_model(model_type)
    input_shapes(model, tokenizer, batch_size=32)  # the kernels' trial waits too, but only once
    with Waits() as waits:
        passes = len(input_shapes(model, tokenizer, batch_size=32))
    assert 0 < waits.count <= passes < len(REQUESTS) / 20
