"""Tells who a caller is from their token, and holds each to a rate."""

import hmac
import secrets
import time

from labtide_campaign.errors import Throttled, Unidentified
from labtide_scheduler.access.rules import LOCAL, Caller, Role, check_role, digest_of
from labtide_scheduler.engine import Engine

RATE = 200
"""Calls a second for each name, over time."""
BURST = 2000


class Gate:
    """A browser keeps a *page key* in place of a token. It opens the web page alone, and ends with its token.

    Over plain HTTP, another user of the computer could take the port of a stopped scheduler and read the key from the
    browser. So unless the page has TLS, keys also end with this process.
    """

    def __init__(self, engine: Engine, local_token: str, page_has_tls: bool) -> None:
        self._engine, self._local = engine, digest_of(local_token)
        self._secret = local_token.encode() if page_has_tls else secrets.token_bytes(32)
        self._paid_until: dict[str, float] = {}

    def admit(self, authorization: str, call: str) -> Caller:
        """`authorization` is the header's value."""
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise Unidentified("this call needs a token, sent as `authorization: Bearer TOKEN`")
        digest, claimed = digest_of(token := token.strip()), token.partition(".")[0]
        if call.startswith(("GET /", "POST /")) and hmac.compare_digest(digest, digest_of(self._key(claimed))):
            digest = claimed
        if digest == self._local:
            caller = LOCAL
        elif issued := self._engine.lab.tokens.get(digest):
            self._charge(caller := Caller(issued.name, Role(issued.role)))
        else:
            raise Unidentified("this lab doesn't know that token, or has revoked it")
        check_role(caller, call)
        return caller

    def page_key(self, caller: Caller) -> str:
        digests = {token.name: digest for digest, token in self._engine.lab.tokens.items()}
        return self._key(self._local if caller is LOCAL else digests.get(caller.name, ""))

    def _key(self, digest: str) -> str:
        return f"{digest[:64]}.{hmac.digest(self._secret, digest.encode(errors='replace'), 'sha256').hex()[:32]}"

    def _charge(self, caller: Caller) -> None:
        """A leaky bucket."""
        now = time.monotonic()
        until = max(self._paid_until.get(caller.name, now), now) + 1 / RATE
        if until - now > BURST / RATE:
            raise Throttled(f"{caller.name} has passed the limit of {RATE} calls a second; try again shortly")
        self._paid_until[caller.name] = until
