"""`--model hf-icl`: the harness's `hf` model, with each shared prefix computed once."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, cast

import torch
from lm_eval.api.instance import Instance
from lm_eval.api.model import CacheHook
from lm_eval.models.huggingface import HFLM

import model_adapters.moattn  # noqa: F401 (lets transformers load a momentum checkpoint)
from icl_tasks.errors import IclError
from icl_tasks.experiments.dual.experiment import DualRequest
from icl_tasks.harness.chat import with_control_tokens
from icl_tasks.harness.checkpoint import fits_in_float32, wants_float32
from icl_tasks.progress import progress
from icl_tasks.protocol.generation import Generation
from icl_tasks.protocol.intervention import Intervention, Masker, take_interventions
from icl_tasks.protocol.settings import is_setting
from model_adapters.cache_guard import claim_cache, claim_generation
from model_adapters.dual import score_dual
from model_adapters.engine.routing import Route
from model_adapters.engine.sizing import PassSize, choose_size
from model_adapters.generation import greedy_texts
from model_adapters.interventions import hooked
from model_adapters.interventions.heads import induction_scores
from model_adapters.loading import (
    auto_class,
    join_cpu_processes,
    reinitialise,
    with_adapter,
    with_delta,
    without_tying,
)
from model_adapters.patching import score_by_block
from model_adapters.scoring import score
from model_adapters.workload import Answer, Workload, in_groups

_log = logging.getLogger(__name__)


class SharedPrefixLM(HFLM):
    """Scores and generates as `hf` does, with `hf`'s arguments and some of its own.

    `pack_size` is the number of tokens that attend together. `activations` is a folder for the logs
    of the `icl_dual_*` tasks, and `task_vectors` one for task and function vectors.
    `untrained` draws the weights anew, as a control. Each `Intervention` adds its own arguments,
    such as `ablate`.

    The weights stay as they are stored, and are by default in float32 on a CPU.
    """

    tokenizer: Any
    _model: Any
    AUTO_MODEL_CLASS: Any
    route: Route | None = None
    """The path that the latest requests for scores took."""

    def __init__(
        self,
        pretrained: Any,
        *args: Any,
        pack_size: int | None = None,
        activations: str | os.PathLike[str] | None = None,
        task_vectors: str | os.PathLike[str] | None = None,
        untrained: bool = False,
        **kwargs: Any,
    ) -> None:
        if misplaced := [key for key in kwargs if is_setting(key)]:
            raise IclError(f"{misplaced[0]} is a task setting: move it to --metadata.")
        if "eta" in kwargs:
            raise IclError("eta= adds momentum attention, which needs --model moattn.")
        if pack_size is not None and (type(pack_size) is not int or pack_size < 1):
            raise IclError(f"pack_size must be a positive whole number, not {pack_size!r}.")
        if type(untrained) is not bool:
            raise IclError(f"untrained must be True or False, not {untrained!r}.")
        if untrained and (not isinstance(pretrained, str) or kwargs.get("peft")):
            raise IclError(
                "untrained=True overwrites the weights, so it takes neither a loaded model nor an "
                "adapter. Give pretrained a name or a folder, and leave out peft=."
            )
        self.pack_size, self.untrained = pack_size, untrained
        self.activations = _as_folder("activations", activations)
        self.task_vectors = _as_folder("task_vectors", task_vectors)
        self.interventions: list[Intervention] = []
        self._said: set[str] = set()
        asked = take_interventions(kwargs)
        self._load(pretrained, args, {"dtype": None} | kwargs)
        if untrained:
            reinitialise(self.model)
        for intervention in asked:
            intervention.prepare(self)
        self.interventions = asked

    def _load(self, pretrained: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._given = kwargs
        with ExitStack() as self._while_loading:
            if not isinstance(pretrained, str):
                self._while_loading.enter_context(without_tying(pretrained))
            elif not kwargs.get("tp_plan"):
                join_cpu_processes(kwargs.get("device"))
            super().__init__(pretrained, *args, **kwargs)
        if accelerator := getattr(self, "accelerator", None):
            # hf shards only where a machine has several GPUs, and numbers each machine from 0.
            self._rank, self._world_size = accelerator.process_index, accelerator.num_processes
        if self.precision == torch.float16 and self.device.type == "cpu":
            self.say(
                "runs this model in float16 on a CPU, where matrix products can take several times "
                "as long as in float32. Add dtype=float32 to --model_args"
            )

    def _create_tokenizer(self, pretrained: Any, tokenizer: Any, *args: Any, **kwargs: Any) -> None:
        super()._create_tokenizer(pretrained, with_control_tokens(tokenizer), *args, **kwargs)
        self.tokenizer = with_control_tokens(self.tokenizer)

    def _create_model(self, pretrained: str, *args: Any, **kwargs: Any) -> None:
        kwargs["dtype"] = kwargs["dtype"] or self._default_dtype()
        adapter, delta = kwargs.pop("peft"), kwargs.pop("delta")
        if adapter and delta:
            raise IclError("peft= and delta= cannot be combined. Leave one of them out.")
        self.AUTO_MODEL_CLASS = auto_class(self.config, self.AUTO_MODEL_CLASS)
        super()._create_model(pretrained, *args, **kwargs)
        if delta:
            base, kwargs["subfolder"] = self._model, ""
            super()._create_model(delta, *args, **kwargs)
            self._model = with_delta(base, self._model)
        if adapter:
            vocabulary = len(self.tokenizer)
            self._model = with_adapter(self._model, adapter, kwargs["revision"], vocabulary)
        self._while_loading.enter_context(without_tying(self._model))

    def _default_dtype(self) -> str:
        if str(self.config.dtype) == "torch.float32" or not wants_float32(self.config, self._given):
            return "auto"
        if fits_in_float32(self.config, self._given):
            return "float32"
        self.say(
            "keeps the checkpoint's own type, since float32 may not fit in this machine's memory. "
            "To try it anyway, add dtype=float32 to --model_args"
        )
        return "auto"

    @property
    def precision(self) -> torch.dtype:
        """The type that the model's layers compute in."""
        return cast("torch.dtype", self.mixed_precision_dtype or self.model.dtype)

    @property
    def in_half_precision(self) -> bool:
        return min(self.precision.itemsize, self.model.dtype.itemsize) < 4

    def set_cache_hook(self, cache_hook: CacheHook) -> None:
        if cache_hook.dbdict is not None:
            claim_cache(cache_hook.dbdict, self)
        super().set_cache_hook(cache_hook)

    def get_model_info(self) -> dict[str, Any]:
        # The harness records the Hub's commit for a name, even if it loaded a folder of that name.
        is_folder = isinstance(self.pretrained, str) and Path(self.pretrained).is_dir()
        return (
            super().get_model_info()
            | ({"model_sha": ""} if is_folder else {})
            | ({"icl_path": self.route.path} if self.route else {})
            | ({"icl_float32_logits": True} if self.in_half_precision else {})
            | ({"untrained": True} if self.untrained else {})
            | self.describe_interventions()
        )

    def describe_interventions(self) -> dict[str, str]:
        return {k: v for each in self.interventions for k, v in each.describe().items()}

    def masker(self, request: Instance) -> Masker | None:
        """What masks the request's attention. Only one intervention can."""
        return next(filter(None, (each.masker(request) for each in self.interventions)), None)

    def loglikelihood(self, requests: list[Instance], disable_tqdm: bool = False) -> list[Answer]:
        if self.enable_thinking:  # hf refuses it, in its own words
            return super().loglikelihood(requests, disable_tqdm)

        def answer(group: list[Any], is_logged: bool) -> list[Answer]:
            if is_logged:
                return score_dual(self, group)
            work, results = Workload(self, group), []
            for result in score(self, work, None if disable_tqdm else "Scoring"):
                arguments = work.request(result.key).args
                self.cache_hook.add_partial("loglikelihood", arguments, result[1:])
                results.append(result)
            return work.answers(results)

        def is_logged(instance: Instance) -> bool:
            return bool(self.activations) and _holds(instance, DualRequest)

        if self.activations and not any(map(is_logged, requests)):
            self.say("logs the activations of the icl_dual tasks, and of no others")
        return self._intervened(lambda rs: in_groups(answer, rs, map(is_logged, rs)), requests)

    def loglikelihood_finetuned(self, requests: list[Instance]) -> list[Answer]:
        """Scores an `icl_dual_ft_*` task's requests. Nothing goes into the harness's cache."""
        return self._intervened(partial(score_dual, self), requests)

    def loglikelihood_by_block(self, requests: list[Instance]) -> list[list[Answer]]:
        """Scores each request with its vector at each block in turn. Nothing is cached."""
        return self._intervened(partial(score_by_block, self), requests)

    def loglikelihood_rolling(
        self, requests: list[Instance], disable_tqdm: bool = False
    ) -> list[float]:
        answer = partial(super().loglikelihood_rolling, disable_tqdm=disable_tqdm)
        return self._intervened(answer, requests)

    def generate_until(self, requests: list[Instance], disable_tqdm: bool = False) -> list[str]:
        # Our tasks may set the back end's rules of generation aside, and then name the end token.
        self_contained = (_holds(r, Generation) and "eos_token_id" in r.args[1] for r in requests)
        if self.cache_hook.dbdict is not None and not all(self_contained):
            claim_generation(self.cache_hook.dbdict, self)
        stock = super().generate_until

        def answer(group: list[Instance]) -> list[str]:
            texts = greedy_texts(self, group, None if disable_tqdm else "Generating")
            if rest := [place for place in range(len(group)) if place not in texts]:
                texts |= zip(rest, stock([group[p] for p in rest], disable_tqdm), strict=True)
            return [texts[place] for place in range(len(group))]

        return self._intervened(answer, requests)

    def induction_scores(self) -> Any:
        """Each head's induction score under the interventions, as a list for each layer."""
        vocabulary = min(len(self.tokenizer), self.model.config.get_text_config().vocab_size)
        measure = partial(induction_scores, self.model, vocabulary, self.max_length)
        request = Instance("loglikelihood", {}, ("", ""), 0, ("the induction score", None, None))
        return self._intervened(lambda _: [measure()], [request])[0]

    def _intervened(
        self, answer: Callable[[list[Any]], list[Any]], requests: list[Instance]
    ) -> list[Any]:
        """Calls `answer` under all interventions, once for each of their groups of requests."""
        if not self.interventions:
            return answer(requests) if requests else []

        def answer_group(group: list[Instance], keys: tuple[Any, ...]) -> list[Any]:
            pairs = zip(self.interventions, keys, strict=True)
            with hooked(intervention.applied(self, key) for intervention, key in pairs):
                return answer(group)

        keys = (intervention.groups(requests) for intervention in self.interventions)
        return in_groups(answer_group, requests, zip(*keys, strict=True))

    def title(self, text: str | None) -> str | None:
        """Titles a progress bar on the first process, and so hides it on the others."""
        return text if self.rank == 0 else None

    @contextmanager
    def computing(self, title: str | None, total: int) -> Iterator[Any]:
        """Turns on any mixed precision, and gives a progress bar."""
        precision: Any = self.mixed_precision_dtype
        with (
            progress(self.title(title), total=total) as bar,
            torch.autocast(self.device.type, dtype=precision, enabled=precision is not None),
        ):
            yield bar

    def pass_size(self, longest: int, *, copies_cache: bool) -> PassSize:
        """Completes the user's sizes. A batch size of 1 is the harness's default, and so auto."""
        batch = self.batch_size if self.batch_size not in (1, "auto") else None
        most = int(self.max_batch_size or 64)
        return choose_size(self.model, self.pack_size, batch, most, longest, copies_cache)

    def say(self, notice: str) -> None:
        """Logs a warning, once for this back end."""
        if notice not in self._said:
            self._said.add(notice)
            _log.warning("hf-icl %s.", notice)


def _holds(instance: Instance, kind: type) -> bool:
    """Whether it comes from one of our tasks, and wraps a request of this kind."""
    return isinstance(getattr(instance, "request", None), kind)


def _as_folder(name: str, value: Any) -> Path | None:
    if value is None:
        return None
    if isinstance(value, bool) or value == "":
        raise IclError(f"{name} must be the path of a folder, not {value!r}.")
    if isinstance(value, float):  # 1e-3 would become the folder 0.001
        raise IclError(f"{name} was read as the number {value}. Start it with ./")
    return Path(str(value)).expanduser()  # the command line reads 2024 as a number
