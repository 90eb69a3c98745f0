"""`--model hf-icl`: the harness's `hf` model, with each shared prefix computed once."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.api.model import CacheHook

import model_adapters.moattn  # noqa: F401 (lets transformers load a momentum checkpoint)
from icl_tasks.errors import IclError
from icl_tasks.harness.instance import DualInstance, PatchedInstance
from icl_tasks.protocol.settings import is_setting
from model_adapters.ablating_lm import AblatingLM, asked_heads
from model_adapters.cache_guard import claim_cache
from model_adapters.dual.scoring import Answer, score_dual
from model_adapters.engine.sequences import Likelihood
from model_adapters.interventions.untrained import reinitialise
from model_adapters.processes import join_cpu_processes
from model_adapters.task_vectors import score_by_block
from model_adapters.workload import Workload


class SharedPrefixLM(AblatingLM):
    """Scores and generates as `hf` does, with `hf`'s arguments and some of its own.

    `pack_size` is the number of tokens that attend together. `activations` is a folder for the logs
    of the `icl_dual_*` tasks, and `task_vectors` one for the vectors of `icl_task_vector_*`.
    `untrained` draws the weights anew, as a control. `ablate` names heads, whose outputs `ablation`
    replaces by `zero` or by their `mean`.

    Rolling likelihood is `hf`'s own.
    """

    def __init__(
        self,
        pretrained: Any,
        *args: Any,
        activations: str | os.PathLike[str] | None = None,
        task_vectors: str | os.PathLike[str] | None = None,
        untrained: bool = False,
        ablate: str | None = None,
        ablation: str = "zero",
        **kwargs: Any,
    ) -> None:
        if misplaced := [key for key in kwargs if is_setting(key)]:
            raise IclError(f"{misplaced[0]} is a task setting: move it to --metadata.")
        if "eta" in kwargs:
            raise IclError("eta= adds momentum attention, which needs --model moattn.")
        _check_untrained(untrained, pretrained, kwargs)
        self.activations = _as_folder("activations", activations)
        self.task_vectors = _as_folder("task_vectors", task_vectors)
        heads = asked_heads(ablate, ablation, kwargs)
        if isinstance(pretrained, str) and not kwargs.get("tp_plan"):
            join_cpu_processes(kwargs.get("device"))
        super().__init__(pretrained, *args, **kwargs)
        self.untrained = untrained
        if untrained:
            reinitialise(self.model)
        if accelerator := getattr(self, "accelerator", None):
            # hf shards only where a machine has several GPUs, and numbers each machine from 0.
            self._rank, self._world_size = accelerator.process_index, accelerator.num_processes
        if heads:
            self._choose_ablation(heads, ablation)

    def set_cache_hook(self, cache_hook: CacheHook) -> None:
        if cache_hook.dbdict is not None:
            if self.activations:
                raise IclError(
                    "A request that --use_cache answers never reaches the model, so the log in "
                    f"{self.activations} would have holes. Leave out --use_cache or activations=."
                )
            claim_cache(cache_hook.dbdict, self)
        super().set_cache_hook(cache_hook)

    def get_model_info(self) -> dict[str, Any]:
        path = {"icl_path": self.route.path} if self.route else {}
        logits = {"icl_float32_logits": True} if self.in_half_precision else {}
        # The harness records the Hub's commit for a name, even if it loaded a folder of that name.
        is_folder = isinstance(self.pretrained, str) and Path(self.pretrained).is_dir()
        return (
            super().get_model_info()
            | ({"model_sha": ""} if is_folder else {})
            | path
            | logits
            | ({"untrained": True} if self.untrained else {})
            | (self.ablation.describe() if self.ablation else {})
        )

    def loglikelihood(
        self, requests: list[Instance], disable_tqdm: bool = False
    ) -> list[tuple[float, bool]]:
        return self._ablating(partial(self._loglikelihood, disable_tqdm=disable_tqdm), requests)

    def _loglikelihood(self, requests: list[Instance], disable_tqdm: bool) -> list[Answer]:
        if self.enable_thinking or not requests:  # hf refuses the first, in its own words
            return super().loglikelihood(requests, disable_tqdm)
        logged = [r for r in requests if self.activations and isinstance(r, DualInstance)]
        answers: dict[int, Any] = {}
        if logged:
            answers |= zip(map(id, logged), self._score_dual(logged), strict=True)
        elif self.activations:
            self._say("logs the activations of the icl_dual tasks, and of no others")
        if others := [request for request in requests if id(request) not in answers]:
            work = Workload(self, others)
            results = self._cached(work, self.score(work, None if disable_tqdm else "Scoring"))
            answers |= zip(map(id, others), work.answers(results), strict=True)
        return [answers[id(request)] for request in requests]

    def loglikelihood_finetuned(self, requests: list[DualInstance]) -> list[Answer]:
        """Scores an `icl_dual_ft_*` task's requests. Nothing goes into the harness's cache."""
        return self._ablating(self._score_dual, requests)

    def loglikelihood_by_block(self, requests: list[PatchedInstance]) -> list[list[Answer]]:
        """Scores each request with its task vector at each block in turn. Nothing is cached."""
        answer = partial(score_by_block, self, folder=self.task_vectors)
        return self._ablating(answer, requests) if requests else []

    def _score_dual(self, requests: list[DualInstance]) -> list[Answer]:
        return score_dual(self, requests, self.activations, untrained=self.untrained)

    def _cached(self, work: Workload, results: Iterator[Likelihood]) -> Iterator[Likelihood]:
        for result in results:
            self.cache_hook.add_partial("loglikelihood", work.request(result.key).args, result[1:])
            yield result


def _as_folder(name: str, value: Any) -> Path | None:
    if value is None:
        return None
    if isinstance(value, bool) or value == "":
        raise IclError(f"{name} must be the path of a folder, not {value!r}.")
    if isinstance(value, float):  # 1e-3 would become the folder 0.001
        raise IclError(f"{name} was read as the number {value}. Start it with ./")
    return Path(str(value)).expanduser()  # the command line reads 2024 as a number


def _check_untrained(untrained: Any, pretrained: Any, arguments: dict[str, Any]) -> None:
    if type(untrained) is not bool:
        raise IclError(f"untrained must be True or False, not {untrained!r}.")
    if untrained and (not isinstance(pretrained, str) or arguments.get("peft")):
        raise IclError(
            "untrained=True overwrites the weights, so it takes neither a loaded model nor an "
            "adapter. Give pretrained a name or a folder, and leave out peft=."
        )
