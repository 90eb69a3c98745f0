"""Random requests, and the comparison of `hf-icl` with stock `hf`."""

import pytest
import torch
from lm_eval.models.huggingface import HFLM

from helpers.support import DEVICE, as_requests
from model_adapters.hf_icl import SharedPrefixLM

WORDS = ["the", "film", "was", "good", "bad", ".", "\n", "é", "unheard"]


def random_pairs(rng, count=30):
    """Several prefixes, with repeats, empty contexts and requests that start one another."""

    def text(low, high):
        return "".join(" " + word for word in rng.choices(WORDS, k=rng.randint(low, high)))

    prefixes = [""] + ["So" + text(0, 30) for _ in range(3)]
    pairs = []
    for prefix in rng.choices(prefixes, k=count):
        context = prefix and prefix + text(0, 3)
        pairs += [(context, text(1, 4)) for _ in range(rng.randint(1, 3))]
    return pairs + pairs[:3]


def assert_same_as_hf(model, tokenizer, requests, pack_size=None, batch_size=1, **arguments):
    """Returns the number of tokens that `hf-icl` put through the model, and the number for `hf`."""
    counts = []
    embedding = model.to(DEVICE).get_input_embeddings()
    with embedding.register_forward_hook(lambda _, inputs, __: counts.append(inputs[0].numel())):
        sizes = {"pack_size": pack_size, "batch_size": batch_size}
        ours = SharedPrefixLM(model, tokenizer=tokenizer, **sizes, **arguments)
        found, shared = ours.loglikelihood(requests), sum(counts)
        expected = HFLM(model, tokenizer=tokenizer, **arguments).loglikelihood(requests)
    assert [score for score, _ in found] == pytest.approx([s for s, _ in expected], abs=1e-3)
    assert [greedy for _, greedy in found] == [greedy for _, greedy in expected]
    return shared, sum(counts) - shared


def random_prompts(rng, count, **gen_kwargs):
    """Requests to generate, most of them after one long prefix, with limits of their own."""
    trunk = "So" + "".join(" " + word for word in rng.choices(WORDS, k=20))
    contexts = [
        rng.choice([trunk, trunk, "It"]) + " ".join(["", *rng.choices(WORDS, k=rng.randint(0, 3))])
        for _ in range(count)
    ]
    settings = ({"max_gen_toks": rng.randint(1, 10)} | gen_kwargs for _ in contexts)
    return as_requests(zip(contexts, settings, strict=True), "generate_until")


def assert_same_texts(model, tokenizer, requests, pack_size=None, batch_size=1, **arguments):
    """Holds `hf-icl`'s generation to `hf`'s at a batch size of 1, and returns the texts."""
    sizes = {"pack_size": pack_size, "batch_size": batch_size}
    ours = SharedPrefixLM(model.to(DEVICE), tokenizer=tokenizer, **sizes, **arguments)
    torch.manual_seed(0)
    found = ours.generate_until(requests)
    torch.manual_seed(0)
    assert found == HFLM(model, tokenizer=tokenizer, **arguments).generate_until(requests)
    return found


def notices(caplog):
    return [r.getMessage() for r in caplog.records if r.name.startswith("model_adapters")]
