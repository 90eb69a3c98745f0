"""Made-up results, and the files that `lm_eval --output_path` would hold for them."""

import json
import time
from pathlib import Path

import numpy as np

from icl_tasks.protocol import metrics
from icl_tasks.results.identity import model_identity
from icl_tasks.results.record import Record
from icl_tasks.results.result import Predictions, TaskResult
from icl_tasks.results.store import file_name, model_folder, write_file

OPTIONS = ["no", "yes"]


def accuracy(answers, predicted):
    return metrics.mean_of(metrics.correctness(answers, predicted))


def made_up(right, dataset="sst2", model="mine", variant="gold_labels", **settings):
    """`right` is a table of seeds by examples that says which predictions are."""
    seeds, count = np.shape(right)
    answers = np.tile(np.arange(count) % 2, (seeds, 1))
    predicted = np.where(right, answers, 1 - answers)
    scores = {}
    for name, metric in (("acc", accuracy), ("macro_f1", metrics.macro_f1)):
        found = metric(answers, predicted)
        scores |= {name: found.mean, f"{name}_stderr": found.stderr, f"{name}_sd": found.sd}
    record = {"version": 1, "dataset": dataset, "variant": variant, "icl_seeds": [*range(seeds)]}
    return TaskResult(
        model,
        model_identity("hf", {"pretrained": model}, {}),
        f"icl_{variant}_{dataset}",
        16,
        Record(**record | settings),
        count,
        {name: value for name, value in scores.items() if value is not None},
        Predictions(tuple(range(count)), answers, predicted),
        Path(model, dataset, variant),
    )


def store_result(folder, result):
    """Adds `result` to a study's folder and returns its file. `result.source` is not used."""
    examples = result.predictions.examples if result.predictions else range(result.example_count)
    name = file_name("", result.task, result.k, result.record, examples)
    path = model_folder(folder, result.model_identity) / name
    write_file(path, result, time.time())
    return path


def write_lm_eval(folder, result, day=1, **config):
    """Returns the results file and the samples file. A real run is read in `test_run`."""
    task, stamp = result.task, f"2026-01-{day:02}T10-00-00.123456"
    theirs = {"metadata": {"version": 1, "icl_seeds": 1}, "num_fewshot": 0}
    output = {
        "results": {task: {f"{key},none": v for key, v in result.scores.items()}, "icl_theirs": {}},
        "configs": {
            task: {"num_fewshot": 16, "metadata": result.record.written()},
            "icl_theirs": theirs,
        },
        "n-samples": {task: {"effective": result.example_count}},
        "config": {"model": "hf", "model_args": {"pretrained": result.model}} | config,
        "date": day,
    }
    tables = np.array(OPTIONS)[np.array([result.predictions.answers, result.predictions.predicted])]
    samples = [
        {"doc_id": index, "doc": {"index": index, "options": OPTIONS}, "acc_stderr": pairs}
        for index, pairs in enumerate(tables.T.tolist())
    ]
    folder.mkdir(parents=True, exist_ok=True)
    files = folder / f"results_{stamp}.json", folder / f"samples_{task}_{stamp}.jsonl"
    files[0].write_text(json.dumps(output))
    files[1].write_text("".join(json.dumps(sample) + "\n" for sample in reversed(samples)))
    return files
