"""Reads our tasks' results from a file that `lm_eval --output_path` wrote."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from icl_tasks.errors import IclError, brief
from icl_tasks.results.identity import default_name, model_identity, without_paths
from icl_tasks.results.result import TaskResult, check_whole
from icl_tasks.results.samples import predictions_of, task_result

LM_EVAL_NAME = re.compile(r".*_(\d{4}-\d\d-\d\dT[\d.-]+)\.json|results\.json")

_HASHES = {"pretrained": "model_sha", "peft": "peft_sha", "delta": "delta_sha"}


def read_lm_eval(path: Path) -> list[TaskResult]:
    """Reads the scores of our tasks. `with_samples` adds their predictions."""
    with _named(path):
        output = json.loads(path.read_bytes())
        if path.name == "results.json" and not (isinstance(output, dict) and "configs" in output):
            return []  # some other program's
        tasks = [name for name, config in output["configs"].items() if _is_ours(config)]
        if not tasks:
            return []
        identity = _identity(output["config"])
        model, finished = (default_name(identity), identity), float(output["date"])
        dtype, exact = map(output["config"].get, ("model_dtype", "icl_float32_logits"))
        results = [
            replace(result, float32_logits=bool(exact), finished=finished, asked=finished)
            for result in (task_result(output, task, model, path, dtype) for task in tasks)
        ]
        for result in results:
            check_whole(result)
        return results


def with_samples(result: TaskResult) -> TaskResult:
    """Adds the predictions, if `--log_samples` left them beside the result's file."""
    match = LM_EVAL_NAME.fullmatch(result.source.name)
    path = result.source.parent / f"samples_{result.task}_{match and match[1]}.jsonl"
    if not path.exists():
        return result
    with _named(path), path.open(encoding="utf-8") as lines:
        samples = (json.loads(line) for line in lines if line.strip())
        result = replace(result, predictions=predictions_of(samples, result.record))
        check_whole(result)
    return result


@contextmanager
def _named(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError) as error:
        raise IclError(f"{path}: {brief(error)}") from None


def _is_ours(config: Mapping[str, Any]) -> bool:
    """Knows our tasks by their record: users rename them, and others' may start with `icl_`."""
    record = config.get("metadata") or {}
    return "dataset" in record and "version" in record and bool({"variant", "setting"} & {*record})


def _identity(config: Mapping[str, Any]) -> dict[str, Any]:
    arguments = config["model_args"] or {}
    if isinstance(arguments, str):  # as `simple_evaluate` was given them
        pairs = (pair.partition("=") for pair in arguments.split(",") if pair)
        arguments = {key.strip(): yaml.safe_load(value) for key, _, value in pairs}
    weights = {key: config[field] for key, field in _HASHES.items() if config.get(field)}
    if config.get("metaicl_sha256") and Path(config["metaicl_checkpoint"]).suffix:
        weights["checkpoint"] = config["metaicl_sha256"]
    return without_paths(model_identity(config["model"], arguments, weights))
