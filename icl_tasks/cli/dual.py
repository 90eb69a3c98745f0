"""`icl-eval dual`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from icl_tasks.analysis.dual import DualResult


def add_to(app: typer.Typer) -> None:
    app.command()(dual)


def dual(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The activations= of a run.")],
    as_json: Annotated[
        bool, typer.Option("--json", help="Print only the means, as JSON, in place of the tables.")
    ] = False,
    output_path: Annotated[
        Path | None,
        typer.Option(
            "--output_path",
            help="For the plot and dual.json. By default DIR, and with --json nowhere.",
        ),
    ] = None,
) -> None:
    """Compare in-context learning with finetuning, from activation logs. No model is needed."""
    from icl_tasks.analysis.dual import analyse
    from icl_tasks.analysis.dual.tables import dual_tables
    from icl_tasks.cli.printing import print_table

    results = analyse(folder)
    if as_json:
        print(json.dumps({result.dataset: result.means for result in results}, indent=1))
    else:
        for table in dual_tables(results):
            print_table(table)
    if output_path or not as_json:
        written = _write(results, output_path or folder)
        if not as_json:
            print(f"By layer: {', '.join(map(str, written))}")


def _write(results: Sequence["DualResult"], folder: Path) -> list[Path]:
    from icl_tasks.analysis.dual.figure import by_layer_figure
    from icl_tasks.analysis.dual.tables import as_json
    from icl_tasks.files import write_atomically
    from icl_tasks.report.figures import figure_files

    files = figure_files("by_layer", lambda: by_layer_figure(results))
    files["dual.json"] = json.dumps(as_json(results), indent=1).encode()
    for name, content in files.items():
        write_atomically(folder / name, content)
    return [folder / name for name in files]
