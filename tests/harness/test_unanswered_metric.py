"""A trial with no finished reply is in no metric but `unanswered`, and is stored as missing."""

import json
import pickle

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score

from helpers.support import evaluate
from helpers.words import Writer
from icl_tasks.errors import IclError
from icl_tasks.protocol import scorers
from icl_tasks.protocol.outcome import Outcome, Unanswered
from icl_tasks.results.samples import task_result
from icl_tasks.results.store import read_file, store_result

TASK = "icl_gold_labels_sample_generate"

# For each seed, a reply to each example: right, wrong, off-label, empty, or cut off.
WHOLE = ["rrwoerrw", "rwrrrrow", "wrrrerrr"]
WITH_GAPS = ["rr-oe-rw", "-wrrr-ow", "wrrre-rr"]
WITHOUT_A_SEED = ["rr-oerrw", "--------", "wrrre-rr"]


@pytest.fixture(autouse=True)
def _replies_say_their_outcome(monkeypatch):
    def read_reply(query, _request, reply):
        if reply == "-":
            return Unanswered(query.options, query.answer, "", unanswered="cut off")
        wrong = next(option for option in query.options if option != query.answer)
        said = {"r": query.answer, "w": wrong, "o": "perhaps", "e": ""}[reply]
        return Outcome(query.options, query.answer, said)

    monkeypatch.setattr(scorers, "read_reply", read_reply)


class Process(Writer):
    """One of several processes, which run in turn, rank 0 last, and meet in `gathered`."""

    def __init__(self, tokenizer, replies, rank=0, world_size=1, gathered=None):
        super().__init__(tokenizer, lambda request: replies[request.idx][request.doc_id])
        self._rank, self._world_size, self.gathered = rank, world_size, gathered

    def all_gather(self, count):
        return torch.stack([count] * self.world_size)

    def gather_object(self, obj, dst=0):
        self.gathered[self.rank] = pickle.loads(pickle.dumps(obj))
        return [self.gathered.get(rank) for rank in range(self.world_size)]


def output_of(tiny, replies, *process, **flags):
    metadata = {"pretrained": tiny, "icl_seeds": [1, 2, 3]}
    lm = Process(tiny, replies, *process)
    return evaluate(lm, TASK, metadata, **{"limit": 8, "num_fewshot": 2} | flags)


def result_of(output, folder):
    return task_result(output, TASK, ("m", {"arguments": {}}), folder)


@pytest.mark.parametrize("replies", [WITH_GAPS, WITHOUT_A_SEED])
def test_each_seed_is_scored_on_the_trials_that_it_answered(tiny, tmp_path, replies):
    output = output_of(tiny, replies)
    result = read_file(store_result(tmp_path, result_of(output, tmp_path))).result
    kept = [row.replace("-", "") for row in replies if row.strip("-")]
    for metric, letters in (("acc", "r"), ("off_label", "oe"), ("empty", "e")):
        by_seed = [sum(map(row.count, letters)) / len(row) for row in kept]
        assert result.scores[metric] == pytest.approx(np.mean(by_seed))
        assert result.scores[f"{metric}_sd"] == pytest.approx(np.std(by_seed, ddof=1))
    cut = np.array([[*row] for row in replies]) == "-"
    assert result.scores["unanswered"] == pytest.approx(cut.mean())
    answers, predicted = result.predictions.answers, result.predictions.predicted
    assert np.array_equal(predicted == -1, cut)
    f1 = [
        f1_score(true[~gap], said[~gap], labels=np.unique(true[~gap]), average="macro")
        for true, said, gap in zip(answers, predicted, cut, strict=True)
        if not gap.all()
    ]
    assert result.scores["macro_f1"] == pytest.approx(np.mean(f1))


def test_an_example_that_no_seed_answered_is_as_if_it_was_not_asked(tiny):
    output = output_of(tiny, [row[:7] + "-" for row in WHOLE])
    found = output["results"][TASK]
    fewer = output_of(tiny, WHOLE, samples={TASK: [*range(7)]}, limit=None)["results"][TASK]
    assert "unanswered,none" not in fewer
    assert "copy_rate_stderr,none" in fewer
    for key in fewer.keys() - {"sample_len"}:
        assert found[key] == pytest.approx(fewer[key]), key
    logged = json.dumps([sample["acc"] for sample in output["samples"][TASK]], allow_nan=False)
    assert json.loads(logged)[-3:] == [1, pytest.approx(2 / 3), None]


@pytest.mark.parametrize("replies", [WHOLE, [WHOLE[0], "r-rrrrow", WHOLE[2]]])
def test_two_processes_give_the_metrics_of_one(tiny, replies):
    gathered = {}
    _, sharded = (output_of(tiny, replies, rank, 2, gathered, log_samples=False) for rank in (1, 0))
    found, alone = (
        {key: value for key, value in output["results"][TASK].items() if value != "N/A"}
        for output in (sharded, output_of(tiny, replies))
    )
    assert found == pytest.approx(alone)
    assert ("unanswered,none" in found) == (replies != WHOLE)


def test_a_stored_share_must_be_that_of_the_predictions(tiny, tmp_path):
    path = store_result(tmp_path, result_of(output_of(tiny, WITH_GAPS), tmp_path))
    whole = json.loads(path.read_text())
    for part, edit, fault in (
        ("scores", {"unanswered": 0.1}, "give unanswered 0.2083"),
        ("scores", {"unanswered": 0}, "a negative class"),
        ("record", {"method": "direct"}, "under the method direct"),
    ):
        path.write_text(json.dumps(whole | {part: whole[part] | edit}))
        with pytest.raises(IclError, match=fault):
            read_file(path)
