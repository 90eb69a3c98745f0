"""The Jinja of a dataset's YAML file, and what a template takes from a row."""

import re
import string
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import jinja2
from jinja2 import meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from icl_tasks.data.spec import DatasetSpec
from icl_tasks.data.table import as_text
from icl_tasks.errors import IclError, brief

_JINJA = ImmutableSandboxedEnvironment(undefined=jinja2.StrictUndefined)
_JINJA.globals.clear()  # a missing column named `range` must not find a function
_JINJA.filters |= {
    "full_stop": lambda text: text if text.endswith(tuple(string.punctuation)) else text + ".",
    "lower_first": lambda text: text[:1].lower() + text[1:],
    "regex_replace": lambda text, pattern, new: re.sub(pattern, new, text),
}
compiled = cache(_JINJA.from_string)


@cache
def expression(source: str) -> Callable[[Mapping[str, Any]], Any]:
    return _JINJA.compile_expression(source, undefined_to_none=False)


def check_templates(spec: DatasetSpec) -> None:
    """Refuses a template that would word all rows, or all of a row's options, alike."""
    sections = {
        "minimal": spec.minimal,
        "manual": spec.manual,
        "manual.channel": spec.manual and spec.manual.channel,
        "dual": spec.dual,
    }
    for name, section in sections.items():
        if section:
            _check(spec, f"{name}.input", section.input, "text")
        if section and not spec.label:
            _check(spec, f"{name}.option", section.option, "option")


def _check(spec: DatasetSpec, key: str, source: str, example: str) -> None:
    try:
        used = _variables(source)
    except jinja2.TemplateSyntaxError as error:
        raise IclError(f"{spec.path}: {key} is not Jinja ({brief(error)}). Correct it.") from None
    if not used:
        meant = re.search(r"\{(\w+)\}", source)
        raise IclError(
            f"{spec.path}: {key} is {source!r}, which uses no column, so it is always the same. "
            f'Put a name in double braces, as in "{{{{ {meant[1] if meant else example} }}}}".'
        )


def lacking_text(source: str, row: Mapping[str, Any]) -> list[str]:
    """The empty columns that a template prints as they are, or all of its columns if empty."""
    used = _variables(source)
    empty = [name for name in used if not as_text(row.get(name)).strip()]
    return empty if empty == used else [name for name in empty if name in _printed(source)]


@cache
def _variables(source: str) -> list[str]:
    return sorted(meta.find_undeclared_variables(_JINJA.parse(source)))


@cache
def _printed(source: str) -> set[str]:
    outputs = (node for node in _JINJA.parse(source).body if isinstance(node, nodes.Output))
    return {n.name for output in outputs for n in output.nodes if isinstance(n, nodes.Name)}
