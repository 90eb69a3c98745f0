"""Scores `icl_dual_*` requests: after finetuning if they ask, and into a log if the user does."""

import logging
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from icl_tasks.errors import IclError
from icl_tasks.experiments.dual.log import Activations, Manifest, refuse_another_run, write_log
from icl_tasks.experiments.dual.method import FINETUNED, DualRun
from icl_tasks.harness.instance import IclInstance
from icl_tasks.progress import progress
from icl_tasks.protocol.experiment import Trial
from icl_tasks.protocol.outcome import Outcome, log_loss
from icl_tasks.protocol.scorers import divisors
from icl_tasks.protocol.tokens import Tokens
from model_adapters.architectures import length_limit, why_never_shared
from model_adapters.cache_guard import fingerprint
from model_adapters.engine.sequences import Likelihood
from model_adapters.interventions.finetuning import DivergedError, finetuned
from model_adapters.interventions.recording import Recorder, query_vectors
from model_adapters.moattn.config import MomentumConfig
from model_adapters.parts import find_attention, find_blocks, mask_rules
from model_adapters.scoring import score
from model_adapters.workload import Answer, Workload

_log = logging.getLogger(__name__)


class _Query(NamedTuple):
    """An evaluation example, with the keys and requests of its options. Equal texts share keys."""

    keys: tuple[int, ...]
    example: int
    requests: tuple[Any, ...]


def score_dual(lm: Any, requests: Sequence[Any]) -> list[Answer]:
    """Answers the requests, and logs their activations if `lm` has a folder for them."""
    _check_model(lm, max(request.request.length for request in requests))
    runs: dict[DualRun, defaultdict[int, list[Any]]] = {}
    for request in requests:
        runs.setdefault(request.run, defaultdict(list))[request.request.seed].append(request)
    manifests = _manifests(lm, runs) if lm.activations else {}
    answers: dict[int, Answer] = {}
    for run, by_seed in runs.items():
        rate = next(iter(run.rates), None)
        if len(run.rates) > 1:
            rate = run.searched_rate = _best_rate(lm, run)
        for group in progress(lm.title(f"Seeds of {run.dataset}"), by_seed.values()):
            replies = _score_seed(lm, group, rate, manifests.get(run))
            answers |= zip(map(id, group), replies, strict=True)
    return [answers[id(request)] for request in requests]


def _score_seed(
    lm: Any, requests: Sequence[Any], rate: float | None, manifest: Manifest | None
) -> list[Answer]:
    """Each task and seed has a walk of its own, so that `zsl` and `ft` round alike."""
    run, seed, work = requests[0].run, requests[0].request.seed, Workload(lm, requests)
    drawn = run.experiment.demonstrations[seed]
    steps: list[list[Tensor]] = []

    def keep_vectors(tokens: Tokens) -> None:
        if manifest:
            steps.append([q[len(drawn.bos.tokens) :] for q in query_vectors(lm.model, tokens)])

    with ExitStack() as stack:
        if rate is not None:
            title = lm.title("Finetuning")
            stack.enter_context(finetuned(lm.model, drawn, rate, run.descent, keep_vectors, title))
        if not manifest:
            return work.answers(score(lm, work, requests[0].task_name))
        trained = [torch.cat(layer) for layer in zip(*steps, strict=True)]
        steps.clear()
        results: dict[int, Likelihood] = {}
        manifest = manifest.model_copy(update={"learning_rate": rate})
        write_log(lm.activations, manifest, seed, _recorded(lm, work, trained, results))
        return work.answers(results.values())


