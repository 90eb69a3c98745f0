"""`loglikelihood_by_block`, against plain hooks on an unshared pass."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from helpers import families, plain_heads
from helpers.support import DEVICE, as_requests, evaluate, load_task, tiny_model
from icl_tasks.errors import IclError
from icl_tasks.experiments.vectors import BY_BLOCK, Marked
from icl_tasks.harness.instance import IclInstance
from icl_tasks.protocol.tokens import NO_PREFIX
from model_adapters.hf_icl import SharedPrefixLM
from model_adapters.moattn import with_momentum

SOURCES = [("good: bad\nthe film:", " was"), ("was: the\nbad", "\ngood")]
QUERIES = [
    *(("the film was", answer) for answer in (" good", " bad film", " bad unheard")),
    ("the film was bad", " the film"),
    *(("the film was good", f"\n{answer}") for answer in ("bad", "the film was")),
]


def tokens_of(tokenizer, pair):
    """The tokens, how many are the continuation's, and how many follow its leading newline."""
    tokens = tokenizer.encode("".join(pair))
    count = len(tokens) - len(tokenizer.encode(pair[0]))
    return tokens, count, count - pair[1].startswith("\n")


def instance(tokenizer, query, source, name="vector"):
    def request(pair):
        tokens, count, answer = tokens_of(tokenizer, pair)
        gap = "\n" * (count - answer)
        return Marked(NO_PREFIX, *pair, count, len(tokens), answer_tokens=answer, gap=gap)

    return IclInstance.of(BY_BLOCK, replace(request(query), source=request(source)), name)


def plain_vectors(model, tokenizer, source):
    tokens, _, answer = tokens_of(tokenizer, source)
    return plain_heads.block_outputs(model, tokens[:-answer])


def plain_replies(model, tokenizer, query, source):
    tokens, count, answer = tokens_of(tokenizer, query)
    for layer, vector in enumerate(plain_vectors(model, tokenizer, source)):
        with plain_heads.patched(model, layer, len(tokens) - answer - 1, vector):
            found = plain_heads.reply(model, tokens, count)
        yield found


@pytest.mark.parametrize("family", families.FAMILIES)
def test_patching_equals_plain_hooks(tokenizer, family):
    assert_patches(tokenizer, families.FAMILIES[family]().to(DEVICE), queries=QUERIES[1::2])


@pytest.mark.parametrize(
    ("architecture", "eta", "ablate", "pack"),
    [
        ("gpt2", None, None, 1),
        ("opt", None, None, 8),
        ("llama", None, "L0H1+L2H3", 64),
        ("llama", 0.5, None, 8),
    ],
)
def test_patching_four_blocks_in_any_packs_and_with_other_changes(
    tokenizer, architecture, eta, ablate, pack
):
    model = tiny_model(architecture, num_hidden_layers=4)
    model = (with_momentum(model, eta) if eta else model).to(DEVICE)
    assert_patches(tokenizer, model, eta, ablate, pack)


def assert_patches(tokenizer, model, eta=None, ablate=None, pack=8, queries=QUERIES):
    lm = SharedPrefixLM(model, tokenizer=tokenizer, pack_size=pack, batch_size=3, ablate=ablate)
    pairs = [(query, source) for source in SOURCES for query in queries]
    requests = [instance(tokenizer, *pair) for pair in pairs]
    *found, padding = lm.loglikelihood_by_block([*requests, requests[-1]])
    assert padding == found[-1]
    if not eta:  # which is a hook itself
        plain_heads.assert_no_hooks(model)
    model = families.merged(model)
    with plain_heads.ablated(model, [(0, 1), (2, 3)]) if ablate else nullcontext():
        expected = np.array([list(plain_replies(model, tokenizer, *pair)) for pair in pairs])
    assert np.allclose(found, expected, atol=1e-3)
    assert expected[..., 0].std(axis=1).mean() > 0.05


def test_a_vector_from_the_same_prompt_changes_nothing(tiny):
    lm = SharedPrefixLM(tiny, device=DEVICE)
    found = lm.loglikelihood_by_block([instance(lm.tokenizer, query, query) for query in QUERIES])
    assert np.allclose(found, [[own] * 2 for own in lm.loglikelihood(as_requests(QUERIES))])


