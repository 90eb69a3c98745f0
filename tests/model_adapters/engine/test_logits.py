import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from model_adapters.engine import logits as module
from model_adapters.engine.logits import OutputLayer, read_logits
from model_adapters.engine.sequences import Read


@given(st.randoms(use_true_random=False), st.integers(1, 40))
def test_reads_in_any_order_get_the_softmax_and_the_first_of_tied_leaders(rng, part_size):
    logits = torch.randint(-3, 3, (40, 5), generator=torch.Generator().manual_seed(0)) * 40.0
    wanted = [(row, rng.randrange(5)) for row in [*range(40), *rng.choices(range(40), k=9)]]
    rng.shuffle(wanted)
    reads = [Read(0, 10 * row, target) for row, target in wanted]
    logprobs, greedy = read_logits(logits.split(part_size), reads).tolist()
    assert logprobs == [logits.log_softmax(1)[at].item() for at in wanted]
    assert greedy == [logits[row].argmax().item() == target for row, target in wanted]


@pytest.mark.parametrize("bias", [False, True])
@torch.no_grad()
def test_parts_make_up_the_output_layer(bias, monkeypatch):
    monkeypatch.setattr(module, "_BUFFER_BYTES", 3 * 2500 * 4)
    head, hidden = torch.nn.Linear(8, 2500, bias=bias), torch.randn(7, 8)
    parts = [part.clone() for part in OutputLayer(head)(hidden)]
    assert len(parts) == 3
    torch.testing.assert_close(torch.cat(parts), head(hidden))
