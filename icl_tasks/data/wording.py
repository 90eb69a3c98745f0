"""Turns rows into examples by the Jinja templates of a dataset's YAML file."""

import re
import string
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from typing import Any

import jinja2
from jinja2 import meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from icl_tasks.data.example import Example
from icl_tasks.data.spec import Choices, DatasetSpec, Template
from icl_tasks.data.splits import Split
from icl_tasks.data.table import Table, Unreadable, as_text, check_lengths, column_key
from icl_tasks.data.worked import are_worked, solution
from icl_tasks.errors import IclError, brief

Row = dict[str, Any]

_JINJA = ImmutableSandboxedEnvironment(undefined=jinja2.StrictUndefined)
_JINJA.globals.clear()  # a missing column named `range` must not find a function
_JINJA.filters |= {
    "full_stop": lambda text: text if text.endswith(tuple(string.punctuation)) else text + ".",
    "lower_first": lambda text: text[:1].lower() + text[1:],
    "regex_replace": lambda text, pattern, new: re.sub(pattern, new, text),
}
_template = cache(_JINJA.from_string)
_expression: Any = cache(partial(_JINJA.compile_expression, undefined_to_none=False))


def check_templates(spec: DatasetSpec) -> None:
    """Refuses a template that would word all rows, or all of a row's options, alike."""
    for section, template in spec.templates.items():
        for key in ("input",) if spec.label else ("input", "option"):
            source, where = getattr(template, key), f"{spec.path}: {section}.{key}"
            try:
                columns, _ = _variables(source)
            except jinja2.TemplateSyntaxError as error:
                raise IclError(f"{where} is not Jinja ({brief(error)}). Correct it.") from None
            if not columns:
                meant = [*re.findall(r"\{(\w+)\}", source), key.replace("input", "text")][0]
                raise IclError(
                    f"{where} is {source!r}, which uses no column, so it is always the same. "
                    f'Put a name in double braces, as in "{{{{ {meant} }}}}".'
                )


def minimal_examples(spec: DatasetSpec, table: Table) -> Split:
    class_names, needs_text = _class_names(spec, table), not spec.shipped

    def minimal(_: int, row: Row) -> Example | None:
        if spec.drop and _expression(spec.drop)(row):
            return None
        if not (text := _template(spec.minimal.input).render(row).strip()):
            raise ValueError("the input is empty")
        if needs_text and (empty := _lacking_text(spec.minimal.input, row)):
            raise ValueError(
                f"it has no text in {empty}; fill it in, or leave the row out with drop"
            )
        if spec.worked:
            answer = _answer(spec, class_names, row)
            if column := spec.worked.rationale_column:
                return solution(text, _cell(row, column), answer)
            return solution(text, answer)
        if spec.choices:
            options, answer = _choices(spec.choices, spec.minimal, row)
        else:
            options, answer = spec.minimal.options or (), _answer(spec, class_names, row)
        if spec.backslash_n_as_space and any("\\n" in part for part in (text, answer, *options)):
            text, answer = text.replace("\\n", " "), answer.replace("\\n", " ")
            options = tuple(option.replace("\\n", " ") for option in options)
        return Example(text, options, answer)

    examples = dict(_from_rows(spec, table, range(len(table)), minimal))
    if spec.free_answer and are_worked([e.answer for e in examples.values()]):
        raise IclError(
            f"The answers of {table.source} end in '#### answer', so they are worked solutions. "
            f"In {spec.path.name}, write worked in place of free_answer."
        )
    return Split(table, list(examples), list(examples.values()))


def reworded_examples(spec: DatasetSpec, template: Template, split: Split) -> list[Example]:
    def reworded(place: int, row: Row) -> Example:
        plain, option = split.examples[place], _template(template.option)
        row["input"] = plain.input
        text = _template(template.input).render(row).strip()
        if spec.free_answer:
            return Example(text, (), option.render(row, option=plain.answer).strip())
        options = template.options or tuple(option.render(row, option=o) for o in plain.options)
        return Example(text, options, options[plain.options.index(plain.answer)])

    return [example for _, example in _from_rows(spec, split.table, split.rows, reworded)]


