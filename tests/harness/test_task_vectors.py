"""The `icl_task_vector_*` tasks: what they ask, and how they choose a block."""

import numpy as np
import pytest
from lm_eval import evaluator
from safetensors import safe_open
from typer.testing import CliRunner

from helpers import plain_heads
from helpers.support import StandIn, evaluate, load_task, write_csv
from icl_tasks.cli.main import app
from icl_tasks.errors import IclError
from icl_tasks.protocol.selectors import SELECTORS, Selector
from icl_tasks.results.result import check_whole
from icl_tasks.results.samples import task_result
from model_adapters.hf_icl import SharedPrefixLM

TASK = "icl_task_vector_sample"


class ByBlock(StandIn):
    """Has three blocks. With `best`'s vector it knows the pool, and with block 0's the queries."""

    def __init__(self, tiny, best):
        super().__init__(tiny)
        dataset = load_task(TASK, pretrained=tiny).setup.experiment.dataset
        self.knows = {0: dataset.evaluation, best: dataset.pool}

    def loglikelihood_by_block(self, requests):
        self.seen = requests
        known = [{f"{e.input}\n{e.answer}" for e in self.knows.get(n, ())} for n in range(3)]
        return [
            [(-1.0 if "".join(r.args) in own else -50.0, False) for own in known] for r in requests
        ]


def test_the_block_is_chosen_on_pool_rows_that_the_vector_has_not_seen(tiny, tmp_path):
    lm = ByBlock(tiny, best=2)
    output = evaluate(lm, TASK, {"pretrained": tiny, "icl_seeds": 9}, num_fewshot=4)
    result = task_result(output, TASK, ("m", {"arguments": {}}), tmp_path)
    check_whole(result)
    scores = result.scores
    assert (scores["layer"], scores["k_used"]) == (2, 4)
    assert (result.predictions.arrays["block"].values == 2).all()
    assert (scores["acc_layer_0"], scores["acc"], scores["acc_layer_2"]) == (1, 0.5, 0.5)

    pool = lm.knows[2]
    rows = [pool[i] for i in np.random.RandomState(9).permutation(len(pool))]
    (source,) = {request.request.source.context for request in lm.seen}
    assert source == "".join(f"{r.input}\n{r.answer}\n\n\n" for r in rows[:4]) + rows[4].input
    asked = {request.args[0] for request in lm.seen}
    assert asked == {row.input for row in (*rows[5:55], *lm.knows[0])}


def test_the_newline_before_a_label_is_the_patched_token(tiny):
    evaluate(lm := ByBlock(tiny, best=1), TASK, {"pretrained": tiny}, limit=1)
    for request in (own for seen in lm.seen for own in (seen.request, seen.request.source)):
        tokens = lm.tok_encode("".join(request.arguments))
        assert lm.tokenizer.decode(tokens[-request.answer_tokens - 1]) == "\n"


@pytest.mark.parametrize(
    "settings",
    [
        {"icl_answers": "free"},
        {"icl_answers": "free", "icl_vary": "format", "icl_seeds": list(range(12))},
        {"icl_separator": "space"},
    ],
)
def test_the_patch_comes_before_a_space_and_before_all_of_a_free_answer(tiny, tmp_path, settings):
    rows = [("text", "label"), *((f"word{n}", ["7", "the"][n % 2]) for n in range(30))]
    metadata = {"pretrained": tiny, "icl_data": write_csv(tmp_path / "rows.csv", rows), **settings}
    lm = ByBlock(tiny, best=1)
    assert [len(lm.tok_encode(label)) for label in (" 7", " the")] == [2, 1]
    evaluate(lm, "icl_task_vector_custom", metadata, limit=2, num_fewshot=2)
    requests = [own for seen in lm.seen for own in (seen.request, seen.request.source)]
    assert all(own.answer_tokens == own.continuation_tokens for own in requests)
    assert any(own.continuation[0] == "\n" for own in requests) == ("icl_vary" in settings)


