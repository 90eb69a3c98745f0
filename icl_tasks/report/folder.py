"""Writes a report's files, and touches no file that an earlier report did not write."""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from icl_tasks.errors import IclError
from icl_tasks.files import write_atomically
from icl_tasks.report.curve_parts import curve_rows
from icl_tasks.report.drawing import drawings_of
from icl_tasks.report.dual_figure import BY_LAYER, by_layer_figure
from icl_tasks.report.experiments import EXPERIMENTS
from icl_tasks.report.figures import CREATOR, creator_of, figure_files
from icl_tasks.report.findings import FORMAT, Findings, as_json
from icl_tasks.report.latex import as_latex
from icl_tasks.report.pages import as_html, as_markdown
from icl_tasks.report.scores import as_csv, scores_csv
from icl_tasks.report.sections import sections_of
from icl_tasks.report.table_names import tables_of, with_named_tables

PAGE = "index.html"

# A file tells by itself whether it is ours, so no list of files can be lost or go stale.
_SIGNATURES = {".csv": '"model","task","k","dataset"', ".json": f'"format": "{FORMAT}"'}


def write_report(findings: Findings, folder: Path) -> list[str]:
    """Writes the report, deletes what is left of an earlier one, and returns the files' names."""
    files = report_files(findings)
    try:
        _refuse_to_overwrite(folder, files)
        for name, content in files.items():
            write_atomically(folder / name, content)
        for path in _earlier(folder):
            if path.relative_to(folder).as_posix() not in files:
                path.unlink(missing_ok=True)
    except OSError as error:
        raise IclError(
            f"Cannot use {error.filename}: {error.strerror}. Choose another --output_path."
        ) from None
    return list(files)


def report_files(findings: Findings) -> dict[str, bytes | str]:
    figures: dict[str, bytes] = {}
    for name, draw in drawings_of(findings).items():
        figures |= figure_files(name, draw)
    for name, results in findings.dual.items():
        figures |= figure_files(name, partial(by_layer_figure, results))
    sections = with_named_tables(sections_of(findings))
    return {
        **figures,
        **{table.file: as_latex(table) for _, table in tables_of(sections)},
        **({"scores.csv": scores_csv(findings.runs)} if findings.runs else {}),
        **({"curves.csv": as_csv(points)} if (points := curve_rows(findings.curves)) else {}),
        "report.json": as_json(findings),
        "report.md": as_markdown(findings, sections),
        PAGE: as_html(findings, sections, figures),
    }


def _refuse_to_overwrite(folder: Path, files: Mapping[str, object]) -> None:
    for path in (folder / name for name in files):
        if path.exists() and not _is_ours(path):
            raise IclError(
                f"{path} was not written by icl-eval report, which would replace it. Move it, or "
                "choose another --output_path."
            )


def _earlier(folder: Path) -> list[Path]:
    """Finds our files that one report may have and the next may not, but no renamed copy."""
    fixed = re.compile(rf"({'|'.join(EXPERIMENTS)}|dual_[1-9]\d*)\.(pdf|svg)")
    paths = (*folder.glob("figures/*"), *folder.glob("tables/*.tex"))
    creators = {
        path: CREATOR if fixed.fullmatch(path.name) else creator_of(path.stem)
        for path in paths
        if path.stem != BY_LAYER
    }
    creators |= {folder / name: CREATOR for name in ("scores.csv", "curves.csv")}
    return [path for path, creator in creators.items() if _is_ours(path, creator)]


def _is_ours(path: Path, creator: str = CREATOR) -> bool:
    return path.is_file() and _SIGNATURES.get(path.suffix, creator).encode() in path.read_bytes()
