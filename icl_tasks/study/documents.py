"""Reads a user's YAML file of a study or of thresholds."""

from collections import Counter
from pathlib import Path
from typing import Any, Literal, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from icl_tasks.data.text_file import read_text
from icl_tasks.errors import IclError, did_you_mean


class Document(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    version: Literal[1] = 1


D = TypeVar("D", bound=Document)


class _Loader(yaml.SafeLoader):
    """PyYAML lets a repeated key replace the first without a word."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        for key, count in Counter(str(key.value) for key, _ in node.value).items():
            if count > 1:
                raise yaml.MarkedYAMLError(None, None, f"{key} is there twice", node.start_mark)
        return super().construct_mapping(node, deep)


def _integer(loader: _Loader, node: yaml.ScalarNode) -> int:
    """PyYAML reads the seed 013 as octal."""
    return int(node.value) if node.value.isdecimal() else loader.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _integer)


def read_document(path: Path, kind: type[D], what: str) -> D:
    """`what` completes "does not describe" in an error."""
    try:
        content = yaml.load(read_text(path), _Loader)
    except (yaml.YAMLError, ValueError) as error:
        raise IclError(f"{path} is not valid YAML: {' '.join(str(error).split())}.") from None
    pairs = content.items() if isinstance(content, dict) else ()
    try:  # a key with nothing after it has its default
        return kind.model_validate({key: value for key, value in pairs if value is not None})
    except ValidationError as error:
        faults = "; ".join(_fault(fault, kind) for fault in error.errors())
        raise IclError(
            f"{path} does not describe {what} ({faults}). docs/studies.md has an example."
        ) from None


def _fault(fault: Any, kind: type[Document]) -> str:
    place = ".".join(map(str, fault["loc"]))
    if place == "version":
        return f"this icl-tasks reads version 1, not {fault['input']!r}"
    if fault["type"] == "extra_forbidden" and len(fault["loc"]) == 1:
        if place.startswith("icl_") and "metadata" in kind.model_fields:
            return f"{place} belongs under metadata"
        return f"there is no key {place}. {did_you_mean(place, kind.model_fields)}"
    return f"{place}: {fault['msg']}"
