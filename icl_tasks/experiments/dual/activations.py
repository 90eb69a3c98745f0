"""Places the activation logs of a study's dual tasks, and tells when one is whole."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from icl_tasks.attributes import replaced
from icl_tasks.errors import IclError
from icl_tasks.experiments.dual.method import DualMethod, log_name
from icl_tasks.protocol.artifact import TaskArtifact
from icl_tasks.protocol.settings import PREFIX, Role, parse_settings, setting_roles
from icl_tasks.results.redaction import digest


class ActivationLogs(TaskArtifact):
    preset = "dai2023"

    def folder(self, model_folder: Path, back_end: str, job: Any) -> Path | None:
        """Gives `DIR/<dataset>/<setting>`. The datasets of a `DIR` share k, limit and settings."""
        from icl_tasks.harness.catalogue import find_task  # readers of results need no harness

        if not isinstance(method := (task := find_task(job.task)).scorer, DualMethod):
            return None
        k, roles = method.default_k if job.k is None else job.k, setting_roles()
        given = parse_settings(job.metadata).model_dump(exclude={"data_dir"}, exclude_defaults=True)
        of_data = (Role.PATH, Role.READING, Role.NOTE)
        shared = {name: x for name, x in given.items() if roles.get(PREFIX + name) not in of_data}
        released, root = (
            model_folder / f"activations-k{k}-{digest([back_end, job.limit, settings])[:8]}"
            for settings in (given, shared)
        )
        if (released / task.dataset).is_dir():  # an earlier release gave each file a DIR
            return released / task.dataset / method.setting
        return root / log_name(task.dataset, job.dataset_name) / method.setting

    def is_whole(self, folder: Path) -> bool:
        from icl_tasks.experiments.dual.log import open_log  # not for every run of the harness

        try:
            return bool(open_log(folder))
        except (IclError, OSError):
            return False

    def clear(self, folder: Path) -> None:
        """Deletes a log that is damaged, unfinished or of other data, as the model refuses it."""
        for path in (*folder.glob("*.safetensors"), *folder.glob("*.json")):
            path.unlink(missing_ok=True)

    def written(self, lm: Any, folder: Path) -> AbstractContextManager[object]:
        return replaced(lm, "activations", folder.parents[1])
