"""Reads YAML with every value left as text, so that the choices `no`, `01` and `None` stay as written."""

import json
from pathlib import Path
from typing import Any

import yaml

from labtide_campaign.errors import InvalidInput
from labtide_campaign.files import read_text

MAX_BYTES = 8 * 2**20
MAX_VALUES = 500_000
MAX_DEPTH = 32
"""All three hold with aliases expanded, too."""
_TOO_LARGE = f"it is larger than {MAX_BYTES // 2**20} MiB; a long table belongs in a file of its own"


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
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise InvalidInput(f"{path}: {_TOO_LARGE}")

    def build(node: yaml.Node) -> Any:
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
        _check_limits(text := read_text(path), path)
        root = yaml.compose(text, yaml.CBaseLoader)
        return None if root is None else build(root)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise InvalidInput(f"{path}: {line}not valid YAML: {error.problem}") from None
    except yaml.YAMLError as error:
        raise InvalidInput(f"{path}: not valid YAML: {str(error).splitlines()[0]}") from None


def _check_limits(text: str, path: Path) -> None:
    """As the text is parsed and before anything is built, so that a refusal costs no more than the limit."""
    values = size = 0
    anchors: dict[str | None, tuple[int, int, int]] = {}
    """What each stands for: values, size and depth."""
    starts: list[tuple[str | None, int, int]] = []
    depths = [0]
    """How deep the content of each open collection goes so far."""
    for event in yaml.parse(text, yaml.CBaseLoader):
        added = (0, 0, 0)
        if isinstance(event, yaml.ScalarEvent):
            added = anchors[event.anchor] = (1, len(event.value), 0)
        elif isinstance(event, yaml.AliasEvent):
            added = anchors.get(event.anchor, added)
        elif isinstance(event, yaml.CollectionStartEvent):
            anchors[event.anchor] = (0, 0, MAX_DEPTH)  # for an alias inside it, which would never end
            starts.append((event.anchor, values, size))
            depths.append(0)
            added = (1, 0, 0)
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, values_before, size_before), depth = starts.pop(), depths.pop() + 1
            anchors[anchor], added = (values - values_before, size - size_before, depth), (0, 0, depth)
        values, size, depths[-1] = values + added[0], size + added[1], max(depths[-1], added[2])
        if values > MAX_VALUES:
            raise InvalidInput(f"{path}: it holds more than {MAX_VALUES:,} values")
        if size > MAX_BYTES:
            raise InvalidInput(f"{path}: with its aliases expanded, {_TOO_LARGE}")
        if len(starts) + depths[-1] > MAX_DEPTH:
            raise InvalidInput(f"{path}: it is nested too deeply: more than {MAX_DEPTH} levels")


def read_campaign_keys(path: Path) -> dict[str, Any]:
    """Unchecked, and without the blank ones. The name is the file's unless one is given."""
    if not isinstance(data := read_yaml(path), dict):
        raise InvalidInput(f"{path}: expected keys such as name, parameters and objectives")
    return {"name": path.stem} | {key: value for key, value in data.items() if value is not None}
