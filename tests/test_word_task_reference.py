"""GPT-2 on the word tasks: against reference values, and against a plain loop on other draws."""

import json
from contextlib import ExitStack
from functools import partial

import numpy as np
import pytest

from helpers import plain_heads
from helpers.support import evaluate, load_task
from model_adapters.hf_icl import SharedPrefixLM

K = 5
HEADS = [(0, 3), (5, 5), (9, 11)]


@pytest.fixture(scope="module")
def gpt2():
    return SharedPrefixLM("gpt2", device="cpu", dtype="float32")


def scores(lm, task, data_dir, seed, **arguments):
    metadata = {"pretrained": "gpt2", "icl_data_dir": data_dir, "icl_seeds": seed}
    row = evaluate(lm, task, metadata, num_fewshot=K, **arguments)["results"][task]
    return {key.removesuffix(",none"): value for key, value in row.items()}


@pytest.mark.parametrize("line", range(2))
def test_reference_values(gpt2, data_dir, reference_dir, line):
    row = json.loads((reference_dir / "gpt2_word_tasks.jsonl").read_text().splitlines()[line])
    name, seed = row["dataset"], row["seed"]
    for key in ("no_demos", "gold_labels", "random_labels", "gold_labels_generate"):
        variant, suffix, _ = key.partition("_generate")
        found = scores(gpt2, f"icl_{variant}_{name}{suffix}", data_dir, seed)
        assert found["sample_len"] == row["examples"]
        assert {metric: found[metric] for metric in row[key]} == pytest.approx(row[key], abs=2e-3)
    found = scores(gpt2, f"icl_task_vector_{name}", data_dir, seed)
    by_layer = [found[f"acc_layer_{block}"] for block in range(12)]
    assert by_layer == pytest.approx(row["task_vector_acc_by_layer"], abs=2e-3)

    task = load_task(f"icl_random_labels_{name}", tokenizer="gpt2", icl_data_dir=data_dir)
    task.set_config("num_fewshot", K)
    first = task.setup.experiment.dataset.evaluation[0]
    assert list(task.setup.trials(first)[0].requests[0].arguments) == row["first_request"]


class Plain:
    """The protocol written out: one unshared pass for each prompt, with hooks."""

    def __init__(self, lm):
        self.model, self.encode = lm.model, lm.tokenizer.encode

    @staticmethod
    def context(demos, word):
        return "".join(f"Q: {x}\nA: {y}\n\n\n" for x, y in demos) + f"Q: {word}\nA:"

    def score(self, context, answer, patch=None, heads=()):
        """Whether each token of the answer is greedy, and minus their log-probability."""
        before, after = self.encode(context), self.encode(" " + answer)
        with ExitStack() as hooks:
            hooks.enter_context(plain_heads.ablated(self.model, heads))
            if patch:
                block, vector = patch
                hooks.enter_context(plain_heads.patched(self.model, block, len(before) - 1, vector))
            total, is_greedy = plain_heads.reply(self.model, before + after, len(after))
        return is_greedy, -total

    def vector(self, context, block):
        return plain_heads.block_outputs(self.model, self.encode(context))[block]


@pytest.mark.parametrize(("name", "seed"), [("antonym", 13), ("present_past", 7)])
def test_other_datasets_seeds_and_heads(gpt2, data_dir, name, seed):
    task = load_task(f"icl_no_demos_{name}", tokenizer="gpt2", icl_data_dir=data_dir)
    pool, queries = task.setup.experiment.dataset.pool, task.setup.experiment.queries[:5]
    *rows, dummy = (pool[i] for i in np.random.RandomState(seed).permutation(len(pool))[: K + 1])
    gold = [(row.input, row.answer) for row in rows]
    places = np.random.RandomState(seed).permutation(K)
    shuffled = [(row.input, rows[i].answer) for row, i in zip(rows, places, strict=True)]
    plain = Plain(gpt2)

    def assert_same(found, demos, **how):
        outcomes = [plain.score(plain.context(demos, q.input), q.answer, **how) for q in queries]
        assert [found["acc"], found["log_loss"]] == pytest.approx(np.mean(outcomes, 0), abs=2e-3)

    ours = partial(scores, data_dir=data_dir, seed=seed, limit=len(queries))
    assert_same(ours(gpt2, f"icl_gold_labels_{name}"), gold)
    assert_same(ours(gpt2, f"icl_random_labels_{name}"), shuffled)
    ablate = "+".join(f"L{layer}H{head}" for layer, head in HEADS)
    ablated = SharedPrefixLM(gpt2.model, tokenizer=gpt2.tokenizer, ablate=ablate)
    assert_same(ours(ablated, f"icl_gold_labels_{name}"), gold, heads=HEADS)
    found = ours(gpt2, f"icl_task_vector_{name}")
    block = int(found["layer"])
    assert_same(found, [], patch=(block, plain.vector(plain.context(gold, dummy.input), block)))