def _from_rows(
    spec: DatasetSpec, table: Table, rows: Iterable[int], make: Callable[[int, Row], Example | None]
) -> Iterator[tuple[int, Example]]:
    """Makes an example of each of these rows, and names the row if that fails."""
    # A column goes by its name and by its key, unless another column shares that.
    columns = {
        name: column
        for names in (list(map(column_key, table.names)), table.names)
        for name, column in zip(names, table.columns, strict=True)
        if names.count(name) == 1
    }
    for place, index in enumerate(rows):
        cells = {name: column[index] for name, column in columns.items()}
        row = {n: cell for n, cell in cells.items() if not isinstance(cell, Unreadable | None)}
        try:
            example = make(place, row)
        except Exception as error:  # a template can fail in any way that Python can
            unreadable = [name for name in table.names if isinstance(cells.get(name), Unreadable)]
            faults = "; ".join([brief(error), *(f"{n} has {cells[n]}" for n in unreadable)])
            raise IclError(
                f"{table.where(index)}, does not fit {spec.path.name} ({faults}). The columns are "
                f"{list(table.names)}. Correct the row or the YAML file."
            ) from None
        if example:
            texts = (example.input, example.answer, *example.options)
            check_lengths(texts, lambda _: table.where(index))  # noqa: B023
            yield index, example


def _class_names(spec: DatasetSpec, table: Table) -> dict[str, str]:
    """The names of the label column's numbers, unless `label.values` lists the numbers."""
    by_key = {column_key(name): names for name, names in table.class_names.items()}
    names = {str(n): str(name) for n, name in by_key.get(column_key(spec.label_column), {}).items()}
    values = spec.label.values if spec.label else ()
    numbers = values and all(value.lstrip("-").isdigit() for value in values)
    return {} if numbers and (spec.shipped or not set(values) <= set(names.values())) else names


def _cell(row: Row, column: str) -> str:
    cell = row.get(column, row.get(column_key(column)))
    if isinstance(cell, list | dict | bytes):
        raise ValueError(f"column {column!r} has {str(cell)[:60]}, and needs one plain value")
    return as_text(cell).strip()


def _answer(spec: DatasetSpec, class_names: Mapping[str, str], row: Row) -> str:
    """The option that the row's label stands for, or its free answer."""
    column = spec.label_column
    value = class_names.get(typed := _cell(row, column), typed)
    if spec.label and spec.minimal.options:
        if value not in (values := spec.label.values):
            raise ValueError(f"the label {value!r} in column {column!r} is not one of {[*values]}")
        return spec.minimal.options[values.index(value)]
    if not value:
        raise ValueError(f"it has no answer in column {column!r}")
    return _template(spec.minimal.option).render(row, option=value).strip()


def _choices(choices: Choices, template: Template, row: Row) -> tuple[tuple[str, ...], str]:
    listed = _expression(choices.options)(row)
    if isinstance(listed, str):
        raise ValueError(f"choices.options gives the text {listed!r}, not a list")
    if isinstance(listed, Mapping):
        raise ValueError(
            f"choices.options gives a mapping with the keys {list(listed)}, not a list; "
            "name the list inside it, as in choices.text, or write choices.values()"
        )
    rendered = (_template(template.option).render(row, option=as_text(o)) for o in listed)
    options = tuple(option.strip() if choices.strip else option for option in rendered)
    if len(set(options)) < 2 or not all(options):
        raise ValueError(f"the options {list(options)} need two distinct texts and no empty one")
    answer = int(_expression(choices.answer)(row))
    if not 0 <= answer < len(options):
        raise ValueError(f"the answer {answer} is not an index from 0 to {len(options) - 1}")
    return options, options[answer]


def _lacking_text(source: str, row: Row) -> list[str]:
    """The empty columns that a template prints as they are, or all of its columns if empty."""
    used, printed = _variables(source)
    empty = [name for name in used if not as_text(row.get(name)).strip()]
    return empty if empty == used else [name for name in empty if name in printed]


@cache
def _variables(source: str) -> tuple[list[str], set[str]]:
    """The columns that a template uses, and those of them that it always prints as they are."""
    tree = _JINJA.parse(source)
    outputs = (node for node in tree.body if isinstance(node, nodes.Output))
    printed = {n.name for output in outputs for n in output.nodes if isinstance(n, nodes.Name)}
    return sorted(meta.find_undeclared_variables(tree)), printed
