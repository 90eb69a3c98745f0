"""Data, prompts and GPT-2's scores against values from the paper's own pipeline."""

import hashlib
import itertools
import json

import pytest
from lm_eval.models.huggingface import HFLM

from helpers.support import evaluate, load_task
from model_adapters.hf_icl import SharedPrefixLM


def read_rows(path, expected):
    rows = [json.loads(line) for line in path.open()]
    assert len(rows) == expected
    return rows


@pytest.fixture(scope="module")
def gpt2():
    return SharedPrefixLM("gpt2", device="cpu", dtype="float32")


def test_data(data_dir, reference_dir):
    def listed(examples):
        return [[example.input, example.answer, list(example.options)] for example in examples]

    def sha256(examples):
        return hashlib.sha256(json.dumps(examples, separators=(",", ":")).encode()).hexdigest()

    references = json.loads((reference_dir / "min2022_data.json").read_text())
    assert len(references) == 29
    for name, expected in references.items():
        task = load_task(f"icl_gold_labels_{name}", tokenizer="gpt2", icl_data_dir=data_dir)
        experiment = task.setup.experiment
        demos = listed(experiment.trial(experiment.queries[0], 100).selected)
        found = {
            "evaluation_size": len(experiment.queries),
            "evaluation_sha256": sha256(sorted(listed(experiment.queries))),
            "first_evaluation_example": listed(experiment.dataset.evaluation[:1])[0],
            "demonstrations_sha256": sha256(demos),
            "first_demonstration": demos[0],
        }
        assert {key: found[key] for key in expected} == expected, name


def test_prompts_byte_for_byte(data_dir, reference_dir):
    for row in read_rows(reference_dir / "min2022_prompts.jsonl", expected=172):
        task = load_task(
            row["task"],
            tokenizer="gpt2",
            icl_data_dir=data_dir,
            icl_seeds=100,
            icl_separator=row["separator"],
            icl_max_length=4096,
        )
        experiment = task.setup.experiment
        task.build_all_requests(
            samples=[experiment.queries.index(experiment.dataset.evaluation[0])]
        )
        made = [list(request.args) for request in task.instances]
        assert made == row["requests"], (row["task"], row["separator"])


@pytest.mark.parametrize(
    ("back_end", "step"), [("hf-icl", 1), ("hf", 24), pytest.param("hf", 1, marks=pytest.mark.full)]
)
def test_option_scores(data_dir, reference_dir, gpt2, back_end, step):
    """The examples of a task are scored together, as in a run, so hf-icl shares their prefix."""
    lm = gpt2 if back_end == "hf-icl" else HFLM(gpt2.model, tokenizer=gpt2.tokenizer)
    rows = read_rows(reference_dir / "gpt2_option_scores.jsonl", expected=30)[::step]
    for (name, overflows), group in itertools.groupby(rows, lambda r: (r["task"], r["overflows"])):
        settings = {"icl_seeds": 100, "icl_overflow": "tokens" if overflows else "error"}
        task = load_task(name, pretrained="gpt2", icl_data_dir=data_dir, **settings)
        own = list(group)
        docs = [next(d for d in task.eval_docs if d["input"] == row["input"]) for row in own]
        task.build_all_requests(samples=[doc["index"] for doc in docs])
        answers = list(zip(task.instances, lm.loglikelihood(task.instances), strict=True))
        for row, doc in zip(own, docs, strict=True):
            means = [
                x / sent.request.continuation_tokens for sent, (x, _) in answers if sent.doc == doc
            ]
            scores = dict(zip(doc["options"], means, strict=True))
            assert scores == pytest.approx(row["mean_logprob"], abs=1e-3), row


@pytest.mark.full
def test_whole_evaluation_sets(data_dir, reference_dir, gpt2):
    for row in read_rows(reference_dir / "gpt2_results.jsonl", expected=9):
        for seed, expected in row["by_seed"].items():
            metadata = {
                "pretrained": "gpt2",
                "icl_data_dir": data_dir,
                "icl_seeds": int(seed),
                "icl_separator": row["separator"],
            }
            result = evaluate(gpt2, row["task"], metadata)["results"][row["task"]]
            found = {metric: result[f"{metric},none"] for metric in expected}
            print(f"{row['task']}, seed {seed}: {found}, reference {expected}")
            one_example = 1 / result["sample_len"] + 5e-6  # the reference has five decimals
            assert found == pytest.approx(expected, abs=one_example)
