"""Writes a report's files, and touches no file that an earlier report did not write."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from icl_tasks.errors import IclError, did_you_mean
from icl_tasks.files import write_atomically
from icl_tasks.report.data_files import FORMAT, as_csv, as_json
from icl_tasks.report.document import CREATOR, SECTIONS, Section, signature, walk
from icl_tasks.report.figure import Figure
from icl_tasks.report.latex import as_latex, named_tables
from icl_tasks.report.pages import as_excerpt, as_html, as_markdown
from icl_tasks.report.plotter import figure_files, lettered

PAGE = "index.html"
NO_PART = "by_layer"
"""The name of a figure that another command writes, and that a report leaves alone."""


def figures_of(sections: Sequence[Section]) -> dict[str, Figure]:
    parts = (part for section in sections for _, part in walk(section.parts))
    return {part.name: part for part in parts if isinstance(part, Figure)}


def panels_of(sections: Sequence[Section], wanted: Sequence[str]) -> Iterator[Figure]:
    """Makes a figure of each panel that `--panel` names, as `main:b`, or `main` for all its own."""
    figures = figures_of(sections)
    for name, _, letter in (word.strip().partition(":") for w in wanted for word in w.split(",")):
        if name not in figures:
            raise IclError(
                f"--panel names {name!r}, and the report has no such figure. "
                f"{did_you_mean(name, figures)} Its figures are {', '.join(figures) or 'none'}."
            )
        plots = lettered(figures[name])
        if letter and letter not in plots:
            raise IclError(f"The figure {name} has no panel {letter!r}. It has {', '.join(plots)}.")
        for chosen in [letter] if letter else plots:
            yield replace(figures[name], name=f"{name}.{chosen}", plots=[plots[chosen]])


def report_files(
    overview: str, sections: Sequence[Section], panels: Sequence[Figure] = ()
) -> dict[str, bytes | str]:
    """Gives the content of each file by its path."""
    figures: dict[str, bytes] = {}
    for figure in (*figures_of(sections).values(), *panels):
        figures |= figure_files(figure, as_panel=any(figure is panel for panel in panels))
    frames = {name: rows for section in sections for name, rows in section.frames.items() if rows}
    shown: dict[str, Section] = {}
    for section in sections:
        first = shown.get(section.anchor, replace(section, parts=()))
        shown[section.anchor] = replace(first, parts=[*first.parts, *section.parts])
    page = [section for section in shown.values() if section.parts]
    return {
        **figures,
        **{f"tables/{table.name}.tex": as_latex(table) for table in named_tables(page)},
        **{f"{n}.csv": as_csv(frames[n], c) for n, c in _csv_columns().items() if n in frames},
        **{f"{s.anchor}.md": as_excerpt(s) for s in page if s.stands_alone},
        "report.json": as_json(sections),
        "report.md": as_markdown(overview, page),
        PAGE: as_html(overview, page, figures),
    }


def write_report(files: Mapping[str, bytes | str], folder: Path) -> None:
    """Writes the files, and deletes what is left of an earlier report, but no renamed copy."""
    try:
        for path in (folder / name for name in files):
            if path.exists() and not _is_signed(path, CREATOR):
                raise IclError(
                    f"{path} was not written by icl-eval report, which would replace it. Move it, "
                    "or choose another --output_path."
                )
        for name, content in files.items():
            write_atomically(folder / name, content)
        data = (f"{name}.csv" for name in _csv_columns())
        for path in chain(*map(folder.glob, ("figures/*", "tables/*.tex", "*.md", *data))):
            is_stale = path.relative_to(folder).as_posix() not in files and path.stem != NO_PART
            if is_stale and _is_signed(path, signature(path.stem)):
                path.unlink(missing_ok=True)
    except OSError as error:
        raise IclError(
            f"Cannot use {error.filename}: {error.strerror}. Choose another --output_path."
        ) from None


def _csv_columns() -> dict[str, Sequence[str]]:
    return dict(chain(*(each.frames.items() for each in SECTIONS.values() if each.as_csv)))


def _is_signed(path: Path, signed: str) -> bool:
    """A data file has no room for a signature, so its first keys stand for one."""
    if path.suffix == ".csv":
        first = _csv_columns().get(path.stem, ())[:4] or ("model", "task", "k", "dataset")
        signed = ",".join(f'"{column}"' for column in first)
    elif path.suffix == ".json":
        signed = f'"format": "{FORMAT}"'
    return path.is_file() and signed.encode() in path.read_bytes()
