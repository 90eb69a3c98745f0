"""Does GPT-2 use the labels of its demonstrations? Compares none, gold and random on `sample`."""

import logging
from typing import Any

from lm_eval.evaluator import simple_evaluate
from lm_eval.tasks import TaskManager
from rich import box
from rich.console import Console
from rich.table import Table

VARIANTS = ("no_demos", "gold_labels", "random_labels")
MODEL_ARGS: dict[str, Any] = {"pretrained": "gpt2"}


def main() -> None:
    logging.getLogger("lm_eval").setLevel(logging.ERROR)
    tasks = {v: (f"icl_{v}_sample", f"icl_{v}_sample_channel") for v in VARIANTS}
    results = simple_evaluate(
        model="hf-icl",
        model_args=MODEL_ARGS,
        device="cuda:0",  # as on the command line: the CPU if there is no GPU
        tasks=[name for pair in tasks.values() for name in pair],
        # Skips the slow index of the harness's own tasks.
        task_manager=TaskManager(include_defaults=False, metadata=MODEL_ARGS),
    )["results"]

    def cell(name: str) -> str:
        return f"{results[name]['macro_f1,none']:.3f} ± {results[name]['macro_f1_stderr,none']:.3f}"

    table = Table("Demonstrations", "Direct", "Channel", box=box.SIMPLE_HEAD)
    for variant, pair in tasks.items():
        table.add_row(variant, *map(cell, pair))
    console = Console(highlight=False)
    console.print("\nGPT-2 on sample: macro-F1 ± standard error, 16 demonstrations, five seeds")
    console.print(table)
    console.print("sample is model-written and model-labelled. It shows the tool, not a finding.")


if __name__ == "__main__":
    main()
