"""Builds a task of the harness on its data: from the Hub, an offline copy or its own files."""

import io
from collections.abc import Mapping
from contextlib import ExitStack, redirect_stderr
from glob import glob
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from lm_eval.api.task import ConfigurableTask

from icl_tasks.data import hub
from icl_tasks.data.spec import HubSource
from icl_tasks.harness.stock.configs import Config


def task_with_data(config: Config, data_dir: Path | None) -> Any:
    """The harness's task, with its data from `data_dir` if that is set."""

    class Task(ConfigurableTask):
        def download(self, dataset_kwargs: Any = None) -> None:  # type: ignore[override]
            if not (repository := _repository(config)):
                return super().download(dataset_kwargs)
            if data_dir:
                self.DATASET_PATH = str(hub.offline_copy(repository + "/", data_dir))
            with hub.explained(HubSource(hub=repository), data_dir), ExitStack() as stack:
                if data_dir:  # the library's own cache would outlive a replaced copy
                    cache = stack.enter_context(TemporaryDirectory())
                    stack.enter_context(redirect_stderr(io.StringIO()))  # a bar for each split
                    fresh = {"cache_dir": cache, "keep_in_memory": True}
                    dataset_kwargs = (dataset_kwargs or {}) | fresh
                return super().download(dataset_kwargs)

    structural = ("tag", "group", "task_list")
    return Task(config={key: value for key, value in config.items() if key not in structural})


def _repository(config: Config) -> str | None:
    """The Hub id of a task's data, unless that is in files or comes from a function."""
    path, has_files = config.get("dataset_path"), bool(_data_files(config))
    is_format = has_files and "/" not in str(path)
    if not path or is_format or config.get("custom_dataset") or Path(path).exists():
        return None
    return str(path)


def _data_files(config: Config) -> list[str]:
    def leaves(value: Any) -> list[str]:
        values = value.values() if isinstance(value, Mapping) else value or ()
        return [value] if isinstance(value, str) else [x for v in values for x in leaves(v)]

    return leaves((config.get("dataset_kwargs") or {}).get("data_files"))


def local_data(config: Config, data_dir: Path | None) -> list[Path]:
    if repository := _repository(config):
        return [data_dir / repository] if data_dir else []
    patterns = (str(config.get("dataset_path")), *_data_files(config))
    return [Path(file) for each in patterns for file in glob(each, recursive=True)]  # noqa: PTH207


def source_of(config: Config) -> str:
    return _repository(config) or ", ".join(_data_files(config)) or str(config["task"])
