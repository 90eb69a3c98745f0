"""Writes a table as LaTeX with booktabs, for `\\input` in a paper, with any engine."""

import re
import textwrap
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import zip_longest

from icl_tasks.analysis.caveats import CAVEATS
from icl_tasks.analysis.labels import printable
from icl_tasks.report.document import Cell, Section, Table, in_even_parts, signature, walk
from icl_tasks.report.wording import MOST_COLUMNS
from icl_tasks.results.redaction import digest

# A larger table is set in blocks, so that it stays legible and a page can break between them.
_MOST_LINES = 36
# In characters.
_HEADER_WIDTH = 13
_TEXT_WIDTH = 36
_DETAIL_WIDTH = 48
_LONGEST_NAME = 120
_NOT_IN_NAMES = {"The numbers", "Other values of k"}

_SHRUNK_TO_FIT = (
    r"\ifdim\wd0>\linewidth\ifdefined\resizebox\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi"
)
CHARACTER_MACRO = r"""% Takes a character, its font encoding, its code, and a stand-in for it.
\providecommand{\iclchar}[4]{\ifdefined\Umathchar\iffontchar\font"#3 #1\else#4\fi\else
  \ifcsname u8:\detokenize{#1}\endcsname\ifcsname T@#2\endcsname
  {\fontencoding{#2}\selectfont#1}\else#4\fi\else#4\fi\fi}%"""

_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
_GREEK_SPELLING = {"lamda": "lambda", "epsilon": "varepsilon", "phi": "varphi", "Lamda": "Lambda"}
_WRITTEN_AS = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # or \\ would take it as its own
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",  # the default text font has no straight quotation mark
    "`": r"\`{}",
    "\N{MINUS SIGN}": "$-$",
    "\N{MULTIPLICATION SIGN}": r"$\times$",
    "±": r"$\pm$",
    "≠": r"$\neq$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "†": r"$\dagger$",
    "‡": r"$\ddagger$",
    "◊": r"$\diamond$",
    "○": r"$\circ$",
    "△": r"$\triangle$",
    "∩": r"$\cap$",
    "⊖": r"$\ominus$",
    "…": r"\dots{}",
}
_IN_EVERY_FONT = re.compile("(?![ÐÞðþ])[ -~À-ÖØ-öø-ÿ]")
_FONT_ENCODINGS = {"CYRILLIC": "T2A", "GREEK": "LGR"}
_MINUS = re.compile(r"(?<![^\s(])-(?=\d)|(?<= )-(?= )")
_LIGATURE = re.compile(r"([-,'])(?=\1)")


def named_tables(sections: Sequence[Section]) -> list[Table]:
    """Names each table after its titles and not its place, since a paper reads it by that name."""
    tables = [
        ((section.anchor, *folds, part.title), part)
        for section in sections
        for folds, part in walk(section.parts)
        if isinstance(part, Table)
    ]
    slugs, seen = Counter(map(_slug, {titles for titles, _ in tables})), Counter[object]()
    for titles, table in tables:
        name = _slug(titles)
        lost_letters = any(c.isalnum() and not c.isascii() for c in "".join(titles))
        if lost_letters or len(name) > _LONGEST_NAME or slugs[name] > 1:
            name = f"{name[:_LONGEST_NAME]}-{digest(titles)[:6]}"
        seen[titles] += 1
        table.name = name + f"-{seen[titles]}" * (seen[titles] > 1)
    return [table for _, table in tables]