def _recorded(
    lm: Any, work: Workload, trained: Sequence[Tensor], results: dict[int, Likelihood]
) -> Iterator[tuple[int, Activations]]:
    """Scores one task and seed into `results`, and yields each example as soon as it is whole."""
    first = work.instances(0)[0]
    experiment, start = first.run.experiment, len(first.request.prefix.tokens)
    options: defaultdict[int, dict[int, Any]] = defaultdict(dict)
    for key in work.keys:
        for instance in work.instances(key):
            options[instance.doc["index"]][instance.idx] = (key, instance.request)
    queries = []
    for example, pairs in options.items():
        keys, requests = zip(*(pairs[option] for option in sorted(pairs)), strict=True)
        queries.append(_Query(keys, example, requests))
    waiting = deque(sorted(queries))  # in the order in which they are scored
    spans = {q.keys[0]: range(start, start + len(q.requests[0].question.input)) for q in waiting}
    drawn = experiment.demonstrations[first.request.seed]
    demos = drawn.positions if experiment.setting == "icl" else ()
    recorder = Recorder(lm.model, spans, demos, trained)
    for result in score(lm, work, first.task_name, [recorder]):
        results[result.key] = result
        while waiting and all(key in results for key in waiting[0].keys):
            keys, example, requests = waiting.popleft()
            h, m, to_demos = (np.array(tensor.numpy()) for tensor in recorder.recorded[keys[0]])
            totals = np.array([results[key].loglikelihood for key in keys])
            scores = totals / divisors(requests, experiment.settings.score)
            query = requests[0].question.example
            correct = np.array([option == query.answer for option in query.options])
            yield example, Activations(h, m, to_demos, scores, correct)
            if not waiting or waiting[0].keys[0] != keys[0]:
                del recorder.recorded[keys[0]]


def _manifests(lm: Any, runs: Iterable[DualRun]) -> dict[DualRun, Manifest]:
    """Describes each run for its log, and refuses a folder that holds another run."""
    model: dict[str, Any] = {
        "name": str(lm.model.name_or_path),
        "untrained": lm.untrained,
        "architecture": lm.model.config.model_type,
        "dtype": str(lm.precision).removeprefix("torch."),
        "sha256": fingerprint(lm),
    }
    mask_rules(lm.model)  # refuses a model before it is finetuned
    if len(layers := list(find_attention(lm.model))) < len(find_blocks(lm.model)):
        model["attention_layers"] = layers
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


def _best_rate(lm: Any, run: DualRun) -> float:
    """Finds the rate that is most accurate on held-out pool rows. The lower log-loss wins a tie."""
    experiment = run.experiment
    merits: dict[float, tuple[float, float]] = {}
    held_out = [
        [experiment.trial(example, seed) for example in experiment.held_out(seed)]
        for seed in experiment.seeds
    ]
    for rate in progress(lm.title("Searching for the learning rate"), run.rates):
        by_seed = progress(lm.title(f"Seeds at the rate {rate:g}"), held_out)
        try:
            outcomes = [o for trials in by_seed for o in _outcomes(lm, run, rate, trials)]
        except DivergedError:
            _log.warning("The search leaves out the learning rate %g, which diverged.", rate)
            continue
        merits[rate] = (fmean(o.correct for o in outcomes), -fmean(map(log_loss, outcomes)))
    if not merits:
        raise IclError(
            f"Finetuning diverged at each rate of {list(run.rates)}. Give icl_ft_lr lower ones."
        )
    return max(merits, key=merits.__getitem__)


def _outcomes(lm: Any, run: DualRun, rate: float, trials: Sequence[Trial]) -> list[Outcome]:
    """Finetunes at `rate` on the demonstrations of the trials' seed, and judges the trials."""
    requests = [request for trial in trials for request in trial.requests]
    work = Workload(lm, [IclInstance.of(FINETUNED, request, run) for request in requests])
    drawn = run.experiment.demonstrations[trials[0].seed]
    with finetuned(lm.model, drawn, rate, run.descent, title=lm.title("Finetuning")):
        answers = work.answers(score(lm, work, f"Trying the rate {rate:g}"))
    replies = dict(zip(requests, answers, strict=True))
    return [trial.judge(replies) for trial in trials]


def _check_model(lm: Any, longest: int) -> None:
    if reason := why_never_shared(lm.model):
        raise IclError(f"This model cannot be finetuned or logged: {reason}. Choose another.")
    if lm.model.training:
        raise IclError("The model is in training mode, so dropout is on. Call its eval() first.")
    limit = length_limit(lm.model)
    if lm.activations and longest > limit.tokens + 1:
        raise IclError(
            f"Activations of prompts of {longest} tokens cannot be logged, because {limit.reason}. "
            f"Set icl_max_length={limit.tokens}."
        )
