"""Finds notes: through a graph of their triples first, then by the similarity of their embeddings."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import networkx as nx
import numpy as np
from usearch.index import Index

from labtide_campaign.notes import Note

_LEAST_SIMILAR = 0.25
_LONGEST_ENTITY = 4


class NoteIndex:
    """Built from the journal's notes, and never stored."""

    def __init__(self) -> None:
        self.notes: dict[str, Note] = {}
        self._graph: nx.MultiGraph[str] = nx.MultiGraph()
        self._vectors: Index | None = None
        self._keys: dict[int, str] = {}

    def hold(self, notes: Mapping[str, Note]) -> list[Note]:
        """From now on, find these notes and no others. Returns those that still need an embedding."""
        self.notes = dict(notes)
        self._graph.clear()
        for note in notes.values():
            for triple in note.triples:
                self._graph.add_edge(_words(triple.subject), _words(triple.object), note=note.id)
        for key in [key for key, id in self._keys.items() if id not in notes]:
            assert self._vectors is not None
            self._vectors.remove(key)
            del self._keys[key]
        return [note for note in notes.values() if _key(note) not in self._keys]

    def add_vectors(self, notes: Sequence[Note], vectors: Sequence[Sequence[float]]) -> None:
        if self._vectors is None:
            self._vectors = Index(ndim=len(vectors[0]), metric="cos", dtype="f32")
        self._vectors.add(np.array([_key(note) for note in notes]), np.array(vectors, dtype=np.float32), threads=1)
        self._keys |= {_key(note): note.id for note in notes}

    def find(self, query: str, vector: Sequence[float] | None, count: int) -> list[Note]:
        words = _words(query).split()
        phrases = (
            " ".join(words[at : at + size]) for at in range(len(words)) for size in range(1, _LONGEST_ENTITY + 1)
        )
        named = [phrase for phrase in dict.fromkeys(phrases) if phrase in self._graph]
        nearby = [neighbour for entity in named for neighbour in self._graph[entity]]
        similar = []
        if vector is not None and self._vectors is not None and self._keys:
            matches: Any = self._vectors.search(np.array(vector, dtype=np.float32), count, threads=1).to_list()
            similar = [self._keys[key] for key, distance in matches if 1 - distance >= _LEAST_SIMILAR]
        direct, indirect = self._notes_on(named), self._notes_on(nearby)
        found = dict.fromkeys([*direct[: count - min(len(similar), count // 3)], *similar, *direct, *indirect])
        return [self.notes[id] for id in found if id in self.notes][:count]

    def _notes_on(self, entities: Sequence[str]) -> list[str]:
        return [edge["note"] for _, _, edge in self._graph.edges(entities, data=True)]


def _words(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", text.casefold()))


def _key(note: Note) -> int:
    return int(note.id[1:], 16)
