"""What an LLM or a person has written down: notes, hypotheses, and the record of each exchange with a model."""

from enum import StrEnum
from typing import Any

from msgspec import Struct


class Standing(StrEnum):
    GIVEN = "given"
    """A person added it."""
    UNVERIFIED = "unverified"
    VERIFIED = "verified"
    RETIRED = "retired"
    """The results contradict it."""


class Triple(Struct, frozen=True):
    subject: str
    relation: str
    object: str


class Claim(Struct, frozen=True):
    """A note in a form that results can test: this region does better, or worse, than the rest."""

    where: dict[str, Any]
    better: bool


class Note(Struct, kw_only=True, omit_defaults=True):
    id: str
    kind: str
    text: str
    source: str
    """A campaign, or a document."""
    triples: list[Triple] = []
    model: str = ""
    """The model that wrote it, if one did."""
    claim: Claim | None = None
    standing: Standing = Standing.UNVERIFIED
    evidence: str = ""


class Hypothesis(Struct, kw_only=True):
    name: str
    where: str
    confidence: float
    reason: str
    contradicted: str = ""
    """The evidence against it, if that is decisive. It then has no say."""


class Exchange(Struct, kw_only=True, omit_defaults=True):
    """One prompt and its reply."""

    purpose: str
    model: str
    prompt: list[dict[str, str]]
    reply: str = ""
    thinking: str = ""
    failure: str = ""
    detail: str = ""
    tokens: int = 0
    seconds: float = 0.0
