"""The shapes of replies. They are strict: every field is required, and nothing else is allowed."""

from collections.abc import Iterable
from typing import Any

from labtide_campaign.campaign import Campaign

MOST_REGIONS = 5
_MOST_LISTED = 300

_Schema = dict[str, Any]
_NUMBER: _Schema = {"type": "number"}
_TEXT: _Schema = {"type": "string"}


def advice(campaign: Campaign) -> _Schema:
    region = _object(name=_TEXT, where=_where(campaign), confidence=_NUMBER, reason=_TEXT)
    return _object(reasoning=_TEXT, keywords=_list(_TEXT), regions=_list(region, minItems=1, maxItems=MOST_REGIONS))


def selection() -> _Schema:
    return _object(reasoning=_TEXT, chosen=_list({"type": "integer"}))


def notes(campaign: Campaign, kinds: Iterable[str]) -> _Schema:
    claim = _object(where=_where(campaign), effect=_TEXT | {"enum": ["better", "worse"]})
    triples = _list(_list(_TEXT, minItems=3, maxItems=3))
    note = _object(
        kind=_TEXT | {"enum": list(kinds)}, text=_TEXT, triples=triples, claim={"anyOf": [claim, {"type": "null"}]}
    )
    return _object(notes=_list(note, maxItems=5))


def verification() -> _Schema:
    return _object(supported={"type": "boolean"}, quote=_TEXT)


def _where(campaign: Campaign) -> _Schema:
    list_choices = sum(len(parameter.choices or ()) for parameter in campaign.parameters.values()) <= _MOST_LISTED
    conditions = {}
    for name, parameter in campaign.parameters.items():
        if parameter.choices:
            kinds = [
                _object(choices=_list(_TEXT | ({"enum": list(parameter.choices)} if list_choices else {}), minItems=1))
            ]
        else:
            kinds = [_object(range=_list(_NUMBER, minItems=2, maxItems=2)), _NUMBER]
        conditions[name] = {"anyOf": [*kinds, {"type": "null"}]}
    return _object(**conditions)


def _list(items: _Schema, **limits: int) -> _Schema:
    return {"type": "array", "items": items, **limits}


def _object(**properties: _Schema) -> _Schema:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
