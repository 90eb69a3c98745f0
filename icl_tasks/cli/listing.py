"""Prints `icl-eval list`."""

from collections.abc import Iterable, Sequence
from itertools import starmap

from rich import box
from rich.console import Console
from rich.table import Column, Table

from icl_tasks.data.spec import dataset_specs
from icl_tasks.harness.catalogue import CUSTOM, catalogue, dual_catalogue, suites
from icl_tasks.protocol.scorers import SCORERS
from icl_tasks.protocol.selectors import SELECTORS
from icl_tasks.protocol.variants import VARIANTS, Variant


def print_catalogue() -> None:
    console = Console(markup=False, highlight=False)
    datasets = [
        (name, f"{len(s.label.values)} classes" if s.label else "choice", s.description)
        for name, s in dataset_specs().items()
    ]
    datasets.append((CUSTOM, "either", "Your own data: --metadata icl_data=FILE"))
    console.print(_table(("Dataset", "Kind", "Content"), datasets))
    console.print(_table(("Variant", "Demonstrations"), starmap(_variant_row, VARIANTS.items())))
    console.print(_table(("Method", "Scores"), ((n, s.summary) for n, s in SCORERS.items())))
    console.print(_table(("icl_select", "Shows"), ((n, s.summary) for n, s in SELECTORS.items())))
    console.print(_table(("Suite", "Datasets"), ((n, " ".join(d)) for n, d in suites().items())))
    suffixes = "|".join(f"_{method}" for method in SCORERS if method != "direct")
    console.print(f"Tasks ({len(catalogue()):,}): icl_<variant>_<dataset>[{suffixes}]")
    console.print(f"Averages: icl_<variant>_<suite>[{suffixes}]")
    console.print(f"A dataset's tasks: icl_all_<dataset>[_direct|{suffixes}]")
    dual = " ".join(dict.fromkeys(task.dataset for task in dual_catalogue().values()))
    console.print(f"Against finetuning: icl_dual_[zsl_|icl_|ft_]<dataset>, on {dual}")


def _variant_row(name: str, variant: Variant) -> tuple[str, str]:
    only = f"{variant.kinds[0].replace('_', ' ')} only" if len(variant.kinds) == 1 else None
    remarks = "; ".join(filter(None, (variant.later_work, only)))
    return name, variant.summary + (f" ({remarks})" if remarks else "")


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    table = Table(Column(headers[0], style="bold", no_wrap=True), *headers[1:], box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*row)
    return table
