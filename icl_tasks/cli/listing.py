"""Prints `icl-eval list`."""

from collections.abc import Iterable, Sequence
from itertools import starmap

from rich import box
from rich.console import Console
from rich.table import Column, Table

from icl_tasks.data.spec import dataset_specs
from icl_tasks.harness.catalogue import CUSTOM, TaskId, catalogue, dual_catalogue, suites
from icl_tasks.protocol.orders import ORDERS
from icl_tasks.protocol.scorers import SCORERS
from icl_tasks.protocol.selectors import SELECTORS
from icl_tasks.protocol.variants import VARIANTS, Variant

_KINDS = {"multiple_choice": "choice", "free_answer": "free answer"}


def print_catalogue() -> None:
    console = Console(markup=False, highlight=False)
    tasks = catalogue()  # first, since it loads the plugins
    datasets = [
        (name, f"{len(s.label.values)} classes" if s.label else _KINDS[s.kind], s.description)
        for name, s in dataset_specs().items()
    ]
    datasets.append((CUSTOM, "any", "Your own data: --metadata icl_data=FILE"))
    console.print(_table(("Dataset", "Kind", "Content"), datasets))
    console.print(_table(("Variant", "Demonstrations"), starmap(_variant_row, VARIANTS.items())))
    methods = ((n, TaskId("<variant>", "<dataset>", n).name, s.summary) for n, s in SCORERS.items())
    console.print(_table(("Method", "Tasks", "Scores"), methods))
    console.print(_table(("icl_select", "Shows"), ((n, s.summary) for n, s in SELECTORS.items())))
    console.print(_table(("icl_order", "Shows"), ((n, o.summary) for n, o in ORDERS.items())))
    console.print(_table(("Suite", "Datasets"), ((n, " ".join(d)) for n, d in suites().items())))
    console.print(f"Tasks: {sum(task.applies for task in tasks.values()):,}")
    console.print("Averages: a suite in place of the dataset, except for curves")
    console.print("A dataset's tasks: icl_all_<dataset> (direct and channel), or with _<method>")
    dual = " ".join(dict.fromkeys(task.dataset for task in dual_catalogue().values()))
    console.print(f"Against finetuning: icl_dual_[zsl_|icl_|ft_]<dataset>, on {dual}")


def _variant_row(name: str, variant: Variant) -> tuple[str, str]:
    only = f"{variant.kinds[0].replace('_', ' ')} only" if len(variant.kinds) == 1 else None
    remarks = "; ".join(filter(None, (variant.later_work, only)))
    return name, variant.summary + (f" ({remarks})" if remarks else "")


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    rest = (Column(header, no_wrap=header == "Tasks") for header in headers[1:])
    table = Table(Column(headers[0], style="bold", no_wrap=True), *rest, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*row)
    return table
