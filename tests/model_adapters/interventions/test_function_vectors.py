"""Function vectors and `ablate=function:N`, against plain hooks with one pass for each trial."""

import math
from functools import cache

import numpy as np
import pytest
import torch
from safetensors import safe_open
from transformers.pytorch_utils import Conv1D

from helpers import families, plain_heads
from helpers.support import DEVICE, as_requests, evaluate, load_task, tiny_model, write_csv
from icl_tasks.errors import IclError
from icl_tasks.experiments import function_vectors
from icl_tasks.experiments.ablation import heads_of_share, parse_ablate
from icl_tasks.experiments.induction import spelled
from model_adapters.hf_icl import SharedPrefixLM

TASK = "icl_function_vector_sample"


@pytest.fixture
def few_prompts(monkeypatch):
    monkeypatch.setattr(function_vectors, "CLEAN", 3)
    monkeypatch.setattr(function_vectors, "PERMUTED", 2)


def built(tiny, name=TASK, k=6, **settings):
    task = load_task(name, pretrained=tiny, **{"icl_seeds": 1} | settings)
    task.set_config("num_fewshot", k)
    task.build_all_requests(limit=1)
    return task


def up_to_answer(tokenizer, request):
    """The tokens through the newline before the label, and the label's first."""
    tokens = tokenizer.encode("".join(request.arguments))
    count = len(tokenizer.encode(request.context + "\n"))
    return tokens[:count], tokens[count]


@torch.no_grad()
def plain_function_vector(model, tokenizer, prompts):
    outputs = [
        plain_heads.head_outputs(model, up_to_answer(tokenizer, p)[0]) for p in prompts.clean
    ]
    means = {layer: sum(each[layer] for each in outputs) / len(outputs) for layer in outputs[0]}
    effects = dict.fromkeys(((n, head) for n in means for head in range(len(means[n]))), 0)
    for before, first in (up_to_answer(tokenizer, prompt) for prompt in prompts.permuted):
        unpatched = math.exp(plain_heads.reply(model, [*before, first], 1)[0])
        for layer, head in effects:
            with plain_heads.head_patched(model, layer, head, len(before) - 1, means[layer][head]):
                patched = math.exp(plain_heads.reply(model, [*before, first], 1)[0])
            effects[layer, head] += (patched - unpatched) / len(prompts.permuted)
    vector = 0
    for layer, head in sorted(effects, key=effects.get, reverse=True)[:10]:
        projection, size = families.output_projection(model, layer), means[layer].shape[1]
        weight = projection.weight.T if isinstance(projection, Conv1D) else projection.weight
        vector = vector + weight[:, head * size : (head + 1) * size] @ means[layer][head]
    return effects, vector


@pytest.mark.parametrize("family", families.FAMILIES)
def test_every_family_equals_plain_hooks(family, tokenizer, tiny, few_prompts, monkeypatch):
    model, requests = families.FAMILIES[family]().to(DEVICE), cache(built)(tiny).instances
    for name, bias in model.named_parameters():
        if name.endswith(("proj.bias", "dense.bias", "gather.bias")):  # it is left out
            bias.data.normal_(std=0.3)
    prompts = requests[0].request.source
    assert prompts.permuted[0].length > 60  # the sliding windows
    requests = [r for r in requests if r.request.answer_tokens_scored] + requests[:2]
    lm = SharedPrefixLM(model, tokenizer=tokenizer, pack_size=8, batch_size=3)
    replies = dict(
        zip((r.request for r in requests), lm.loglikelihood_by_block(requests), strict=True)
    )
    plain_heads.assert_no_hooks(model)

    model = families.merged(model)
    effects, vector = plain_function_vector(model, tokenizer, prompts)
    found, largest = prompts.mean_of(replies), max(map(abs, effects.values()))
    assert sum(map(len, found)) == len(effects)
    # A tiny model's probabilities are tiny, so the tolerance is a share of the largest effect.
    ours = {(layer, head): found[layer][head] for layer, head in effects}
    assert ours == pytest.approx(effects, abs=1e-3 * largest)
    for request in (r.request for r in requests[-2:]):
        tokens, expected = tokenizer.encode("".join(request.arguments)), []
        for block in range(len(families.blocks(model))):
            with plain_heads.added(
                model, block, len(up_to_answer(tokenizer, request)[0]) - 1, vector
            ):
                expected.append(plain_heads.reply(model, tokens, request.continuation_tokens))
        assert np.allclose(replies[request], expected, atol=1e-3)
        assert np.std(expected, axis=0)[0] > 0.005


