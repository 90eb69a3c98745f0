"""Times what the plugin adds to `python -c pass`.

Two empty environments differ only in `icl_tasks.pth`. They start in turn, and medians count.
"""

import os
import statistics
import subprocess
import tempfile
import time
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RUNS = 300


def environment(folder: Path, *, with_plugin: bool) -> Path:
    venv.create(folder, symlinks=True)
    if with_plugin:
        (packages,) = folder.glob("lib/python*/site-packages")
        for name in ("icl_tasks", "icl_tasks.pth"):
            (packages / name).symlink_to(ROOT / name)
    return folder / "bin" / "python"


def milliseconds(python: Path) -> float:
    start = time.perf_counter()
    subprocess.run([python, "-c", "pass"], check=True)
    return 1000 * (time.perf_counter() - start)


def main() -> None:
    for variable in ("ICL_TASKS_DISABLE", "PYTHONDONTWRITEBYTECODE"):
        os.environ.pop(variable, None)
    with tempfile.TemporaryDirectory() as scratch:
        bare = environment(Path(scratch, "bare"), with_plugin=False)
        plugged = environment(Path(scratch, "plugged"), with_plugin=True)
        loaded = "import sys; assert 'icl_tasks.startup' in sys.modules"
        subprocess.run([plugged, "-c", loaded], check=True)
        pairs = [(milliseconds(bare), milliseconds(plugged)) for _ in range(RUNS)]
    without, with_plugin = map(statistics.median, zip(*pairs, strict=True))
    print(f"python -c pass: {without:.1f} ms without the plugin, {with_plugin:.1f} ms with it")
    print(f"Added: {with_plugin - without:.1f} ms")


if __name__ == "__main__":
    main()
