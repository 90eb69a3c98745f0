"""`icl-eval report`: writes a report of result folders, and prints its summary."""

from pathlib import Path
from typing import Annotated, Literal

import typer


def add_to(app: typer.Typer) -> None:
    app.command()(report)


def report(
    folders: Annotated[
        list[Path],
        typer.Argument(metavar="DIR...", help="The --output_path of icl-eval run or of lm_eval."),
    ],
    output_path: Annotated[
        Path, typer.Option("--output_path", help="The folder for the page, tables and figures.")
    ] = Path("report"),
    models: Annotated[
        list[str] | None,
        typer.Option("--models", help="Report only these models: names or patterns, as a,b*."),
    ] = None,
    renames: Annotated[
        list[str] | None,
        typer.Option("--rename", metavar="OLD=NEW", help="Rename a model. May be repeated."),
    ] = None,
    metric: Annotated[
        Literal["macro_f1", "acc"],
        typer.Option("--metric", help="The score of classification. Others always use accuracy."),
    ] = "macro_f1",
    reference: Annotated[
        str | None,
        typer.Option("--reference", help="The model that the others' effects are compared with."),
    ] = None,
) -> None:
    """Turn results into a page, tables and figures, with paired effects and a leaderboard."""
    from icl_tasks.report.findings import read_findings
    from icl_tasks.report.folder import PAGE, write_report
    from icl_tasks.report.sections import printed_parts
    from icl_tasks.report.terminal import print_parts

    findings = read_findings(folders, models or (), renames or (), metric, reference)
    files = write_report(findings, output_path)
    print_parts(printed_parts(findings))
    print(f"Wrote {len(files)} files. Open {output_path / PAGE}")