def test_at_the_last_block_the_first_token_is_the_answer_to_the_dummy(tiny):
    lm = SharedPrefixLM(tiny, device=DEVICE)
    dummy, answers = SOURCES[0][0], [" the", " was", " film"]
    requests = [instance(lm.tokenizer, ("So", answer), SOURCES[0]) for answer in answers]
    assert all(own.request.answer_tokens == 1 for own in requests)
    expected = lm.loglikelihood(as_requests((dummy, answer) for answer in answers))
    assert np.allclose([own[-1] for own in lm.loglikelihood_by_block(requests)], expected)


def test_blocks_below_the_patch_and_the_tokens_before_it_are_computed_once(tokenizer):
    model, query = tiny_model("llama", num_hidden_layers=4), QUERIES[1]
    lm, rows = SharedPrefixLM(model, tokenizer=tokenizer), []
    tokens, count, _ = tokens_of(tokenizer, query)
    lm.loglikelihood_by_block([instance(tokenizer, query, SOURCES[0])])  # with the trial's passes
    for block in model.model.layers[:-1]:
        block.mlp.up_proj.register_forward_hook(lambda _, x, __: rows.append(x[0].shape[1]))
    lm.loglikelihood_by_block([instance(tokenizer, query, SOURCES[0])] * 2)
    source = len(tokens_of(tokenizer, SOURCES[0])[0]) - 1
    assert rows == [source] * 3 + [len(tokens) - 1 + layer * count for layer in range(3)]


def test_an_error_while_patching_leaves_the_model_as_it_was(tokenizer):
    model = tiny_model("llama", num_hidden_layers=4)
    lm = SharedPrefixLM(model, tokenizer=tokenizer, ablate="L0H1")

    def fail(*_):
        # Only while vectors are patched in are the first block's parts wrapped.
        if any("forward" in vars(part) for part in model.model.layers[0].modules()):
            raise ZeroDivisionError

    with model.model.layers[2].register_forward_hook(fail), pytest.raises(ZeroDivisionError):
        lm.loglikelihood_by_block([instance(tokenizer, QUERIES[0], SOURCES[0])])
    plain_heads.assert_no_hooks(model)


def test_a_model_that_runs_no_tree_is_refused_with_the_reason(tokenizer):
    lm = SharedPrefixLM(tiny_model("bloom"), tokenizer=tokenizer)
    with pytest.raises(IclError, match="ALiBi"):
        lm.loglikelihood_by_block([instance(tokenizer, QUERIES[0], SOURCES[0])])


def test_a_classification_task_equals_plain_hooks_at_every_block(tiny):
    lm, task = SharedPrefixLM(tiny, device=DEVICE), "icl_task_vector_sample"
    found = evaluate(lm, task, {"pretrained": tiny, "icl_seeds": 9}, num_fewshot=3, limit=8)
    experiment = load_task(task, pretrained=tiny).setup.experiment
    pool, queries = experiment.dataset.pool, experiment.queries[:8]
    *demos, dummy = (pool[i] for i in np.random.RandomState(9).permutation(len(pool))[:4])
    context = "".join(f"{row.input}\n{row.answer}\n\n\n" for row in demos) + dummy.input

    def by_block(query, option):
        pair = (query.input, f"\n{option}")
        replies = plain_replies(lm.model, lm.tokenizer, pair, (context, f"\n{dummy.answer}"))
        return [total / tokens_of(lm.tokenizer, pair)[1] for total, _ in replies]

    scores = np.array([[by_block(query, option) for option in query.options] for query in queries])
    answers = np.array([query.options.index(query.answer) for query in queries])
    row = found["results"][task]
    accuracies = (scores.argmax(1) == answers[:, None]).mean(0)
    assert [row[f"acc_layer_{block},none"] for block in range(2)] == accuracies.tolist()
    ours = [sample["doc"]["outcomes"][0]["scores"] for sample in found["samples"][task]]
    assert np.allclose(ours, scores[..., int(row["layer,none"])], atol=1e-3)


def test_vectors_are_saved_under_their_names(tiny, tmp_path):
    lm = SharedPrefixLM(tiny, device=DEVICE, task_vectors=tmp_path / "vectors")
    named = dict(zip("ab", SOURCES, strict=True))
    lm.loglikelihood_by_block([instance(lm.tokenizer, QUERIES[0], named[n], n) for n in named])
    for name, source in named.items():
        found = load_file(tmp_path / f"vectors/{name}-seed0.safetensors")["vectors"]
        assert torch.allclose(found, plain_vectors(lm.model, lm.tokenizer, source).cpu(), atol=1e-4)
