"""Commands on the lab's notes, and the rule for which of them an LLM may be shown."""

from collections.abc import Sequence

from labtide_campaign.advice import Advice
from labtide_campaign.errors import NotFound
from labtide_campaign.notes import Note, Standing
from labtide_scheduler.core import events as ev
from labtide_scheduler.core.campaign_state import CampaignState
from labtide_scheduler.core.lab import Lab
from labtide_workers.knowledge.verifier import DECISIVE, compare


def add(lab: Lab, notes: Sequence[Note], now: float, campaign: str = "") -> list[ev.Noted]:
    """A model can't bring back a note that a person has removed."""
    new = {
        note.id: note for note in notes if note.id not in lab.notes and not (campaign and note.id in lab.removed_notes)
    }
    return [ev.Noted(at=now, notes=list(new.values()), campaign=campaign)] if new else []


def remove(lab: Lab, which: str, now: float) -> list[ev.Event]:
    """One note, or all from one source. Notes that a removed passage had verified are unverified again."""
    if not (ids := {id for id, note in lab.notes.items() if which == note.source or which.upper() == id}):
        raise NotFound(f"there is no note or source {which!r}")
    orphans = [id for id, passage in lab.vouched.items() if passage in ids and id not in ids and id in lab.notes]
    undone = [ev.NoteJudged(at=now, note=id, standing=Standing.UNVERIFIED, evidence="") for id in orphans]
    return [*undone, ev.NotesRemoved(at=now, notes=sorted(ids))]


def judge(lab: Lab, state: CampaignState, now: float) -> list[ev.Event]:
    """Test a campaign's notes against its results as they now stand. Results outweigh documents."""
    claims = [(note, note.claim) for id in state.notes if (note := lab.notes.get(id)) and note.claim]
    if not claims:
        return []
    evidence, events = state.arrays(), list[ev.Event]()
    for note, claim in claims:
        finding = compare(state.campaign, evidence, Advice.model_validate({"where": claim.where}).where)
        z, standing = finding.z if claim.better else -finding.z, note.standing
        if abs(z) >= DECISIVE:
            standing = Standing.VERIFIED if z > 0 else Standing.RETIRED
        elif standing is Standing.VERIFIED and z < DECISIVE / 2 and note.id not in lab.vouched:
            standing = Standing.UNVERIFIED
        if standing is not note.standing:
            events.append(ev.NoteJudged(at=now, note=note.id, standing=standing, evidence=finding.evidence))
    return events


def may_retrieve(lab: Lab, id: str) -> bool:
    """What a person gave; and what a model noted, once verified, unless its campaign has since turned the LLM off."""
    if (note := lab.notes.get(id)) is None or note.standing is Standing.GIVEN:
        return note is not None
    return note.standing is Standing.VERIFIED and lab.campaigns[note.source].campaign.llm.strategy != "none"


def retrievable(lab: Lab) -> dict[str, Note]:
    return {id: note for id, note in lab.notes.items() if may_retrieve(lab, id)}
