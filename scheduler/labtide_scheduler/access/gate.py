"""Tells who a caller is from their token, and holds each to a rate."""

import time

from labtide_campaign.errors import Unavailable, Unidentified
from labtide_scheduler.access.rules import LOCAL, Caller, Role, check_role, digest_of
from labtide_scheduler.engine import Engine

RATE = 200
"""Calls a second for each name, over time."""
BURST = 2000


class Gate:
    def __init__(self, engine: Engine, local_token: str) -> None:
        self._engine, self._local = engine, digest_of(local_token)
        self._paid_until: dict[str, float] = {}

    def admit(self, authorization: str, call: str) -> Caller:
        """`authorization` is the header's value."""
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise Unidentified("this call needs a token, sent as `authorization: Bearer TOKEN`")
        if (digest := digest_of(token.strip())) == self._local:
            caller = LOCAL
        elif issued := self._engine.lab.tokens.get(digest):
            self._charge(caller := Caller(issued.name, Role(issued.role)))
        else:
            raise Unidentified("this lab doesn't know that token, or has revoked it")
        check_role(caller, call)
        return caller

    def _charge(self, caller: Caller) -> None:
        """A leaky bucket."""
        now = time.monotonic()
        until = max(self._paid_until.get(caller.name, now), now) + 1 / RATE
        if until - now > BURST / RATE:
            raise Unavailable(f"{caller.name} has passed the limit of {RATE} calls a second; try again shortly")
        self._paid_until[caller.name] = until
