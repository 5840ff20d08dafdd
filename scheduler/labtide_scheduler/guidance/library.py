"""Keeps the graph and the vector index in step with the journal's notes, and searches them."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from labtide_campaign.notes import Note
from labtide_scheduler.core import knowledge
from labtide_scheduler.core.campaign_state import CampaignState
from labtide_scheduler.engine import Engine

if TYPE_CHECKING:
    from labtide_workers.knowledge.index import NoteIndex

log = logging.getLogger("labtide")

Embed = Callable[[Sequence[str]], Awaitable[list[list[float]]]]

RECALLED = 6
_RECALL_SECONDS = 10.0
_RETRY_SECONDS = 300.0


async def embed_locally(texts: Sequence[str]) -> list[list[float]]:
    from labtide_workers.knowledge.embedder import embed

    return await asyncio.to_thread(embed, texts)


class Library:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._embedding: asyncio.Task[None] | None = None
        self.use(embed_locally)

    def use(self, embedder: Embed) -> None:
        """Vectors from two models don't compare, so the index starts afresh."""
        if self._embedding is not None:
            self._embedding.cancel()
        self._embed, self._embedding = embedder, None
        vars(self).pop("_index", None)
        self._seen: object = None
        self._missing: list[Note] = []
        self._retry_at = 0.0

    @cached_property
    def _index(self) -> "NoteIndex":
        from labtide_workers.knowledge.index import NoteIndex  # NetworkX is slow to import, and many labs have no notes

        return NoteIndex()

    async def search(self, query: str, count: int, seconds: float | None = None) -> list[Note]:
        """Without embeddings, or if they take longer than `seconds`, the graph alone answers."""
        lab, vector = self._engine.lab, None
        if not lab.notes:
            return []
        if self._seen != (lab, lab.knowledge_revision):
            self._seen, self._missing = (lab, lab.knowledge_revision), self._index.hold(knowledge.retrievable(lab))
        if self._index.notes and time.monotonic() >= self._retry_at:
            if self._embedding is None or self._embedding.done():
                self._embedding = asyncio.create_task(self._catch_up())
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await asyncio.wait([self._embedding])
                    vector = next(iter(await self._vectors([query])), None)
        return [
            note for note in self._index.find(query, vector, count) if knowledge.may_retrieve(self._engine.lab, note.id)
        ]

    async def recall(self, state: CampaignState) -> list[dict[str, Any]]:
        """For a prompt: by the last insight's keywords, or else by the campaign's own words."""
        campaign, last = state.campaign, state.dialogue.last_advice
        if not campaign.llm.notes:
            return []
        own_words = [*campaign.parameters, *campaign.objectives, campaign.description[:1000]]
        notes = await self.search(", ".join([*(last.keywords if last else ()), *own_words]), RECALLED, _RECALL_SECONDS)
        return [
            {"note": note.text, "from": note.source} | ({"evidence": note.evidence} if note.evidence else {})
            for note in notes
        ]

    async def close(self) -> None:
        if self._embedding is not None:
            self._embedding.cancel()
            await asyncio.wait([self._embedding])

    async def _catch_up(self) -> None:
        while (batch := self._missing[:32]) and (vectors := await self._vectors([note.text for note in batch])):
            self._index.add_vectors(batch, vectors)
            done = {note.id for note in batch}
            self._missing = [note for note in self._missing if note.id not in done]

    async def _vectors(self, texts: Sequence[str]) -> list[list[float]]:
        if time.monotonic() < self._retry_at:
            return []
        try:
            return await self._embed(texts)
        except Exception as error:
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            log.warning("notes are found by their triples alone for now, because embedding failed: %s", error)
            return []
