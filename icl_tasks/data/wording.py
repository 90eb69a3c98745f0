"""Turns rows into examples by the templates of a dataset's YAML file."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, TypeVar

from icl_tasks.data.example import Dataset, Example, Wording
from icl_tasks.data.spec import DatasetSpec, Template
from icl_tasks.data.table import MAX_CELL, Table, as_text, column_key, too_long
from icl_tasks.data.templates import compiled, expression, lacking_text
from icl_tasks.errors import IclError, brief

SourceRow = dict[str, Any]
T = TypeVar("T", bound=Example | None)


@dataclass(frozen=True, slots=True)
class Worded:
    """An example in the minimal wording, and the row that it was made from."""

    example: Example
    table: Table
    index: int


def minimal_examples(spec: DatasetSpec, table: Table) -> Iterator[Worded]:
    make = partial(_minimal, spec, _class_names(spec, table), not spec.shipped)
    for index in range(len(table)):
        if example := _from_row(spec, table, index, make):
            yield Worded(example, table, index)


def reworded_example(spec: DatasetSpec, template: Template, worded: Worded) -> Example:
    plain = worded.example

    def reword(row: SourceRow) -> Example:
        row["input"] = plain.input
        options = template.options or tuple(
            compiled(template.option).render(row, option=option) for option in plain.options
        )
        text = compiled(template.input).render(row).strip()
        return Example(text, options, options[plain.options.index(plain.answer)])

    return _from_row(spec, worded.table, worded.index, reword)


def generic_wording(dataset: Dataset, wording: Wording) -> Dataset:
    """Adds words such as `Input:` and `Label:`, for a dataset that has no such template."""
    asked, after, told = "Input: ", "", "Label: "
    if wording == "dual":
        after, told = " Label:", ""
    elif not dataset.classification:
        asked, told = "The question is: ", "The answer is: "
    reworded = cache(lambda options: tuple(told + option for option in options))
    pool, evaluation = (
        [Example(asked + e.input + after, reworded(e.options), told + e.answer) for e in split]
        for split in (dataset.pool, dataset.evaluation)
    )
    return replace(dataset, pool=pool, evaluation=evaluation)


def _class_names(spec: DatasetSpec, table: Table) -> dict[str, str]:
    """The names of the label column's numbers, unless `label.values` lists the numbers."""
    if spec.label is None:
        return {}
    by_key = {column_key(name): names for name, names in table.class_names.items()}
    names = list(map(str, by_key.get(column_key(spec.label.column), ())))
    values = spec.label.values
    numbers = all(value.lstrip("-").isdigit() for value in values)
    if numbers and (spec.shipped or not set(values) <= set(names)):
        return {}
    return {str(number): name for number, name in enumerate(names)}


def _minimal(
    spec: DatasetSpec, class_names: Mapping[str, str], needs_text: bool, row: SourceRow
) -> Example | None:
    if spec.drop and expression(spec.drop)(row):
        return None
    text = compiled(spec.minimal.input).render(row).strip()
    if not text:
        raise ValueError("the input is empty")
    if needs_text and (empty := lacking_text(spec.minimal.input, row)):
        raise ValueError(f"it has no text in {empty}; fill it in, or leave the row out with drop")
    options, answer = _classes(spec, class_names, row) if spec.label else _choices(spec, row)
    example = Example(text, options, answer)
    return _without_backslash_n(example) if spec.backslash_n_as_space else example


def _classes(
    spec: DatasetSpec, class_names: Mapping[str, str], row: SourceRow
) -> tuple[tuple[str, ...], str]:
    assert spec.label, "the schema ensures it"
    assert spec.minimal.options, "the schema ensures it"
    column, values = spec.label.column, spec.label.values
    value = as_text(row.get(column, row.get(column_key(column)))).strip()
    value = class_names.get(value, value)
    if value not in values:
        raise ValueError(f"the label {value!r} in column {column!r} is not one of {list(values)}")
    return spec.minimal.options, spec.minimal.options[values.index(value)]


def _choices(spec: DatasetSpec, row: SourceRow) -> tuple[tuple[str, ...], str]:
    assert spec.choices, "the schema ensures it"
    listed = expression(spec.choices.options)(row)
    if isinstance(listed, str):
        raise ValueError(f"choices.options gives the text {listed!r}, not a list")
    if isinstance(listed, Mapping):
        raise ValueError(
            f"choices.options gives a mapping with the keys {list(listed)}, not a list; "
            "name the list inside it, as in choices.text, or write choices.values()"
        )
    rendered = (compiled(spec.minimal.option).render(row, option=as_text(o)) for o in listed)
    options = tuple(option.strip() if spec.choices.strip else option for option in rendered)
    if len(set(options)) < 2 or not all(options):
        raise ValueError(f"the options {list(options)} need two distinct texts and no empty one")
    answer = int(expression(spec.choices.answer)(row))
    if not 0 <= answer < len(options):
        raise ValueError(f"the answer {answer} is not an index from 0 to {len(options) - 1}")
    return options, options[answer]


def _without_backslash_n(example: Example) -> Example:
    def clean(text: str) -> str:
        return text.replace("\\n", " ")

    if any("\\n" in option for option in example.options):
        example = Example(example.input, tuple(map(clean, example.options)), clean(example.answer))
    return replace(example, input=clean(example.input))


@cache
def _keys(names: tuple[str, ...]) -> list[tuple[str, int]]:
    """Each column's place, by its name and by its `column_key`, unless another shares that."""
    keys = [column_key(name) for name in names]
    return [
        (spelling[place], place)
        for spelling in (keys, list(names))
        for place in range(len(names))
        if spelling.count(spelling[place]) == 1
    ]


def _from_row(spec: DatasetSpec, table: Table, index: int, make: Callable[[SourceRow], T]) -> T:
    """Makes an example of one row, and names the row if that fails."""
    cells = ((key, table.columns[place][index]) for key, place in _keys(tuple(table.names)))
    try:
        example = make({key: cell for key, cell in cells if cell is not None})
    except Exception as error:  # a template can fail in any way that Python can
        raise IclError(
            f"{table.where(index)}, does not fit {spec.path.name} ({brief(error)}). The columns "
            f"are {list(table.names)}. Correct the row or the YAML file."
        ) from None
    for text in (example.input, *example.options) if example is not None else ():
        if len(text) > MAX_CELL:
            raise too_long(table.where(index), text)
    return example
