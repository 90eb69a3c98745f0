"""Writes the catalogue as YAML files, for the harness's `--include_path`."""

from pathlib import Path

import yaml

from icl_tasks.errors import IclError
from icl_tasks.harness.catalogue import group_configs, task_configs

_TASK = """\
# To vary this task, copy the file, rename `task`, remove `tag`, and add num_fewshot or metadata.
class: !function icl_tasks.harness.task.IclTask
"""


def export_yamls(folder: Path) -> int:
    """Writes the files and counts them. If one exists with other content, none is written."""
    texts = {c["task"]: _TASK + yaml.safe_dump(c, sort_keys=False) for c in task_configs()}
    texts |= {c["group"]: yaml.safe_dump(c, sort_keys=False) for c in group_configs()}
    files = {folder / f"{name}.yaml": text.encode() for name, text in texts.items()}
    try:
        for path, content in files.items():
            if path.exists() and path.read_bytes() != content:
                raise IclError(
                    f"{path} exists with other content, so nothing was written. "
                    "Move that file away, or export to another folder."
                )
        folder.mkdir(parents=True, exist_ok=True)
        for path, content in files.items():
            path.write_bytes(content)
    except OSError as error:
        raise IclError(
            f"Cannot write to {error.filename}: {error.strerror}. Choose another folder."
        ) from None
    return len(files)
