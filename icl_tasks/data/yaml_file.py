"""Reads a user's YAML file: a dataset, a study, thresholds or a recipe."""

import re
from pathlib import Path
from typing import Any, Literal, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from icl_tasks.data.names import HARNESS, is_gzipped
from icl_tasks.data.text_file import read_text
from icl_tasks.errors import IclError, did_you_mean

MAX_BYTES = 10**6
MAX_DEPTH = 32

_TOO_LARGE = f"is larger than the limit of {MAX_BYTES / 1e6:g} MB for a YAML file"
_TOO_DEEP = f"nests deeper than the limit of {MAX_DEPTH} levels. Flatten its lists and mappings"

_OF_HARNESS = re.compile(r"^(dataset_path|doc_to_text|aggregate_metric_list):", re.MULTILINE)
_AS_TEXT = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class _Typed(yaml.SafeLoader):
    """Reads numbers and booleans as such, but the seed 013 as 13 and not as octal."""

    def construct_decimal(self, node: yaml.ScalarNode) -> int:
        return int(node.value) if node.value.isdecimal() else self.construct_yaml_int(node)


_Typed.add_constructor("tag:yaml.org,2002:int", _Typed.construct_decimal)


class YamlSchema(BaseModel):
    """The base of the schemas that `read_validated` reads. Unknown keys are refused."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    version: Literal[1] = 1


S = TypeVar("S", bound=BaseModel)


def read_yaml(path: Path, *, typed: bool = False) -> Any:
    """The file's content. Unless `typed`, scalars are text, so `no` and `007` stay as written."""
    if is_gzipped(path):
        raise IclError(f"{path} is gzipped, and a YAML file cannot be. Unpack it.")
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise IclError(f"{path} {_TOO_LARGE}. Check the path, or shorten the file.")
    text, loader = read_text(path, setting=None), _Typed if typed else _AS_TEXT
    if _OF_HARNESS.search(text):
        raise IclError(f"{path} is a task of the harness. As a dataset, it is {HARNESS}{path}.")
    try:
        _check_nesting(path, text, loader)
        _check_nodes(path, yaml.compose(text, loader))
        return yaml.load(text, loader)
    except IclError:
        raise
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:  # as for `!!bool x`
        if "maximum nesting depth" in str(error):  # libyaml's own limit, met as it looks ahead
            raise IclError(f"{path} {_TOO_DEEP}.") from None
        hint = " A template that starts with {{ needs quotes." if "{{" in text else ""
        raise IclError(f"{path} is not valid YAML: {' '.join(str(error).split())}.{hint}") from None


def read_validated(path: Path, schema: type[S], what: str, example: str = "docs/studies.md") -> S:
    """The file as an instance of `schema`. `what` completes "does not describe" in an error."""
    content = read_yaml(path, typed=True)
    pairs = content.items() if isinstance(content, dict) else ()
    fields = {key: value for key, value in pairs if value is not None}  # a bare key has its default
    return validated(path, fields, schema, what, example)


def validated(path: Path, fields: dict[str, Any], schema: type[S], what: str, example: str) -> S:
    try:
        return schema.model_validate(fields)
    except ValidationError as error:
        faults = "; ".join(_fault(fault, schema) for fault in error.errors())
        raise IclError(
            f"{path} does not describe {what} ({faults}). {example} has an example."
        ) from None


def _check_nesting(path: Path, text: str, loader: Any) -> None:
    """Refuses deep nesting from the parser's events, before PyYAML recurses into it."""
    depth = 0
    for event in yaml.parse(text, loader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise IclError(f"{path} {_TOO_DEEP}.")


def _check_nodes(path: Path, root: yaml.Node | None) -> None:
    """Refuses a repeated key, and aliases that would pass a limit once they are written out."""
    size, waiting = 0, [(root, 1)]
    while waiting:
        node, depth = waiting.pop()
        if not isinstance(node, yaml.CollectionNode):
            size += len(node.value) if node else 0
        elif depth > MAX_DEPTH:
            raise IclError(f"{path}, with its aliases written out, {_TOO_DEEP}.")
        else:
            children = node.value
            if isinstance(node, yaml.MappingNode):
                _check_keys(path, [key for key, _ in node.value])
                children = [child for pair in node.value for child in pair]
            size += len(children)
            waiting += [(child, depth + 1) for child in children]
        if size > MAX_BYTES:
            raise IclError(f"{path}, with its aliases written out, {_TOO_LARGE}. Use fewer.")


def _check_keys(path: Path, keys: list[yaml.Node]) -> None:
    """Refuses a repeated key, which PyYAML lets replace the first without a word."""
    seen = set()
    for key in (key for key in keys if isinstance(key, yaml.ScalarNode)):
        if key.value in seen:
            line = key.start_mark.line + 1
            raise IclError(f"{path}, line {line}: the key {key.value} is there twice. Remove one.")
        seen.add(key.value)


def _fault(fault: Any, schema: type[BaseModel]) -> str:
    place = ".".join(map(str, fault["loc"])) or "file"
    if place == "version" and place in schema.model_fields:
        return f"this icl-tasks reads version 1, not {fault['input']!r}"
    if fault["type"] == "extra_forbidden" and len(fault["loc"]) == 1:
        if place.startswith("icl_") and "metadata" in schema.model_fields:
            return f"{place} belongs under metadata"
        return f"there is no key {place}. {did_you_mean(place, schema.model_fields)}"
    return f"{place}: {fault['msg']}"