def test_no_demonstration_is_asked_whatever_the_selector(tiny, monkeypatch):
    last = Selector("The last k", lambda pool, _, k, __: range(len(pool))[-k:], per_query=False)
    monkeypatch.setitem(SELECTORS, "balanced", last)
    metadata = {"pretrained": tiny, "icl_seeds": 9, "icl_select": "balanced"}
    evaluate(lm := ByBlock(tiny, best=2), TASK, metadata, num_fewshot=4, limit=1)
    *demos, dummy = (
        own.split("\n")[0] for own in lm.seen[0].request.source.context.split("\n\n\n")
    )
    assert demos == [row.input for row in lm.knows[2][-4:]]
    asked = {request.args[0] for request in lm.seen}
    assert len({*demos, dummy, *asked}) == 4 + 1 + 50 + 1


def test_a_task_that_is_run_again_chooses_again(tiny):
    task = load_task(TASK, pretrained=tiny, icl_seeds=1)
    for best in (1, 2):
        output = evaluator.evaluate(ByBlock(tiny, best), {"tasks": {TASK: task}}, limit=2)
        assert output["results"][TASK]["layer,none"] == best


def test_a_vector_from_corrupted_demonstrations(tiny, run):
    metadata = {"pretrained": tiny, "icl_seeds": 9, "icl_vector_from": "random_labels"}
    output = evaluate(lm := ByBlock(tiny, best=1), TASK, metadata, limit=1)
    (context, _), *_ = run("icl_random_labels_sample", {"icl_seeds": 9})[1].pairs
    assert lm.seen[0].request.source.context.split("\n\n\n")[:-1] == context.split("\n\n\n")[:-1]
    assert output["configs"][TASK]["metadata"]["variant"] == "random_labels"


def test_each_seed_and_variant_saves_its_own_vectors(tiny, tmp_path):
    lm = SharedPrefixLM(tiny, device="cpu", task_vectors=str(tmp_path))
    for variant in ("gold_labels", "no_inputs"):
        metadata = {"pretrained": tiny, "icl_seeds": [1, 2], "icl_vector_from": variant}
        evaluate(lm, TASK, metadata, limit=1, num_fewshot=2)
    assert len([*tmp_path.glob("icl_task_vector_sample-*-k2-*-seed?.safetensors")]) == 4


def test_a_saved_vector_is_that_of_the_last_token_of_the_saved_prompt(tiny, tmp_path):
    lm = SharedPrefixLM(tiny, device="cpu", task_vectors=str(tmp_path))
    evaluate(lm, TASK, {"pretrained": tiny, "icl_seeds": 1}, limit=1, num_fewshot=2)
    with safe_open(next(tmp_path.iterdir()), "pt") as file:
        expected = plain_heads.block_outputs(lm.model, lm.tok_encode(file.metadata()["prompt"]))
        assert np.allclose(file.get_tensor("vectors"), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "k", "reason"),
    [
        ({}, 4, "StandIn cannot do. Use --model hf-icl"),
        ({"icl_select": "bm25"}, 4, "one vector for all queries"),
        ({"icl_vector_from": "no_demos"}, 4, "has no demonstrations"),
        ({"icl_vector_from": "random"}, 4, "must be a variant"),
        ({}, 63, "62 or less"),
    ],
)
def test_refusals(run, settings, k, reason):
    with pytest.raises(IclError, match=reason):
        run(TASK, settings, num_fewshot=k)


def test_a_dry_run_judges_made_up_replies(tiny, tmp_path):
    command = (
        f"run --model_args pretrained={tiny} --device cpu --datasets sample --variants gold_labels "
        f"--methods task_vector --num_fewshot 2 --limit 12 --output_path {tmp_path} --dry-run"
    )
    assert TASK in CliRunner().invoke(app, command.split(), catch_exceptions=False).stdout