def as_latex(table: Table) -> str:
    """Gives the table and its notes. The float and the caption are left to the paper."""
    height = max(len(_lines(row)) for row in table.rows)
    blocks = (
        _block(table, rows, [0, *columns])
        for columns in in_even_parts(range(1, len(table.headers)), MOST_COLUMNS)
        for rows in in_even_parts(table.rows, max(_MOST_LINES // height, 1))
    )
    notes = "\n".join(_notes(table))
    body = "\n".join([*blocks, rf"\raggedright\footnotesize {notes}\par"])
    lines = (
        f"% Written by {signature(table.name)}, which replaces this file on every run.",
        r"% Needs \usepackage{booktabs}, and \usepackage{graphicx} to shrink a wide table.",
        r"\begingroup\centering\small",
        *([CHARACTER_MACRO] if r"\iclchar" in body else []),
        body,
        r"\endgroup\medskip",
    )
    return "\n".join(lines) + "\n"


def _slug(titles: Sequence[str]) -> str:
    text = " ".join(title for title in dict.fromkeys(titles) if title not in _NOT_IN_NAMES)
    return "-".join(re.findall("[a-z0-9]+", text.lower().replace("k = ", "k")))


def _block(table: Table, rows: Sequence[Sequence[Cell]], columns: Sequence[int]) -> str:
    sides = "".join("r" if table.rows[0][c].style == "number" else "l" for c in columns)
    headers = (
        map(escaped, textwrap.wrap(table.headers[c], _HEADER_WIDTH, break_long_words=False))
        for c in columns
    )
    body = [_lines([row[c] for c in columns]) for row in rows]
    between = "\n\\addlinespace[2pt]\n" if max(map(len, body)) > 1 else "\n"
    lines = (
        rf"\sbox0{{\begin{{tabular}}{{@{{}}{sides}@{{}}}}",
        r"\toprule",
        *reversed(_side_by_side(reversed([*header]) for header in headers)),
        r"\midrule",
        between.join("\n".join(row) for row in body),
        r"\bottomrule",
        r"\end{tabular}}%",
        _SHRUNK_TO_FIT,
        r"\usebox0\par\smallskip",
    )
    return "\n".join(lines)


def _lines(cells: Sequence[Cell]) -> list[str]:
    return _side_by_side(map(_cell_lines, cells))


def _side_by_side(columns: Iterable[Iterable[str]]) -> list[str]:
    """Joins the lines of neighbouring cells into lines of a `tabular`."""
    lines = (" & ".join(line) for line in zip_longest(*columns, fillvalue=""))
    # \toprule and its kin would take an opening parenthesis as their own.
    return [f"{'{}' * line.startswith('(')}{line} \\\\" for line in lines]


def _cell_lines(cell: Cell) -> list[str]:
    *first, last = _wrapped(cell.text, _TEXT_WIDTH) or [""]
    details = (rf"{{\scriptsize {line}}}" for line in _wrapped(cell.detail, _DETAIL_WIDTH))
    return [*first, last + _raised(cell.caveats.symbols), *details]


@lru_cache(maxsize=4096)  # most cells recur, and escaping them takes a tenth of a report's time
def _wrapped(text: str, width: int) -> tuple[str, ...]:
    return tuple(map(escaped, textwrap.wrap(text, width)))


def _raised(symbols: str) -> str:
    return rf"\textsuperscript{{{escaped(symbols)}}}" if symbols else ""


def _notes(table: Table) -> Iterator[str]:
    """Says what the table holds and what its symbols mean, since a paper lacks the page's text."""
    ranges = any(cell.style == "number" and " to " in cell.detail for cell in table.cells)
    said = [f"{table.title}.", *table.notes]
    if ranges and not any("95%" in note for note in table.notes):
        said.append("Ranges are 95% intervals.")
    yield from (_breakable(note) for note in said if note)
    for key, caveat in CAVEATS.items():
        rows = defaultdict(list)
        for row in table.rows:
            for where in dict.fromkeys(c.caveats.where(key) for c in row if key in c.caveats):
                rows[where].append(row[0].text)
        if rows:
            named = (f"{on} ({'; '.join(rows[on])})" if len(rows) > 1 else on for on in rows if on)
            scope = (places := ";".join(named)) and f" That is so{places}."
            yield _raised(caveat.symbol) + _breakable(f"{caveat.meaning}.{scope}")


def _breakable(text: str) -> str:
    """Escapes running text, and lets a line break inside a name that is too long for one."""
    words = (textwrap.wrap(word, _TEXT_WIDTH, break_on_hyphens=False) for word in text.split(" "))
    return " ".join(r"\allowbreak{}".join(map(escaped, pieces)) for pieces in words)


def escaped(text: str) -> str:
    """Escapes text. Where the result has `\\iclchar`, it needs `CHARACTER_MACRO` before it."""
    text = _MINUS.sub("\N{MINUS SIGN}", unicodedata.normalize("NFC", printable(text)))
    return _LIGATURE.sub(r"\1{}", "".join(map(_character, text)))


def _character(character: str) -> str:
    if character in _WRITTEN_AS or _IN_EVERY_FONT.match(character):
        return _WRITTEN_AS.get(character, character)
    script, *words = unicodedata.name(character, "").split(" ")
    code = f"{ord(character):04X}"
    stand_in = f"[U+{code}]"
    if character in _GREEK:
        letter = words[-1].title() if character.isupper() else words[-1].lower()
        stand_in = f"$\\{_GREEK_SPELLING.get(letter, letter)}$"
    arguments = (character, _FONT_ENCODINGS.get(script, "T1"), code, stand_in)
    return r"\iclchar" + "".join(f"{{{argument}}}" for argument in arguments)
