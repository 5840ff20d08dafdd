"""What an LLM worker is asked, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from urllib.parse import urlsplit

from labtide_campaign.advice import Advice
from labtide_campaign.campaign import Campaign
from labtide_campaign.errors import InvalidInput
from labtide_campaign.experiments import Experiment

OPENAI_URL = "https://api.openai.com/v1"


@dataclass(frozen=True)
class Endpoint:
    """The operator's choice of model. It holds no key: a worker reads that from its own environment."""

    model: str
    url: str = OPENAI_URL

    def __post_init__(self) -> None:
        parts = urlsplit(self.url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise InvalidInput("the LLM's URL must look like http://127.0.0.1:8000/v1")
        if parts.username or parts.password or parts.query:
            raise InvalidInput("the LLM's URL can't hold a key or a query; put the key in LABTIDE_LLM_API_KEY")


class Failure(StrEnum):
    TIMEOUT = "timeout"
    UNREACHABLE = "unreachable"
    RATE_LIMITED = "rate_limited"
    REFUSED = "refused"
    INVALID_REPLY = "invalid_reply"


@dataclass(frozen=True)
class Query:
    campaign: Campaign
    shown: Sequence[Experiment] = ()
    """The results that the model sees, oldest first."""
    total: int = 0
    """How many results there are in all."""
    earlier_reasoning: str = ""


@dataclass(frozen=True)
class Reply:
    advice: Sequence[Advice] = ()
    reasoning: str = ""
    failure: Failure | None = None
    detail: str = ""
