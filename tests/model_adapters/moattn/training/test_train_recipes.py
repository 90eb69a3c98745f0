"""Recipes, and the step that they describe."""

import copy
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from transformers import AutoTokenizer

from helpers.support import tiny_model
from icl_tasks.errors import IclError
from icl_tasks.study.arguments import parse_pairs
from model_adapters.moattn import with_momentum
from model_adapters.moattn.training.loop import Learner, Machine
from model_adapters.moattn.training.models import initial_model
from model_adapters.moattn.training.recipe import PRESETS, read_recipe
from model_adapters.moattn.training.scoring import held_out_loss

BATCH = np.random.default_rng(0).integers(1000, size=(5, 17))


class Vocabulary(list):
    bos_token_id = eos_token_id = 0


@pytest.mark.parametrize(
    ("preset", "vocabulary", "parameters"), [("paper", 50257, 350e6), ("small", 4096, 1.3e6)]
)
def test_a_preset_has_the_size_that_it_claims(preset, vocabulary, parameters):
    with torch.device("meta"):
        model = initial_model(read_recipe(preset, {}), Vocabulary(range(vocabulary)), seed=0)
    assert model.num_parameters() == pytest.approx(parameters, rel=0.02)


@pytest.mark.full
def test_the_350m_preset_takes_a_step():
    recipe = read_recipe("paper", {})
    model = with_momentum(initial_model(recipe, AutoTokenizer.from_pretrained("gpt2"), 0), 0.5)
    assert model.num_parameters() == pytest.approx(350e6, rel=0.02)
    matrices = [weight for weight in model.parameters() if weight.ndim > 1]
    before = [weight[:2].clone() for weight in matrices]
    learner = Learner(model, recipe, Machine("cpu", 1))
    learner.step(BATCH[:1], seed=0)
    print(f"{model.num_parameters():,} parameters, and a first loss of {learner.losses[0]:.3f}")
    assert learner.losses == [pytest.approx(math.log(50257), abs=1)]
    assert not any(torch.equal(old, new[:2]) for old, new in zip(before, matrices, strict=True))


def test_the_paper_preset_follows_the_papers_schedule():
    recipe = read_recipe("paper", {})
    assert (recipe.batch * recipe.window, recipe.lengths) == (512 * 1024, (256, 512, 1024))
    rates = [recipe.rate_at(step) for step in (9_999, 19_999, 20_000, 260_000, 499_999)]
    assert rates == pytest.approx([1.5e-4, 3e-4, 3e-4, 1.5e-4, 3e-4 / 480_000])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"step": 3}, "Did you mean steps"),
        ({"steps": 0}, "steps: Input should be greater than 0"),
        ({"learning_rate": "nan"}, "learning_rate"),
        ({"heads": 3}, "multiple of twice the heads"),
        ({"tokenizer": 100}, "at least 257"),
        ({"pretrained": "gpt2", "layers": 2}, "brings its own layers"),
        ({"layers": None}, "give pretrained, or all of"),
    ],
)
def test_a_bad_recipe_is_refused(changes, message):
    with pytest.raises(IclError, match=message):
        read_recipe("small", changes)


@pytest.mark.parametrize(
    ("text", "tasks"), [("tasks=a", ("a",)), ("tasks=[a,b]", ("a", "b")), ("tasks=[]", ())]
)
def test_tasks_are_set_without_quotes(text, tasks):
    assert read_recipe("small", parse_pairs("--set", [text])).tasks == tasks


def test_a_copy_of_a_preset_is_that_preset(tmp_path):
    (tmp_path / "mine.yaml").write_text((PRESETS / "small.yaml").read_text(), "utf-8-sig")
    assert read_recipe(str(tmp_path / "mine.yaml"), {}) == read_recipe("small", {})
    with pytest.raises(IclError, match="Give paper or small"):
        read_recipe("smal", {})


@pytest.mark.parametrize("batch_size", [2, 5])
def test_steps_are_those_of_a_textbook_loop_whatever_the_size_of_a_pass(batch_size):
    recipe = read_recipe("small", {"steps": 4, "warmup": 0.5, "clip": 0.5, "weight_decay": 0})
    model = tiny_model("llama")
    learner = Learner(copy.deepcopy(model), recipe, Machine("cpu", batch_size))
    optimiser = torch.optim.Adam(model.parameters(), betas=(0.9, 0.98), eps=1e-6)
    for rate in (1.5e-3, 3e-3, 3e-3, 1.5e-3):
        learner.step(BATCH, seed=0)
        optimiser.zero_grad()
        loss = model(torch.tensor(BATCH), labels=torch.tensor(BATCH)).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimiser.param_groups[0]["lr"] = rate
        optimiser.step()
        assert learner.losses[-1] == pytest.approx(loss.item(), rel=1e-5)
    torch.testing.assert_close(learner.model.state_dict(), model.state_dict(), atol=1e-4, rtol=0)


def test_weight_decay_spares_norms_and_the_learned_form():
    def after_a_step(weight_decay):
        model = with_momentum(tiny_model("llama"), "learned")
        recipe = read_recipe("small", {"weight_decay": weight_decay})
        Learner(model, recipe, Machine("cpu", 5)).step(BATCH, seed=0)
        return model.state_dict()

    without, decayed = after_a_step(0), after_a_step(1)
    for name, weight in decayed.items():
        is_spared = name.endswith(("norm.weight", "decay_logits", "gains"))
        assert torch.equal(weight, without[name]) == is_spared, name


@pytest.mark.parametrize("count", [1, 2, 3, 8])
def test_the_processes_share_out_each_row_once(count):
    machine, passes = Machine("cpu", 2), []
    for index in range(count):
        machine.processes = SimpleNamespace(process_index=index, num_processes=count)
        passes += machine.passes(5)
    assert sorted(row for rows in passes for row in rows) == [0, 1, 2, 3, 4]
    assert max(map(len, passes)) <= 2


@pytest.mark.parametrize("length", [4, 16])
def test_a_held_out_target_sees_its_piece_and_no_more(length):
    model, tokens = tiny_model(), torch.tensor(BATCH)
    with torch.no_grad():
        chances = [
            model(tokens[:, n // length * length : n + 1]).logits[:, -1].log_softmax(-1)
            for n in range(16)
        ]
    expected = -torch.stack(chances, 1).gather(2, tokens[:, 1:, None]).mean().item()
    assert held_out_loss(model, BATCH, 2, length) == pytest.approx(expected, rel=1e-5)