def test_the_vector_has_only_the_ten_best_heads(tokenizer, tiny, few_prompts, tmp_path):
    model = tiny_model("llama", num_hidden_layers=4).to(DEVICE)
    lm = SharedPrefixLM(model, tokenizer=tokenizer, task_vectors=tmp_path)
    output = evaluate(lm, TASK, {"pretrained": tiny, "icl_seeds": 1}, limit=2, num_fewshot=6)
    prompts = built(tiny).instances[0].request.source
    effects, vector = plain_function_vector(model, tokenizer, prompts)
    recorded = output["configs"][TASK]["metadata"]["by_seed"]["1"]["indirect_effects"]
    assert np.ravel(recorded) == pytest.approx([*effects.values()], rel=1e-3, abs=1e-9)
    with safe_open(next(tmp_path.iterdir()), "pt") as file:
        assert np.allclose(file.get_tensor("vectors"), vector.cpu(), atol=1e-4)
        best = sorted(effects, key=effects.get, reverse=True)[:10]
        assert file.metadata()["heads"] == "+".join(f"L{n}H{head}" for n, head in best)
    assert {f"acc_layer_{n},none" for n in range(4)} < output["results"][TASK].keys()


def test_a_prompt_is_computed_once_for_all_heads(tokenizer, tiny, few_prompts):
    model, rows = tiny_model("llama", num_hidden_layers=4).to(DEVICE), []
    requests = [r for r in built(tiny).instances if r.request.answer_tokens_scored]
    lm = SharedPrefixLM(model, tokenizer=tokenizer)
    lm.loglikelihood_by_block(requests)  # with the trial's passes
    model.model.embed_tokens.register_forward_hook(lambda _, x, __: rows.append(x[0].numel()))
    lm.loglikelihood_by_block(requests)
    assert sum(rows) <= sum(r.request.length for r in requests) + 2 * 16


def prompts_of(task):
    """Each prompt's rows as pairs, with its query last."""
    source = task.instances[0].request.source
    return [
        [[tuple(row.split("\n")) for row in "".join(p.arguments).split("\n\n\n")] for p in each]
        for each in (source.clean, source.permuted)
    ]


def test_the_prompts_are_fresh_draws_from_rows_that_do_not_choose_the_block(tiny):
    task = built(tiny, k=4)
    (clean, permuted), dataset = prompts_of(task), task.setup.dataset
    right = {(row.input, row.answer) for row in dataset.pool}
    assert (len(clean), len(permuted)) == (100, 25)
    assert len({tuple(prompt) for prompt in clean + permuted}) == 125
    assert all(len({text for text, _ in prompt}) == 5 for prompt in clean + permuted)
    assert all(row in right for prompt in clean for row in prompt)
    assert all(prompt[-1] in right for prompt in permuted)
    assert sum(row not in right for prompt in permuted for row in prompt) > 25
    answers = dict(right)
    assert all(sorted(answers[t] for t, _ in p) == sorted(a for _, a in p) for p in permuted)
    held_out = {r.args[0] for r in task.instances[2:] if not r.request.answer_tokens_scored}
    assert len(held_out) == 30
    assert held_out <= answers.keys() - {text for p in clean + permuted for text, _ in p}
    assert prompts_of(built(tiny, k=4, icl_seeds=2))[0] != clean


def test_a_variant_supplies_the_demonstrations(tiny):
    task = built(tiny, icl_vector_from="correct0")
    right = {(row.input, row.answer) for row in task.setup.dataset.pool}
    assert all([row in right for row in p] == [False] * 6 + [True] for p in prompts_of(task)[0])

    task = built(tiny, icl_vector_from="abstract_labels")  # one mapping for all of a seed's prompts
    names = {(dict(right)[text], label) for p in prompts_of(task)[0] for text, label in p}
    assert sorted(label for _, label in names) == sorted(r.args[1][1:] for r in task.instances[:2])


@pytest.mark.parametrize(("k", "message"), [(0, "2 or more"), (1, "2 or more"), (63, "62 or less")])
def test_a_k_that_leaves_nothing_to_permute_or_to_ask_is_refused(tiny, k, message):
    with pytest.raises(IclError, match=message):
        built(tiny, k=k)


def test_no_prompt_has_a_query_of_the_evaluation_set(tiny, tmp_path):
    rows = [("text", "label"), *((f"text {n}", "ab"[n % 2]) for n in range(20))]
    files = {"icl_data": rows, "icl_eval_data": rows[:7]}
    settings = {key: write_csv(tmp_path / f"{key}.csv", each) for key, each in files.items()}
    clean, permuted = prompts_of(built(tiny, "icl_function_vector_custom", k=2, **settings))
    assert not {row for prompt in clean + permuted for row in prompt} & set(rows[:7])


