"""Sets up every task of the installed harness as far as that needs no download, and counts them.

A task passes if its configuration is not refused, its code can be imported, and the harness accepts
its metrics. If `ICL_DATA_DIR` has its data, it is also loaded, which runs its prompt and metrics.
"""

import contextlib
import io
import logging
import os
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from icl_tasks.errors import IclError

DATA_DIR = Path(os.environ.get("ICL_DATA_DIR", "none"))


def verdict(name: str) -> str:
    from icl_tasks.harness.stock.configs import members
    from icl_tasks.harness.stock.loading import load_harness_task

    try:
        for config in members(name, with_functions=True).configs:
            build_without_data(config)
    except Exception as error:
        return reason(error)
    try:
        if all((DATA_DIR / str(c.get("dataset_path"))).is_dir() for c in members(name).configs):
            load_harness_task(name, DATA_DIR)
            return "supported, and loaded"
    except IclError as error:
        if "Could not read" not in str(error):  # else the copy lacks that part of the dataset
            return reason(error)
    return "supported"


def build_without_data(config: dict[str, Any]) -> None:
    from lm_eval.api.task import ConfigurableTask

    class Task(ConfigurableTask):
        def download(self, *_args: Any, **_more: Any) -> None:
            raise StopIteration

    with contextlib.suppress(StopIteration):
        Task(config={key: config[key] for key in config.keys() - {"tag", "group", "task_list"}})


def reason(error: Exception) -> str:
    """An error's first sentence, without the names in it."""
    if not isinstance(error, IclError):
        return f"the harness cannot set it up ({type(error).__name__})"
    if cause := re.search(r"cannot read \S+ \((\w+)", str(error)):
        return f"the harness cannot read it ({cause[1]})"
    sentence = str(error).partition(". ")[0].partition(": ")[2]
    return re.sub(r"^'.*'( and \d+ more)?", "some subtasks", sentence)


def main() -> None:
    os.environ |= {f"HF_{library}_OFFLINE": "1" for library in ("HUB", "DATASETS", "EVALUATE")}
    logging.disable(logging.ERROR)
    from icl_tasks.harness.stock.configs import installed

    names = defaultdict(list)
    with contextlib.redirect_stdout(io.StringIO()):  # what the tasks' code prints
        for name, entry in installed().items():
            kind = "task" if "TASK" in entry.kind.name else "group or tag"
            names[kind, verdict(f"harness:{name}")].append(name)
    print("| Kind | Verdict | Count | Such as |")
    for (kind, why), some in sorted(names.items(), key=lambda row: (row[0][0], -len(row[1]))):
        print(f"| {kind} | {why} | {len(some):,} | {', '.join(some[:: len(some) // 4 + 1])} |")


if __name__ == "__main__":
    main()
