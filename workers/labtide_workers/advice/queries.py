"""What an LLM worker is asked, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any
from urllib.parse import urlsplit

from labtide_campaign.errors import InvalidInput

OPENAI_URL = "https://api.openai.com/v1"


@dataclass(frozen=True)
class Endpoint:
    """The operator's choice of models. It holds no key: a worker reads that from its own environment."""

    model: str
    url: str = OPENAI_URL
    notes_model: str | None = None
    """A cheaper one, for taking and checking notes."""
    embedding_model: str | None = None
    """Without one, a small local model embeds the notes."""
    concurrency: int = 8

    def __post_init__(self) -> None:
        parts = urlsplit(self.url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise InvalidInput("the LLM's URL must look like http://127.0.0.1:8000/v1")
        if parts.username or parts.password or parts.query:
            raise InvalidInput("the LLM's URL can't hold a key or a query; put the key in LABTIDE_LLM_API_KEY")

    def model_for(self, purpose: "Purpose") -> str:
        return self.notes_model if self.notes_model and purpose in (Purpose.NOTES, Purpose.VERIFICATION) else self.model


class Purpose(StrEnum):
    ADVICE = "advice"
    SELECTION = "selection"
    OVERVIEW = "overview"
    CONCLUSION = "conclusion"
    NOTES = "notes"
    VERIFICATION = "verification"
    DRAFT = "draft"


class Failure(StrEnum):
    TIMEOUT = "timeout"
    UNREACHABLE = "unreachable"
    RATE_LIMITED = "rate_limited"
    REFUSED = "refused"
    INVALID_REPLY = "invalid_reply"
    OVER_BUDGET = "over_budget"


@dataclass(frozen=True)
class Prompt:
    purpose: Purpose
    messages: Sequence[dict[str, str]]
    schema: dict[str, Any] | None = None
    """Of the reply, if it is to be JSON of a fixed shape."""
    timeout: float = 120.0


@dataclass(frozen=True)
class Completion:
    text: str = ""
    thinking: str = ""
    """The chain of thought, if the endpoint shows it."""
    tokens: int = 0
    failure: Failure | None = None
    detail: str = ""
