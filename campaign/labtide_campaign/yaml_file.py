"""Reads YAML with every value left as text, so that the choices `no`, `01` and `None` stay as written."""

import json
from pathlib import Path
from typing import Any

import yaml

from labtide_campaign.errors import InvalidInput
from labtide_campaign.files import read_text

MAX_VALUES = 500_000
"""Counted with aliases expanded."""


class Unquoted(str):
    """Text that stood without quotes."""

    def typed(self) -> str | int | float | bool:
        """The number or truth value that it spells, for the few places that declare no type."""
        try:
            value = json.loads(self, parse_constant=str)
        except ValueError:
            return str(self)
        return value if isinstance(value, int | float) else str(self)


def read_yaml(path: Path) -> Any:
    remaining = MAX_VALUES

    def build(node: yaml.Node) -> Any:
        nonlocal remaining
        if (remaining := remaining - 1) < 0:
            raise InvalidInput(f"{path}: it holds more than {MAX_VALUES:,} values")
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else Unquoted(node.value) or None
        if isinstance(node, yaml.SequenceNode):
            return [build(item) for item in node.value]
        merged: dict[str, Any] = {}
        mapping: dict[str, Any] = {}
        for key, value in node.value:
            line = f"{path}: line {key.start_mark.line + 1}"
            if not isinstance(key, yaml.ScalarNode):
                raise InvalidInput(f"{line}: a key must be plain text")
            if key.value in mapping:
                raise InvalidInput(f"{line}: {key.value!r} is given twice")
            into_parent = key.value == "<<" and isinstance(value, yaml.MappingNode)
            if into_parent:
                merged |= build(value)
            else:
                mapping[key.value] = build(value)
        return merged | mapping

    try:
        root = yaml.compose(read_text(path), yaml.BaseLoader)
        return None if root is None else build(root)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise InvalidInput(f"{path}: {line}not valid YAML: {error.problem}") from None
    except yaml.YAMLError as error:
        raise InvalidInput(f"{path}: not valid YAML: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise InvalidInput(f"{path}: it is nested too deeply") from None
