"""What generation costs in tokens and in slots, and that interventions act on it."""

import random
from contextlib import contextmanager

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers.support import tiny_model
from model_adapters.engine import generation
from model_adapters.engine.generation import TokenPrompt, generate
from model_adapters.engine.sizing import PassSize

CPU = torch.device("cpu")


def never(_):
    return False


def branching(trunk, count, limit, stops=never):
    """Prompts that differ in the last of their tokens."""
    tokens = random.Random(0).choices(range(1000), k=trunk)
    return [TokenPrompt(key, [*tokens, key], limit, stops) for key in range(count)]


def watched(measure, prompts, size, model=None):
    """What `measure` finds in the walk after each pass."""
    found = []

    @contextmanager
    def watch(walk):
        yield
        found.append(measure(walk))

    assert len(list(generate(model or tiny_model(), prompts, size, [watch]))) == len(prompts)
    return found


def rows(walk):
    return len(walk.current.tokens)


def slots_stored(walk):
    return len(walk.keys[0]._slots)


@torch.no_grad()
def alone(model, prompt):
    tokens = list(prompt.tokens)
    for _ in range(prompt.limit):
        tokens.append(int(model(torch.tensor([tokens])).logits[0, -1].argmax()))
    return tokens[len(prompt.tokens) :]


@settings(max_examples=25)
@given(
    texts=st.lists(st.lists(st.integers(1, 2), min_size=1, max_size=9), min_size=1, max_size=8),
    size=st.builds(PassSize, st.integers(1, 6), st.integers(1, 3)),
)
def test_any_prompts_in_any_order_continue_as_they_do_alone(texts, size):
    model = tiny_model("llama")
    prompts = [TokenPrompt(key, text, 1 + key % 4, never) for key, text in enumerate(texts)]
    assert dict(generate(model, prompts, size)) == {p.key: alone(model, p) for p in prompts}


def test_a_prefix_runs_once_and_a_sequence_that_has_ended_costs_nothing():
    prompts = [
        *branching(100, 20, 50, lambda written: len(written) == 2),
        TokenPrompt(20, [1], 5, never),
    ]
    assert watched(rows, prompts, PassSize(64, 12)) == [100 + 20 + 1, 21, 1, 1, 1]


def test_waiting_prompts_join_as_others_end():
    assert set(watched(rows, branching(0, 60, 3), PassSize(4, 2))[:-3]) == {8}


def test_slots_do_not_grow_with_the_number_of_requests():
    size, limit = PassSize(4, 2), 60
    stored = watched(slots_stored, branching(300, 12, limit), size)
    assert 300 + 2 * limit < stored[-1] <= 1.25 * (301 + 32 * size.tokens) + size.tokens


def test_a_prefix_longer_than_the_slots_allowed_still_serves_many_at_once():
    reads = watched(lambda walk: len(walk.current.reads), branching(600, 8, 3), PassSize(4, 2))
    assert max(reads) == 8


def test_less_free_memory_runs_fewer_at_once(monkeypatch):
    def most(free):
        monkeypatch.setattr(generation, "free_memory", lambda _: free)
        return max(watched(rows, branching(0, 20, 4), PassSize(8, 4)))

    assert most(10**9) > most(10**5) > most(0) == 1


@pytest.mark.parametrize("shared", [False, True])
def test_a_pack_holds_many_rows_only_if_they_share(shared):
    rng = random.Random(0)
    apart = [TokenPrompt(key, rng.choices(range(1000), k=100), 4, never) for key in range(4)]
    prompts = branching(100, 4, 4) if shared else apart
    packs = watched(lambda walk: len(walk.packs_on(CPU)), prompts, PassSize(4, 100))
    assert packs[-1] == (1 if shared else 2)


def test_an_ablated_head_is_ablated_in_every_step():
    model, prompts = tiny_model("llama"), branching(20, 4, 6)

    def ablated(_=None):
        projection = model.model.layers[0].self_attn.o_proj
        return projection.register_forward_pre_hook(lambda _, x: x[0] * (torch.arange(32) >= 8))

    with ablated():
        expected = {prompt.key: alone(model, prompt) for prompt in prompts}
        assert dict(generate(model, prompts, PassSize(8, 2))) == expected
    assert dict(generate(model, prompts, PassSize(8, 2), [ablated])) == expected
    assert dict(generate(model, prompts, PassSize(8, 2))) != expected
