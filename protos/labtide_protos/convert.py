"""Between protobuf messages and plain Python values, by the messages' own descriptors."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any, TypeVar

import msgspec
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message

MessageT = TypeVar("MessageT", bound=Message)
T = TypeVar("T")

_VALUE = "labtide.v1.Value"
_VALUE_FIELDS = {float: "number", int: "integer", str: "text", bool: "flag"}
_Convert = Callable[[Any], Any]


def to_message(kind: type[MessageT], source: Any) -> MessageT:
    """From a struct or a mapping with the message's field names."""
    return kind(**_writer(kind.DESCRIPTOR)(source))


def from_message(message: Message, kind: type[T]) -> T:
    return msgspec.convert(plain(message), kind)


def row_fields(rows: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """For a field of `Row` messages."""
    return [{"cells": {name: plain_number(cell) for name, cell in row.items() if cell is not None}} for row in rows]


def plain_number(value: Any) -> Any:
    """NumPy's scalars become Python's."""
    return value.item() if hasattr(value, "item") else value


def plain(message: Message) -> Any:
    """A dict of every field that has a value or a default. A `Value` becomes what it holds."""
    return _reader(message.DESCRIPTOR)(message)


@cache
def _writer(descriptor: Descriptor) -> _Convert:
    if descriptor.full_name == _VALUE:
        return lambda value: {_VALUE_FIELDS[type(value)]: value}
    fields = {field.name: _per_field(field, _writer, str.upper) for field in descriptor.fields}

    def write(source: Any) -> dict[str, Any]:
        values = source if isinstance(source, Mapping) else msgspec.structs.asdict(source)
        return {name: fields[name](value) for name, value in values.items() if value is not None}

    return write


@cache
def _reader(descriptor: Descriptor) -> _Convert:
    if descriptor.full_name == _VALUE:
        return lambda value: getattr(value, kind) if (kind := value.WhichOneof("kind")) else ""
    fields = [
        (field.name, field.has_presence, _per_field(field, _reader, _enum_reader(field))) for field in descriptor.fields
    ]
    return lambda message: {
        name: read(getattr(message, name)) for name, optional, read in fields if not optional or message.HasField(name)
    }


def _enum_reader(field: FieldDescriptor) -> _Convert:
    """Lower-case names. 0 stands for the first real value, and a number that has no name stays a number."""
    names = {value.number: value.name.lower() for value in field.enum_type.values} if field.enum_type else {}
    return lambda number: names.get(number or 1, number)


def _per_field(field: FieldDescriptor, for_message: Callable[[Descriptor], _Convert], for_enum: _Convert) -> _Convert:
    if field.message_type is not None and field.message_type.GetOptions().map_entry:
        each = _per_field(field.message_type.fields_by_name["value"], for_message, for_enum)
        return lambda mapping: {key: each(value) for key, value in sorted(mapping.items())}
    one = for_message(field.message_type) if field.message_type else for_enum if field.enum_type else _same
    return (lambda values: [one(value) for value in values]) if field.is_repeated else one


def _same(value: Any) -> Any:
    return value
