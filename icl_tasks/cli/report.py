"""`icl-eval report`: writes a report of result folders, and prints its summary."""

from pathlib import Path
from typing import Annotated

from typer import Option

from icl_tasks.cli.flags import Folders


def report(
    folders: Folders,
    output_path: Annotated[
        Path, Option("--output_path", help="The folder for the page, tables and figures.")
    ] = Path("report"),
    models: Annotated[
        list[str] | None,
        Option(help="Report only these models: names or patterns, as a,b*."),
    ] = None,
    renames: Annotated[
        list[str] | None,
        Option("--rename", metavar="OLD=NEW", help="Rename a model. May be repeated."),
    ] = None,
    metric: Annotated[
        str | None,
        Option(help="Score the results that have it by this, as acc_norm."),
    ] = None,
    reference: Annotated[
        str | None,
        Option(help="The model that the others' effects are compared with."),
    ] = None,
    panels: Annotated[
        list[str] | None,
        Option("--panel", help="Also write one panel alone, as in main:b. May be repeated."),
    ] = None,
) -> None:
    """Turn results into a page, tables and figures, with paired effects and a leaderboard."""
    from icl_tasks.experiments.sections import printed_parts, read_runs, sections_of
    from icl_tasks.report.folder import PAGE, panels_of, report_files, write_report
    from icl_tasks.report.plotter import footnote
    from icl_tasks.report.terminal import print_parts

    runs = read_runs(folders, models or (), renames or (), metric, reference)
    overview, sections = sections_of(runs)
    alone = list(panels_of(sections, panels or ()))
    write_report(files := report_files(overview, sections, alone), output_path)
    captions = [f"For the caption of figures/{p.name}.pdf: {footnote(p)}" for p in alone]
    print_parts([*printed_parts(overview, sections), *captions])
    print(f"Wrote {len(files)} files. Open {output_path / PAGE}")
