"""Results that no model gave, for the tests of reports."""

import zlib
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from helpers.stored import store_result
from icl_tasks.protocol import metrics
from icl_tasks.results.naming import named_apart
from icl_tasks.results.record import Record
from icl_tasks.results.result import Predictions, TaskResult

SEEDS = [100, 13, 21, 42, 87]
BASELINES = {"no_demos": 0.5, "gold_labels": 0.8, "random_labels": 0.6}
NEW_YEAR = datetime(2026, 1, 1, tzinfo=UTC).timestamp()
MULTIPLE_CHOICE = {"copa", "qasc"}


def result(variant="gold_labels", right=0.8, dataset="sst2", model="m", k=16, n=100, **record):
    """Each seed gets exactly the share `right` of two balanced classes right.

    `right=None` predicts one class. `k_used` is taken from `record`, which has the other keys.
    """
    seeds, k = record.pop("icl_seeds", SEEDS), 0 if variant == "no_demos" else k
    seeds = seeds[:1] if variant == "no_demos" else seeds
    k_used, method = record.pop("k_used", k), record.setdefault("method", "direct")
    answers = np.tile(np.arange(n) % 2, (len(seeds), 1))
    rng = np.random.default_rng(zlib.crc32(ascii((variant, dataset, model, k, method)).encode()))
    ranks = np.array([rng.permutation(n // 2).repeat(2) for _ in seeds])
    hits = answers == 0 if right is None else ranks < round(right * n / 2)
    predicted = np.where(hits, answers, 1 - answers)
    scores = {"acc": float(hits.mean()), "k_used": k_used}
    if dataset not in MULTIPLE_CHOICE:
        scores["macro_f1"] = metrics.macro_f1(answers, predicted).mean
    record = {
        **{"version": 1, "dataset": dataset, "variant": variant, "icl_seeds": seeds},
        **{"icl_separator": "newline", "icl_max_length": 1024, "icl_data_dir": "/home/me/data"},
        **{"tokenizer": "/home/me/tokenizer", "pool_sha256": "a1", "evaluation_sha256": "b2"},
        "chance": {"acc": 0.5, "macro_f1": 0.5},
        **record,
    }
    task = f"icl_{variant}_{dataset}{'_channel' * (method == 'channel')}"
    identity = {"back_end": "hf", "arguments": {"pretrained": model}, "weights": {}}
    predictions = Predictions(tuple(range(n)), answers, predicted)
    return TaskResult(
        model, identity, task, k, Record(**record), n, scores, predictions, Path("made-up")
    )


def study(variants=BASELINES, datasets=("sst2",), **others):
    return [result(v, right, d, **others) for v, right in variants.items() for d in datasets]


def unlogged(results):
    return [replace(found, predictions=None) for found in results]


def stored(folder, results):
    for found in results:
        store_result(folder, found)
    return folder


def versions(studies, paths, days=None, name=None):
    """Gives each study to the weights at one of `paths`, run on one of `days` of 2026."""
    found = []
    for index, (results, path) in enumerate(zip(studies, paths, strict=True)):
        identity = {"arguments": {"pretrained": path}, "weights": {"pretrained": str(index)}}
        own = {"model": name or path, "finished": NEW_YEAR + 86_400 * (days[index] if days else 0)}
        found += [replace(result, model_identity=identity, **own) for result in results]
    return list(named_apart(found))
