"""Runs tasks from Python, on a model that is already loaded or on one named."""

import copy
import os
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

import lm_eval.evaluator
from lm_eval.api.model import LM
from lm_eval.api.registry import get_model
from lm_eval.tasks import TaskManager

from icl_tasks.errors import IclError, did_you_mean
from icl_tasks.harness.registration import register
from icl_tasks.harness.tokenizer import find_tokenizer
from icl_tasks.plugins import reload_plugins
from icl_tasks.protocol.settings import parse_settings
from icl_tasks.results.samples import scores_in
from icl_tasks.study.arguments import parse_limit


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` found. `scores[task][metric]` is a number, or absent if it is undefined."""

    scores: Mapping[str, Mapping[str, float]]
    raw: Mapping[str, Any] = field(repr=False)
    """All that `lm_eval.simple_evaluate` returned, with each example's prompts and answers."""


def evaluate(
    model: Any,
    tasks: str | Sequence[str],
    *,
    tokenizer: Any = None,
    num_fewshot: int | None = None,
    limit: int | float | None = None,
    apply_chat_template: bool = False,
    fewshot_as_multiturn: bool = True,
    system_instruction: str | None = None,
    **settings: Any,
) -> Evaluation:
    """Scores `tasks` with `hf-icl`. `settings` are the `icl_*` keys of `--metadata`.

    `model` is a transformers model, the name or folder of one, or a back end of the harness. The
    model's training mode and the global random generators are left as they were.
    """
    parse_settings(settings, allow_others=False)
    parse_limit("limit", limit)
    register()
    reload_plugins()
    model = os.fspath(model) if isinstance(model, os.PathLike) else model
    names = _matching([tasks] if isinstance(tasks, str) else tasks)
    with ExitStack() as afterwards, patch("lm_eval.evaluator.get_git_commit_hash", _git_commit):
        for module in getattr(model, "modules", list)():
            afterwards.callback(setattr, module, "training", module.training)
        lm = model if isinstance(model, LM) else _back_end(model, tokenizer)
        metadata = _describe(lm, tokenizer) | settings
        unseeded: dict[str, Any] = dict.fromkeys(
            ("random_seed", "numpy_random_seed", "torch_random_seed")
        )
        raw: Any = lm_eval.evaluator.simple_evaluate(
            model=lm,
            tasks=names,
            task_manager=TaskManager(include_defaults=False, metadata=metadata),
            num_fewshot=num_fewshot,
            limit=limit,
            apply_chat_template=apply_chat_template,
            fewshot_as_multiturn=fewshot_as_multiturn,
            system_instruction=system_instruction,
            **unseeded,
        )
    raw = raw or {"results": {}}  # only the first of several processes gets results
    return Evaluation({task: scores_in(row) for task, row in raw["results"].items()}, raw)


def _matching(patterns: Sequence[str]) -> list[Any]:
    if not patterns:
        raise IclError("tasks is empty. Name at least one, such as icl_gold_labels_sample.")
    manager = TaskManager(include_defaults=False)
    names = []
    for pattern in patterns:
        if not (matches := manager.match_tasks([pattern])):
            raise IclError(
                f"No task matches {pattern!r}. {did_you_mean(pattern, manager.all_tasks)}"
            )
        names += matches
    return list(dict.fromkeys(names))


def _back_end(model: Any, tokenizer: Any) -> Any:
    named = model if isinstance(model, str) else getattr(model, "name_or_path", None)
    if named is None:
        raise IclError(
            f"model must be a transformers model or its name, not {type(model).__name__}."
        )
    if not tokenizer and not named:
        raise IclError(
            "This model was not loaded by name, so its tokenizer is unknown. Pass tokenizer=."
        )
    # A copy, since the harness may give it a padding token.
    copied = copy.deepcopy(find_tokenizer(tokenizer or named, {}))
    return get_model("hf-icl")(model, tokenizer=copied, device="cuda:0")  # or else the CPU


def _describe(lm: Any, tokenizer: Any) -> dict[str, Any]:
    """What a task would learn from the model's arguments on the command line."""
    facts = {key: getattr(lm, key, None) for key in ("max_length", "add_bos_token", "backend")}
    facts |= getattr(lm, "task_arguments", {})
    # By name, since these classes cannot be imported without their engines.
    for name, argument in {"VLLM": "max_model_len", "SGLangLM": "context_length"}.items():
        if name in (kind.__name__ for kind in type(lm).__mro__):
            facts[argument] = facts.pop("max_length")
    of_lm = getattr(lm, "tokenizer", None)  # an API back end's may be a handle on its server
    return facts | {"tokenizer": of_lm if hasattr(of_lm, "name_or_path") else tokenizer or of_lm}


def _git_commit() -> str | None:
    """Asks git what the harness does, but keeps its complaint outside a repository off stderr."""
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "describe", "--always"]
        return subprocess.check_output(command, stderr=subprocess.DEVNULL, text=True).strip()
    return None
