"""Prints `icl-eval list`."""

from collections.abc import Iterable, Sequence
from itertools import starmap

from rich import box
from rich.console import Console
from rich.table import Column, Table

from icl_tasks.data.names import CUSTOM
from icl_tasks.data.spec import dataset_specs
from icl_tasks.harness.catalogue import TaskId, catalogue, suites
from icl_tasks.protocol.method import methods
from icl_tasks.protocol.selectors import ORDERS, SELECTORS
from icl_tasks.protocol.variants import VARIANTS, Variant

_KINDS = {"multiple_choice": "choice", "free_answer": "free answer"}


def print_catalogue() -> None:
    console = Console(markup=False, highlight=False)
    tasks = catalogue()  # first, since it loads the plugins
    datasets = [
        (
            name,
            f"{len(s.label.values)} classes" if s.label else _KINDS.get(s.kind, s.kind),
            s.description,
        )
        for name, s in dataset_specs().items()
    ]
    datasets.append((CUSTOM, "any", "Your own data: --metadata icl_data=FILE, or harness:TASK"))
    console.print(_table(("Dataset", "Kind", "Content"), datasets))
    console.print(_table(("Variant", "Demonstrations"), starmap(_variant_row, VARIANTS.items())))
    listed = {name: method for name, method in methods().items() if method.summary}
    rows = ((n, TaskId("<variant>", "<dataset>", n).name, m.summary) for n, m in listed.items())
    console.print(_table(("Method", "Tasks", "Scores"), rows))
    console.print(_table(("icl_select", "Shows"), ((n, s.summary) for n, s in SELECTORS.items())))
    console.print(_table(("icl_order", "Shows"), ((n, o.summary) for n, o in ORDERS.items())))
    console.print(_table(("Suite", "Datasets"), ((n, " ".join(d)) for n, d in suites().items())))
    console.print(f"Tasks: {sum(t.applies and t.method in listed for t in tasks.values()):,}")
    ungrouped = " and ".join(f"{name}s" for name, m in listed.items() if not m.over_seeds)
    console.print(f"Averages: a suite in place of the dataset, except for {ungrouped}")
    tagged = " and ".join(name for name, m in listed.items() if "icl_all_{dataset}" in m.tags)
    console.print(f"A dataset's tasks: icl_all_<dataset> ({tagged}), or with _<method>")
    for footnote in dict.fromkeys(filter(None, (m.footnote for m in methods().values()))):
        names = (task.dataset for task in tasks.values() if task.scorer.footnote == footnote)
        console.print(footnote.format(datasets=" ".join(dict.fromkeys(names))))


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
