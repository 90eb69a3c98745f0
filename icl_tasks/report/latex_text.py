"""Turns plain text into LaTeX that prints that text, with any engine and font encoding."""

import re
import unicodedata

from icl_tasks.analysis.labels import printable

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
