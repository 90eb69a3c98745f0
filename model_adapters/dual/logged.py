"""Scores requests with a recorder on, and writes each example as soon as it is whole."""

import logging
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from icl_tasks.experiments.dual.log import Activations, LogWriter, Manifest, refuse_another_run
from icl_tasks.experiments.dual.method import DualRun
from icl_tasks.protocol.scorers import divisors
from model_adapters.cache_guard import fingerprint
from model_adapters.engine.sequences import Likelihood
from model_adapters.interventions.recording import QuerySpan, Recorder
from model_adapters.moattn.config import MomentumConfig
from model_adapters.scoring import score
from model_adapters.workload import Answer, Workload

_log = logging.getLogger(__name__)


class _Query(NamedTuple):
    """An evaluation example, with the keys and requests of its options. Equal texts share keys."""

    keys: list[int]
    example: int
    requests: list[Any]

    @property
    def span(self) -> QuerySpan:
        start = len(self.requests[0].prefix.tokens)
        return QuerySpan(start, start + len(self.requests[0].question.input) - 1)


def manifests_for(lm: Any, runs: Sequence[DualRun]) -> dict[DualRun, Manifest]:
    """Describes each run for its log, and refuses a folder that holds another run."""
    model: dict[str, Any] = {
        "name": str(lm.model.name_or_path),
        "untrained": lm.untrained,
        "architecture": lm.model.config.model_type,
        "dtype": str(lm.precision).removeprefix("torch."),
        "sha256": fingerprint(lm),
    }
    if isinstance(lm.model.config, MomentumConfig):
        model["eta"] = lm.model.config.eta
    if lm.in_half_precision:
        _log.warning(
            "Activations in %s are rounded by about as much as a small update changes them, which "
            "pulls the dual metrics towards those of noise. Add dtype=float32 to --model_args.",
            model["dtype"],
        )
    manifests = {}
    for run in runs:
        drawn = run.experiment.demonstrations
        manifests[run] = Manifest(
            model=model | lm.describe_interventions(),
            dataset=run.log_name(lm.activations),
            setting=run.experiment.setting,
            seeds=list(drawn),
            demonstrations=[
                [(d.example.input, d.example.answer) for d in s.demos] for s in drawn.values()
            ],
            examples=list(run.examples),
            settings=dict(run.record),
        )
        refuse_another_run(lm.activations, manifests[run])
    return manifests


def score_into_log(
    lm: Any, work: Workload, trained: Sequence[Tensor], writer: LogWriter
) -> list[Answer]:
    """Scores the requests of one task and seed, and logs them. `trained` is for `Recorder`."""
    first: Any = work.request(0)
    experiment = first.run.experiment
    drawn = experiment.demonstrations[first.request.seed]
    waiting = deque(sorted(_queries(work)))  # in the order in which they are scored
    spans = {query.keys[0]: query.span for query in waiting}
    demos = drawn.positions if experiment.setting == "icl" else ()
    recorder = Recorder(lm.model, spans, demos, trained)
    results: dict[int, Likelihood] = {}
    for result in score(lm, work, first.task_name, [recorder]):
        results[result.key] = result
        while waiting and all(key in results for key in waiting[0].keys):
            keys, index, requests = waiting.popleft()
            recorded, example = recorder.recorded[keys[0]], requests[0].question.example
            totals = np.array([results[key].loglikelihood for key in keys])
            activations = Activations(
                **{name: np.array(tensor.numpy()) for name, tensor in recorded._asdict().items()},
                option_scores=totals / divisors(requests, experiment.reduction),
                correct=np.array([option == example.answer for option in example.options]),
            )
            writer.add(index, activations)
            if not waiting or waiting[0].keys[0] != keys[0]:
                del recorder.recorded[keys[0]]
    writer.flush()
    return work.answers(results.values())


def _queries(work: Workload) -> Iterator[_Query]:
    options: defaultdict[int, dict[int, Any]] = defaultdict(dict)
    for key in work.keys:
        for instance in work.instances(key):
            options[instance.doc["index"]][instance.idx] = (key, instance.request)
    for example, pairs in options.items():
        keys, requests = zip(*(pairs[option] for option in sorted(pairs)), strict=True)
        yield _Query(list(keys), example, list(requests))
