"""Makes notes: from a model's reply, or from the passages of a document."""

import hashlib
import textwrap
from typing import Any

from labtide_campaign.campaign import Campaign
from labtide_campaign.errors import InvalidInput
from labtide_campaign.notes import Claim, Note, Standing, Triple
from labtide_campaign.text import printable
from labtide_workers.advice.replies import find_object, listed, read_region

PASSAGE = 700


def read_notes(content: str, campaign: Campaign, model: str) -> list[Note]:
    """Those of a declared kind, whose claim, if they have one, makes sense in the space."""
    notes = []
    for raw in listed(find_object(content, "notes")["notes"])[:5]:
        if not isinstance(raw, dict) or str(raw.get("kind")) not in campaign.llm.notes or not raw.get("text"):
            continue
        try:
            claim = _claim(raw["claim"], campaign) if raw.get("claim") else None
        except InvalidInput:
            continue
        text, triples = printable(raw["text"], 400), tidy_triples(listed(raw.get("triples"))[:8])
        id = _id(campaign.name, repr(claim) if claim else text.casefold())
        notes.append(
            Note(id=id, kind=raw["kind"], text=text, triples=triples, source=campaign.name, model=model, claim=claim)
        )
    return notes


def _claim(raw: Any, campaign: Campaign) -> Claim:
    if not isinstance(raw, dict) or raw.get("effect") not in ("better", "worse"):
        raise InvalidInput("a claim needs an effect")
    where = read_region(raw | {"confidence": 1}, campaign).model_dump(mode="json", exclude_none=True)["where"]
    return Claim(dict(sorted(where.items())), raw["effect"] == "better")


def passages(text: str, source: str, triples: list[Triple]) -> list[Note]:
    """Short paragraphs are joined and long ones are split. The first passage carries the triples."""
    pieces: list[str] = []
    for paragraph in text.replace("\r\n", "\n").split("\n\n"):
        for piece in textwrap.wrap(" ".join(printable(paragraph).split()), PASSAGE):
            if pieces and len(pieces[-1]) + len(piece) < PASSAGE // 2:
                pieces[-1] += f" {piece}"
            else:
                pieces.append(piece)
    if not pieces:
        raise InvalidInput(f"{source} holds no text")
    return [
        Note(
            id=_id(source, piece),
            kind="document",
            text=piece,
            triples=[] if n else triples,
            source=source,
            standing=Standing.GIVEN,
        )
        for n, piece in enumerate(pieces)
    ]


def tidy_triples(raw: list[Any]) -> list[Triple]:
    """One spelling for each entity, so that notes meet in the graph."""
    tidied = [[" ".join(printable(part, 80).casefold().split()) for part in listed(triple)] for triple in raw]
    return [Triple(*parts) for parts in tidied if len(parts) == 3 and all(parts)]


def _id(source: str, content: str) -> str:
    """The same note has the same id, so it is never added twice."""
    return "N" + hashlib.sha256(f"{source}\n{content}".encode()).hexdigest()[:9].upper()
