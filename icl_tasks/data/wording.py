"""Turns rows into examples by the templates of a dataset's YAML file."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, TypeVar

from icl_tasks.data.example import Dataset, Example, Wording
from icl_tasks.data.spec import DatasetSpec, Template
from icl_tasks.data.table import MAX_CELL, Table, Unreadable, as_text, column_key, too_long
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
        text = compiled(template.input).render(row).strip()
        render = partial(compiled(template.option).render, row)
        if spec.free_answer:
            return Example(text, (), render(option=plain.answer).strip())
        options = template.options or tuple(render(option=option) for option in plain.options)
        return Example(text, options, options[plain.options.index(plain.answer)])

    return _from_row(spec, worded.table, worded.index, reword)


def generic_wording(dataset: Dataset, wording: Wording) -> Dataset:
    """Adds words such as `Input:` and `Label:`, for a dataset that has no such template."""
    asked, after, told = "Input: ", "", "Label: "
    if wording == "dual":
        after, told = " Label:", ""
    elif dataset.kind == "free_answer":
        asked, told = "The question is: ", ""
    elif dataset.kind == "multiple_choice":
        asked, told = "The question is: ", "The answer is: "
    reworded = cache(lambda options: tuple(told + option for option in options))
    pool, evaluation = (
        [Example(asked + e.input + after, reworded(e.options), told + e.answer) for e in split]
        for split in (dataset.pool, dataset.evaluation)
    )
    return replace(dataset, pool=pool, evaluation=evaluation)


def _class_names(spec: DatasetSpec, table: Table) -> dict[str, str]:
    """The names of the label column's numbers, unless `label.values` lists the numbers."""
    if not (section := spec.label or spec.free_answer):
        return {}
    by_key = {column_key(name): names for name, names in table.class_names.items()}
    names = list(map(str, by_key.get(column_key(section.column), ())))
    values = spec.label.values if spec.label else ()
    numbers = values and all(value.lstrip("-").isdigit() for value in values)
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
    if spec.label:
        example = Example(text, *_classes(spec, class_names, row))
    elif spec.choices:
        example = Example(text, *_choices(spec, row))
    else:
        example = Example(text, (), _free_answer(spec, class_names, row))
    return _without_backslash_n(example) if spec.backslash_n_as_space else example


def _classes(
    spec: DatasetSpec, class_names: Mapping[str, str], row: SourceRow
) -> tuple[tuple[str, ...], str]:
    assert spec.label, "the schema ensures it"
    assert spec.minimal.options, "the schema ensures it"
    column, values = spec.label.column, spec.label.values
    value = _label(column, class_names, row)
    if value not in values:
        raise ValueError(f"the label {value!r} in column {column!r} is not one of {list(values)}")
    return spec.minimal.options, spec.minimal.options[values.index(value)]


def _free_answer(spec: DatasetSpec, class_names: Mapping[str, str], row: SourceRow) -> str:
    assert spec.free_answer, "the schema ensures it"
    if not (answer := _label(spec.free_answer.column, class_names, row)):
        raise ValueError(f"it has no answer in column {spec.free_answer.column!r}")
    return compiled(spec.minimal.option).render(row, option=answer).strip()


def _label(column: str, class_names: Mapping[str, str], row: SourceRow) -> str:
    cell = row.get(column, row.get(column_key(column)))
    if isinstance(cell, list | dict | bytes):
        raise ValueError(f"column {column!r} has {str(cell)[:60]}, and needs one plain value")
    value = as_text(cell).strip()
    return class_names.get(value, value)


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

    if any("\\n" in option for option in (example.answer, *example.options)):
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
    cells = {key: table.columns[place][index] for key, place in _keys(tuple(table.names))}
    try:
        example = make({k: c for k, c in cells.items() if not isinstance(c, Unreadable | None)})
    except Exception as error:  # a template can fail in any way that Python can
        faults = [
            f"{n} has {cells[n]}" for n in table.names if isinstance(cells.get(n), Unreadable)
        ]
        raise IclError(
            f"{table.where(index)}, does not fit {spec.path.name} "
            f"({'; '.join([brief(error), *faults])}). The columns are {list(table.names)}. "
            "Correct the row or the YAML file."
        ) from None
    for text in (example.input, example.answer, *example.options) if example is not None else ():
        if len(text) > MAX_CELL:
            raise too_long(table.where(index), text)
    return example
