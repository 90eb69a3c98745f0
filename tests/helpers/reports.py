"""The report of some results, as the files that a user gets."""

import csv
import json
from functools import cached_property

from icl_tasks.analysis.runs import runs_of
from icl_tasks.analysis.table import Runs
from icl_tasks.dataframes.loading import Results
from icl_tasks.experiments.sections import read_runs, sections_of
from icl_tasks.report import data_files, folder, pages
from icl_tasks.report.document import Table, walk
from icl_tasks.report.plotter import draw


class Entry(dict):
    """An object of `report.json`, whose keys are attributes too."""

    __getattr__ = dict.__getitem__


class Report:
    """Its other attributes are the keys of `report.json`. Nothing is drawn until it is needed."""

    def __init__(self, runs):
        self.frames = Results(runs.rows)
        self._overview, self._sections = sections_of(runs)
        vars(self).update(json.loads(data_files.as_json(self._sections), object_hook=Entry))

    @cached_property
    def files(self):
        return folder.report_files(self._overview, self._sections)

    @property
    def markdown(self):
        return pages.as_markdown(self._overview, [s for s in self._sections if s.parts])

    @property
    def scores_csv(self):
        (rows,) = (s.frames["scores"] for s in self._sections if "scores" in s.frames)
        return data_files.as_csv(rows)

    @property
    def score_rows(self):
        return list(csv.DictReader(self.scores_csv.splitlines()))

    def write(self, path):
        folder.write_report(self.files, path)
        return list(self.files)

    def axes(self, figure):
        """The panels of a figure, as Matplotlib draws them."""
        return draw(folder.figures_of(self._sections)[figure]).axes

    def rows(self, anchor, title=None):
        """The texts of a section's tables, or of those with a title: a list for each row."""
        parts = (part for s in self._sections if s.anchor == anchor for _, part in walk(s.parts))
        tables = (part for part in parts if isinstance(part, Table) and title in (None, part.title))
        return [[cell.text for cell in row] for table in tables for row in table.rows]


def report_of(results, metric=None, reference=None):
    return Report(Runs(runs_of(results, metric), reference=reference, thins_histories=True))


def read_report(folders, *flags):
    return Report(read_runs(folders, *flags))


def legend(axes):
    return [text.get_text() for text in axes[0].figure.legends[0].get_texts()]


def lines(axes):
    """The points of each line of a panel, by its name in the legend."""
    named = (line for line in axes.lines if not line.get_label().startswith("_"))
    return {line.get_label(): [*map(tuple, line.get_xydata().round(6))] for line in named}
