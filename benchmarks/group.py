"""Peak memory of a study on a group of the harness, against its number of subtasks.

The groups are the harness's own MMLU and a part of it. The rows are made up, as many as MMLU has.
The model is small, so that its weights hide nothing, and wide enough that the keys and values of
every subtask's demonstrations would show if they were kept.
"""

import contextlib
import io
import json
import logging
import sys
import time
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import yaml
from memory import apart, peak_bytes
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Config

from icl_tasks.data.spec import BUNDLE
from icl_tasks.harness.stock.configs import members
from icl_tasks.results.store import read_file
from icl_tasks.study.run import run_study

GROUPS = ("harness:mmlu_social_sciences", "harness:mmlu")
ROWS = {"dev": 5, "test": 246}
TARGET = 1.05


def prepare(folder: Path) -> None:
    model = AutoModelForCausalLM.from_config(GPT2Config(n_layer=2, n_embd=256, n_head=4))
    for part in (model, AutoTokenizer.from_pretrained("gpt2")):
        part.save_pretrained(folder / "model")
    rng, words = Random(0), (BUNDLE / "sample/ood.txt").read_text().split()

    def row() -> str:
        question, *choices = (" ".join(rng.sample(words, n)) for n in (25, 4, 4, 4, 4))
        return json.dumps({"question": question, "choices": choices, "answer": rng.randrange(4)})

    subjects = [config["dataset_name"] for config in members(GROUPS[-1]).configs]
    for subject in subjects:
        (copy := folder / "cais/mmlu" / subject).mkdir(parents=True)
        for split, count in ROWS.items():
            (copy / f"{split}.jsonl").write_text("\n".join(row() for _ in range(count)))
    files = {s: [{"split": x, "path": f"{s}/{x}.jsonl"} for x in ROWS] for s in subjects}
    card = {"configs": [{"config_name": s, "data_files": files[s]} for s in subjects]}
    (folder / "cais/mmlu/README.md").write_text(f"---\n{yaml.safe_dump(card)}---\n")


def measure(folder: Path, group: str) -> tuple[int, int, float, int]:
    """The subtasks, the examples, the seconds and the peak of memory."""
    logging.disable(logging.WARNING)
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        (file,) = run_study(
            datasets=group,
            variants="random_labels",
            model_args={"pretrained": str(folder / "model")},
            metadata={"icl_seeds": [1, 2], "icl_data_dir": str(folder)},
            output_path=folder / "runs",
        )
    result = read_file(file)
    seconds = time.perf_counter() - start
    return len(result.record.subtasks), result.example_count, seconds, peak_bytes()


def main() -> None:
    print("| Group | Subtasks | Examples | Seconds | Peak GB |")
    peaks = []
    with TemporaryDirectory() as folder:
        apart(prepare, Path(folder))
        for group in GROUPS:
            subtasks, examples, seconds, peak = apart(measure, Path(folder), group)
            print(f"| `{group}` | {subtasks} | {examples:,} | {seconds:.0f} | {peak / 1e9:.2f} |")
            peaks.append(peak)
    if peaks[1] > TARGET * peaks[0]:
        sys.exit("Memory grew with the subtasks.")


if __name__ == "__main__":
    main()
