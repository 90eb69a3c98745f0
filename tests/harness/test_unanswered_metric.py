"""A trial with no finished reply is in no metric but `unanswered`, and is stored as missing."""

import json
import pickle

import numpy as np
import pytest
import torch
from lm_eval.loggers import EvaluationTracker
from sklearn.metrics import f1_score

import icl_tasks
from helpers.stored import store_result
from helpers.support import evaluate
from helpers.words import Writer
from icl_tasks.errors import IclError
from icl_tasks.experiments import scoring
from icl_tasks.protocol.outcome import Outcome, Unanswered
from icl_tasks.results.samples import task_result
from icl_tasks.results.store import read_file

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

    monkeypatch.setattr(scoring, "read_reply", read_reply)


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
    result = read_file(store_result(tmp_path, result_of(output, tmp_path)))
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


def test_the_files_of_lm_eval_give_the_same_result(tiny, tmp_path):
    tracker = EvaluationTracker(str(tmp_path))
    output = output_of(tiny, WITH_GAPS, evaluation_tracker=tracker, model_args="pretrained=m")
    expected, samples = result_of(output, tmp_path), output.pop("samples")
    tracker.save_results_aggregated(output, samples)
    tracker.save_results_samples(TASK, samples[TASK])
    results = icl_tasks.load(tmp_path)
    assert results.scores.acc.item() == expected.scores["acc"]
    assert results.scores.off_label_replies.item() == (("", 2), ("perhaps", 2))
    assert results.predictions.correct.isna().tolist() == [c == "-" for c in "".join(WITH_GAPS)]


def test_off_label_replies_are_told_from_options_where_their_number_varies(tiny, tmp_path):
    options = [[f"{n}", "nought", "nil", "none"][: 2 + n % 3] for n in range(40)]
    rows = ({"input": f"Sum {o[0]}?", "options": o[::-1], "output": o[0]} for o in options)
    (data := tmp_path / "sums.jsonl").write_text("\n".join(map(json.dumps, rows)))
    task, metadata = "icl_no_demos_custom_generate", {"pretrained": tiny, "icl_data": str(data)}
    output = evaluate(Process(tiny, ["rrrror-o"]), task, metadata, limit=8)
    store_result(tmp_path, task_result(output, task, ("m", {"arguments": {}}), tmp_path))
    results = icl_tasks.load(tmp_path)
    assert results.scores.off_label_replies.item() == (("perhaps", 2),)
    assert results.predictions.prediction[6] is None


def test_run_prints_the_shares_that_are_not_zero(tiny, tmp_path, monkeypatch, capsys):
    judge, replies = scoring.read_reply, iter("rrrrr" + "r-orw")
    monkeypatch.setattr(scoring, "read_reply", lambda query, *_: judge(query, None, next(replies)))
    flags = {"datasets": "sample", "variants": "gold_labels,random_labels", "methods": "generate"}
    flags |= {"limit": 5, "num_fewshot": 2, "metadata": {"icl_seeds": [1]}}
    icl_tasks.run(model_args={"pretrained": tiny, "device": "cpu"}, output_path=tmp_path, **flags)
    whole, lossy = (line for line in "".join(capsys.readouterr()).split("\n") if ": acc " in line)
    assert ": acc 1.000, macro_f1 1.000 (" in whole
    assert ": acc 0.500, " in lossy
    assert ", off_label 0.25, unanswered 0.2 (" in lossy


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
