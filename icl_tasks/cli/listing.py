"""Prints `icl-eval list`."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table

from icl_tasks.data.spec import dataset_specs
from icl_tasks.harness.catalogue import CUSTOM, catalogue, dual_catalogue, suites
from icl_tasks.protocol.variants import VARIANTS


def print_catalogue() -> None:
    console = Console(markup=False, highlight=False)
    datasets = [
        (name, f"{len(s.label.values)} classes" if s.label else "choice", s.description)
        for name, s in dataset_specs().items()
    ]
    datasets.append((CUSTOM, "either", "Your own data: --metadata icl_data=FILE"))
    console.print(_table(("Dataset", "Kind", "Content"), datasets))
    variants = (
        (name, v.summary + (f" ({v.later_work}; classification only)" if v.later_work else ""))
        for name, v in VARIANTS.items()
    )
    console.print(_table(("Variant", "Demonstrations"), variants))
    console.print(_table(("Suite", "Datasets"), ((n, " ".join(d)) for n, d in suites().items())))
    console.print(f"Tasks ({len(catalogue()):,}): icl_<variant>_<dataset>[_channel]")
    console.print("Averages: icl_<variant>_<suite>[_channel]")
    console.print("A dataset's tasks: icl_all_<dataset>[_direct|_channel]")
    dual = " ".join(dict.fromkeys(task.dataset for task in dual_catalogue().values()))
    console.print(f"Against finetuning: icl_dual_[zsl_|icl_|ft_]<dataset>, on {dual}")


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    table = Table(Column(headers[0], style="bold", no_wrap=True), *headers[1:], box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*row)
    return table