@pytest.mark.parametrize(
    ("labels", "settings", "scored"),
    [
        (["the film", "bad film"], {}, ["the", "bad"]),
        (["the film was", "the bad film"], {}, ["the film", "the bad"]),
        (["7 films", "the film"], {"icl_answers": "free"}, [" 7", " the"]),
    ],
)
def test_an_effect_is_read_at_the_first_token_that_tells_the_answer(
    tiny, tokenizer, tmp_path, labels, settings, scored
):
    rows = [("text", "label"), *((f"word{n}", labels[n % 2]) for n in range(30))]
    data = write_csv(tmp_path / "rows.csv", rows)
    task, found = built(tiny, "icl_function_vector_custom", k=2, icl_data=data, **settings), set()
    for prompt in task.instances[0].request.source.permuted:
        answer = tokenizer.encode("".join(prompt.arguments))[-prompt.answer_tokens :]
        found.add(tuple(answer[: prompt.answer_tokens_scored]))
    texts = sorted(map(tokenizer.decode, found))
    assert all(whole.startswith(text) for whole, text in zip(sorted(scored), texts, strict=True))
    assert len(set(map(str.strip, texts)) - {""}) == 2


def scores(lm, requests):
    return np.array([score for score, _ in lm.loglikelihood(requests)])


def test_function_heads_are_those_of_the_datasets_own_vector(tokenizer, tiny, few_prompts):
    model = tiny_model("llama", num_attention_heads=8, num_hidden_layers=3).to(DEVICE)
    whole = SharedPrefixLM(model, tokenizer=tokenizer)
    output = evaluate(whole, TASK, {"pretrained": tiny, "icl_seeds": 100}, limit=1, num_fewshot=10)
    effects = output["configs"][TASK]["metadata"]["by_seed"]["100"]["indirect_effects"]
    heads = heads_of_share(parse_ablate("function:5"), effects)
    assert sorted(effects[n][head] for n, head in heads) == sorted(np.ravel(effects))[-2:]

    lm = SharedPrefixLM(model, tokenizer=tokenizer, ablate="function:5")
    for name in ("icl_no_demos_sample", "icl_random_labels_sample_channel"):
        requests = built(tiny, name, k=3, icl_seeds=[1, 2]).instances
        found = scores(lm, requests)
        with plain_heads.ablated(model, heads):
            assert found == pytest.approx(scores(whole, requests), abs=1e-3)
        assert np.abs(found - scores(whole, requests)).mean() > 0.02
    (config,) = evaluate(lm, "icl_no_demos_sample", {"pretrained": tiny}, limit=1)[
        "configs"
    ].values()
    assert config["metadata"]["by_seed"] == {"100": {"ablated_heads": spelled(heads)}}


@pytest.mark.parametrize("kind", ["control", "function_control"])
def test_each_seed_has_its_own_control(tokenizer, tiny, few_prompts, kind):
    """The seeds have the same prompts, which must not make them one request."""
    model = tiny_model("llama", num_attention_heads=16).to(DEVICE)
    whole, task = SharedPrefixLM(model, tokenizer=tokenizer), "icl_gold_labels_sample"
    ranking = whole.induction_scores()
    if kind == "function_control":
        output = evaluate(whole, TASK, {"pretrained": tiny}, limit=1, num_fewshot=10)
        ranking = output["configs"][TASK]["metadata"]["by_seed"]["100"]["indirect_effects"]

    def by_seed(lm):
        metadata = {"pretrained": tiny, "icl_select": "bm25", "icl_seeds": [1, 2, 3]}
        output = evaluate(lm, task, metadata, limit=1, num_fewshot=2)
        outcomes = output["samples"][task][0]["doc"]["outcomes"]
        return [o["scores"] for o in outcomes], output["configs"][task]["metadata"].get("by_seed")

    found, recorded = by_seed(SharedPrefixLM(model, tokenizer=tokenizer, ablate=f"{kind}:5"))
    drawn = [heads_of_share(parse_ablate(f"{kind}:5"), ranking, seed) for seed in (1, 2, 3)]
    assert len(set(drawn)) == 3
    assert [recorded[seed]["ablated_heads"] for seed in "123"] == list(map(spelled, drawn))
    for place, heads in enumerate(drawn):
        with plain_heads.ablated(model, heads):
            assert found[place] == pytest.approx(by_seed(whole)[0][place], abs=1e-3)


def test_a_function_control_has_under_a_fifth_of_the_best_effect():
    effects = [[0.0] * 4, [0.05, 0.011, 0.009, 0.02]]
    share = parse_ablate("function_control:1")
    assert {heads_of_share(share, effects, seed) for seed in range(9)} == {((1, 2),)}
    with pytest.raises(IclError, match=r"indirect effect is under 0\.01, and there are 1"):
        heads_of_share(parse_ablate("function_control:25"), effects)


def test_function_heads_need_a_dataset_that_has_a_function_vector(tiny, tmp_path):
    lm = SharedPrefixLM(tiny, device=DEVICE, ablate="function:5")
    with pytest.raises(IclError, match=r"function:5 finds its heads on the pool of an icl_\* task"):
        lm.loglikelihood(as_requests([("the film was", " good")]))
    with pytest.raises(IclError, match="Ablating function heads is for classification and free"):
        lm.generate_until(built(tiny, "icl_gold_labels_word_problems_generate", k=1).instances)
