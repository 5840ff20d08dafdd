"""Which role may make which call. It knows no transport, so that every server holds to the same rules."""

import hashlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from enum import StrEnum

from labtide_campaign.campaign import Campaign
from labtide_campaign.errors import Denied
from labtide_scheduler.core.lab import Lab


class Role(StrEnum):
    VIEWER = "viewer"
    SCIENTIST = "scientist"
    OPERATOR = "operator"
    INSTRUMENT = "instrument"


@dataclass(frozen=True)
class Caller:
    name: str
    role: Role | None
    """None for `LOCAL`."""


LOCAL = Caller("local", None)
"""Whoever can read the lab's home folder. They could rewrite the journal, so they may make any call in the table."""

CALLER: ContextVar[Caller | None] = ContextVar("caller", default=None)
"""Whose call is being served."""


@dataclass(frozen=True)
class Rule:
    anything: tuple[Role, ...] = ()
    their_own: tuple[Role, ...] = ()
    """These may make the call only about their own campaigns, or their own instrument."""


_READ = Rule((Role.VIEWER, Role.SCIENTIST, Role.OPERATOR))
_CONTRIBUTE = Rule((Role.SCIENTIST, Role.OPERATOR))
_CHANGE = Rule((Role.OPERATOR,), their_own=(Role.SCIENTIST,))
_OPERATE = Rule((Role.OPERATOR,))
_ACT = Rule(their_own=(Role.INSTRUMENT,))

RULES = {
    "CampaignService/Status": _READ,
    "CampaignService/ListExperiments": _READ,
    "CampaignService/Describe": _READ,
    "CampaignService/Explain": _READ,
    "CampaignService/Report": _READ,
    "CampaignService/Transcript": _READ,
    "CampaignService/FindKnowledge": _READ,
    "CampaignService/History": _READ,
    "CampaignService/ListFiles": _READ,
    "CampaignService/FetchFile": _READ,
    "AccessService/OpenPage": _READ,
    **{f"GET /{page}": _READ for page in ("", "campaign", "experiment", "export", "report", "file", "metrics")},
    "POST /session": _READ,
    "POST /actions/{name}": _READ,  # each is then held to the rule of the call that it makes
    "CampaignService/Submit": _CONTRIBUTE,  # these two go through `owned`, once the campaign has been read
    "CampaignService/Update": _CONTRIBUTE,
    "CampaignService/AddKnowledge": _CONTRIBUTE,
    "CampaignService/Pause": _CHANGE,
    "CampaignService/Resume": _CHANGE,
    "CampaignService/Cancel": _CHANGE,
    "CampaignService/Advise": _CHANGE,
    "CampaignService/Import": _CHANGE,
    "CampaignService/Correct": _CHANGE,
    "CampaignService/Retract": _CHANGE,
    "CampaignService/Worksheet": _CHANGE,
    "CampaignService/HandIn": _CHANGE,
    "CampaignService/Accept": _CHANGE,
    "CampaignService/Approve": _OPERATE,
    "CampaignService/Reject": _OPERATE,
    "CampaignService/Edit": _OPERATE,
    "CampaignService/Queue": _OPERATE,
    "CampaignService/Retry": _OPERATE,
    "CampaignService/Hold": _OPERATE,
    "CampaignService/Reserve": _OPERATE,
    "CampaignService/Settle": _OPERATE,
    "CampaignService/Release": _OPERATE,
    "CampaignService/RemoveKnowledge": _OPERATE,
    "AccessService/IssueToken": _OPERATE,
    "AccessService/RevokeToken": _OPERATE,
    "AccessService/ListTokens": _OPERATE,
    "InstrumentService/Register": _ACT,
    "InstrumentService/Claim": _ACT,
    "InstrumentService/Start": _ACT,
    "InstrumentService/Heartbeat": _ACT,
    "InstrumentService/Report": _ACT,
    "InstrumentService/Attach": _ACT,
}
"""A call that isn't here is denied to everyone."""


def present_caller() -> Caller:
    caller = CALLER.get()
    assert caller, "only a guarded call or page has a caller"
    return caller


def digest_of(token: str) -> str:
    """A token is 256 random bits, so it needs no salt and no slow hash."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def check_role(caller: Caller, call: str) -> None:
    """All that can be checked before the request has been read."""
    rule = RULES.get(call)
    if rule is None or (caller is not LOCAL and caller.role not in (*rule.anything, *rule.their_own)):
        raise Denied(f"{caller.name} has the role {caller.role or 'of the owner'}, which may not call {call[:100]}")


def check(caller: Caller, call: str, request: object, lab: Lab) -> None:
    """A request says what it is about in its fields: see `_campaigns` and `_instruments`."""
    check_role(caller, call)
    if caller.role not in RULES[call].their_own:
        return
    if caller.role is Role.INSTRUMENT:
        for name in _instruments(request, lab):
            if name != caller.name:
                raise Denied(f"these credentials are for the instrument {caller.name}, not {name[:100]}")
        return
    if not (campaigns := list(_campaigns(request, lab))):
        raise Denied(f"{caller.name} may do that only to a campaign of their own, so it must be named")
    for campaign in campaigns:
        _check_owner(caller, campaign)


def owned(lab: Lab, campaign: Campaign) -> Campaign:
    """A campaign as the present caller may submit or update it. A scientist's is theirs, and an update keeps it so."""
    caller, present = CALLER.get(), lab.campaigns.get(campaign.name)
    owner = present.campaign.owner if present else None
    if caller is not None and caller.role is Role.SCIENTIST:
        owner = caller.name
        if present:
            _check_owner(caller, present.campaign)
        if campaign.owner not in (None, owner):
            raise Denied(f"{campaign.name}: owner: only an operator may name another than {owner}")
    return campaign.changed(owner=owner) if campaign.owner is None and owner is not None else campaign


def _check_owner(caller: Caller, campaign: Campaign) -> None:
    if campaign.owner != caller.name:
        raise Denied(f"{campaign.name} belongs to {campaign.owner or 'the lab'}; {caller.name} may not change it")


def _campaigns(request: object, lab: Lab) -> Iterator[Campaign]:
    if name := getattr(request, "campaign", ""):
        yield lab.campaign(name).campaign
    for id in filter(None, (getattr(request, "experiment", ""), *getattr(request, "ids", ()))):
        yield lab.campaign(lab.experiment(id).campaign).campaign


def _instruments(request: object, lab: Lab) -> Iterator[str]:
    """A connection that the lab doesn't know is refused later, and an unknown run's report is kept."""
    if hasattr(request, "kind"):
        yield getattr(request, "name", "")
    if (connection := getattr(request, "connection", "")) in lab.connections:
        yield lab.connections[connection]
    if (run := getattr(request, "run", "")) in lab.runs:
        yield lab.runs[run].instrument
