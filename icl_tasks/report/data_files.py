"""Writes `report.json` and the CSV files."""

import csv
import io
import json
import re
from collections.abc import Sequence
from datetime import datetime
from itertools import chain
from typing import Any

from icl_tasks.analysis.intervals import Interval
from icl_tasks.analysis.labels import printable
from icl_tasks.report.document import Rows, Section

FORMAT, VERSION = "icl-tasks report", 1

# Where a spreadsheet expects semicolons, each starts a cell. Excel reads the wide signs too.
_FORMULA = re.compile(r'(^|;)(?=[\s"]*[-=+@＝＋－＠])')  # noqa: RUF001


def as_json(sections: Sequence[Section]) -> str:
    """Joins the sections' data. Those that continue each other share their keys."""
    content: dict[str, Any] = {"format": FORMAT, "version": VERSION}
    for key, value in (item for section in sections for item in section.data.items()):
        content[key] = content[key] | value if key in content else value
    return json.dumps(_plain(content), indent=1, allow_nan=False) + "\n"


def as_csv(rows: Rows, columns: Sequence[str] = ()) -> str:
    """Writes `columns`, or else all that the rows have."""
    text = io.StringIO()
    headers = {column: _FORMULA.sub(r"\1'", column) for column in columns or chain(*rows)}
    writer = csv.DictWriter(text, headers, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(headers)
    writer.writerows({c: _cell(c, row[c]) for c in headers if c in row} for row in rows)
    return text.getvalue()


def _plain(value: Any) -> Any:
    """Gives JSON's types. Floats are rounded, since their last digits differ between machines."""
    if isinstance(value, float):
        return round(value, 9) + 0.0
    if isinstance(value, datetime):
        return value.isoformat(timespec="seconds")
    if isinstance(value, Interval):
        value = vars(value)
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


def _cell(column: str, value: Any) -> Any:
    if isinstance(value, float):
        return round(value, 6) + 0.0  # the sum turns -0.0 into 0.0
    if isinstance(value, tuple):
        value = json.dumps(value, ensure_ascii=False)
    if column.endswith("_sha256"):
        return value and f"#{printable(value[:12])}"  # a spreadsheet reads 123e45 as a number
    return _FORMULA.sub(r"\1'", value) if isinstance(value, str) else value
