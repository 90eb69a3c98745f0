"""Scores requests with a recorder on, and writes each example as soon as it is whole."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from icl_tasks.experiments.dual.log import Activations, LogWriter, Manifest, refuse_another_run
from icl_tasks.harness.instance import DualInstance, DualRun
from icl_tasks.protocol.scorers import divisors
from model_adapters.cache_guard import fingerprint
from model_adapters.engine.sequences import Likelihood
from model_adapters.engine_lm import EngineLM
from model_adapters.interventions.recording import QuerySpan, Recorded, Recorder
from model_adapters.moattn.config import MomentumConfig
from model_adapters.workload import Workload

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Query:
    """An evaluation example's requests, and their keys, in the order of its options."""

    instances: list[DualInstance]
    keys: list[int]

    @property
    def span(self) -> QuerySpan:
        request = self.instances[0].request
        start = len(request.prefix.tokens)
        return QuerySpan(start, start + len(request.question.input) - 1)

    def activations(self, recorded: Recorded, results: dict[int, Likelihood]) -> Activations:
        first, requests = self.instances[0], [instance.request for instance in self.instances]
        totals = np.array([results[key].loglikelihood for key in self.keys])
        example = first.request.question.example
        return Activations(
            **{name: np.array(tensor.numpy()) for name, tensor in recorded._asdict().items()},
            option_scores=totals / divisors(requests, first.run.experiment.reduction),
            correct=np.array([option == example.answer for option in example.options]),
        )


def manifests_for(
    lm: EngineLM, runs: Sequence[DualRun], root: Path, untrained: bool
) -> dict[DualRun, Manifest]:
    """Describes each run for its log, and refuses a folder that holds another run."""
    model: dict[str, Any] = {
        "name": str(lm.model.name_or_path),
        "untrained": untrained,
        "architecture": lm.model.config.model_type,
        "dtype": str(lm.precision).removeprefix("torch."),
        "sha256": fingerprint(lm),
    }
    if isinstance(lm.model.config, MomentumConfig):
        model["eta"] = lm.model.config.eta
    if lm.ablation:
        model |= lm.ablation.describe()
    if lm.in_half_precision:
        _log.warning(
            "Activations in %s are rounded by about as much as a small update changes them, which "
            "pulls the dual metrics towards those of noise. Add dtype=float32 to --model_args.",
            model["dtype"],
        )
    manifests = {run: _manifest(run, model) for run in runs}
    for manifest in manifests.values():
        refuse_another_run(root, manifest)
    return manifests


def score_into_log(
    lm: EngineLM, work: Workload, trained: Sequence[Tensor], writer: LogWriter
) -> list[Likelihood]:
    """Scores the requests of one task and seed, and logs them. `trained` is for `Recorder`."""
    queries, first = _queries(work), work.request(0)
    assert isinstance(first, DualInstance)
    demos = (
        first.run.experiment.demonstrations[first.request.seed].positions
        if first.run.experiment.setting == "icl"
        else ()
    )
    spans = {query.keys[0]: query.span for query in queries.values()}
    users = Counter(query.keys[0] for query in queries.values())
    waiting: defaultdict[int, set[int]] = defaultdict(set)
    for example, query in queries.items():
        for key in query.keys:
            waiting[key].add(example)
    results: dict[int, Likelihood] = {}
    recorder = Recorder(lm.model, spans, demos, trained)
    for result in lm.score(work, first.task_name, [recorder]):
        results[result.key] = result
        for example in sorted(waiting.pop(result.key)):
            query = queries[example]
            if all(key in results for key in query.keys):
                writer.add(example, query.activations(recorder.found[query.keys[0]], results))
                users[query.keys[0]] -= 1
                if not users[query.keys[0]]:
                    del recorder.found[query.keys[0]]
    writer.flush()
    return list(results.values())


def _queries(work: Workload) -> dict[int, _Query]:
    """Groups the requests by evaluation example. Examples with the same text share their keys."""
    options: defaultdict[int, dict[int, tuple[Any, int]]] = defaultdict(dict)
    for key in work.keys:
        for instance in work.instances(key):
            options[instance.doc["index"]][instance.idx] = (instance, key)
    ordered = {example: [own[i] for i in sorted(own)] for example, own in options.items()}
    return {
        example: _Query([instance for instance, _ in own], [key for _, key in own])
        for example, own in ordered.items()
    }


def _manifest(run: DualRun, model: dict[str, Any]) -> Manifest:
    demonstrations = run.experiment.demonstrations.values()
    return Manifest(
        model=model,
        dataset=run.dataset,
        setting=run.experiment.setting,
        seeds=list(run.experiment.demonstrations),
        demonstrations=[
            [(d.example.input, d.example.answer) for d in s.demos] for s in demonstrations
        ],
        examples=list(run.examples),
        settings=dict(run.record),
    )
