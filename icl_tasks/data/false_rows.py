"""Refuses a row that has the shape of an example, but whose label is no class."""

from collections.abc import Sequence

from icl_tasks.data.table import Table
from icl_tasks.errors import IclError


def refuse_false_rows(table: Table, label_place: int) -> None:
    """Refuses titles and shifted rows in a classification table whose rows all have a label."""
    if not table.delimiter and not table.joins:
        return
    labels = [label.strip() for label in table.columns[label_place]]
    _refuse_titles(table, labels)
    if not table.delimiter:
        return
    classes = set(labels)
    for place in range(label_place + 1, len(table.columns)):
        _refuse_spills(table, labels, classes, place)


def _refuse_titles(table: Table, labels: Sequence[str]) -> None:
    """Refuses the title of a joined file, which passes for an example if it has the delimiter."""
    joins = set(table.joins)
    elsewhere = {label for index, label in enumerate(labels) if index not in joins}
    for index in table.joins:
        if labels[index] not in elsewhere:
            raise IclError(
                f"{table.where(index)}, may be a title: the header is repeated below it, and only "
                f"such rows have the label {labels[index][:40]!r}. Remove the title, or if the "
                "row is an example, the repeated header."
            )


def _refuse_spills(table: Table, labels: Sequence[str], classes: set[str], place: int) -> None:
    """Refuses a row in which an unquoted delimiter has pushed the label into column `place`.

    A column that holds classes beside sound labels too, such as a second opinion, is no sign of it.
    """
    cells = table.columns[place]
    pushed = [index for index, cell in enumerate(cells) if cell and cell.strip() in classes]
    if not pushed:
        return
    suspects = set(pushed)
    sound = {label for index, label in enumerate(labels) if index not in suspects}
    if all(labels[index] not in sound and cells[index].strip() in sound for index in pushed):
        index = pushed[0]
        raise IclError(
            f"{table.where(index)}, has the label {labels[index][:40]!r}, and the class "
            f"{cells[index].strip()[:40]!r} in column {place + 1}, where other rows have none. Put "
            f"quotation marks around a text that contains {table.delimiter!r}. If the row is "
            "right, remove that column."
        )
