"""The gRPC service that issues and revokes tokens."""

from collections.abc import Callable
from typing import Any

from labtide_campaign.errors import InvalidInput, NotFound, Refused, suggest
from labtide_protos.v1 import access_pb2 as pb
from labtide_protos.v1.access_pb2_grpc import AccessServiceServicer
from labtide_scheduler.access.keys import new_token
from labtide_scheduler.access.rules import LOCAL, Caller, Role, digest_of, present_caller
from labtide_scheduler.api.calls import answers
from labtide_scheduler.core import events as ev
from labtide_scheduler.engine import Engine


class AccessService(AccessServiceServicer):
    def __init__(self, engine: Engine, certificate: bytes, page_for: Callable[[Caller], str]) -> None:
        self._engine, self._certificate, self._page_for = engine, certificate.decode(), page_for

    @answers(pb.PageKey)
    async def OpenPage(self, request: pb.OpenPageRequest) -> Any:
        return {"url": self._page_for(present_caller())}

    @answers(pb.IssuedToken)
    async def IssueToken(self, request: pb.Holder) -> Any:
        name, role, token = request.name, request.role, new_token()
        if role not in list(Role):
            raise InvalidInput(f"there is no role {role[:100]!r}; {suggest(role, Role)}")
        if not 0 < len(name) <= 100 or name != name.strip() or not name.isprintable() or name == LOCAL.name:
            raise InvalidInput(
                f"a name has 1 to 100 printable characters, no space at its ends, and isn't {LOCAL.name}"
            )
        if name in self._holders():
            raise Refused(f"{name} has a token; end that one first, with `labtide revoke`")
        await self._engine.execute(
            lambda _, now: [ev.TokenIssued(at=now, name=name, role=role, digest=digest_of(token))]
        )
        return {"token": token, "certificate": self._certificate}

    @answers(pb.HolderList)
    async def RevokeToken(self, request: pb.Holder) -> Any:
        if request.name not in (holders := self._holders()):
            raise NotFound(f"{request.name[:100]!r} has no token; {suggest(request.name, holders)}")
        await self._engine.execute(lambda _, now: [ev.TokenRevoked(at=now, name=request.name)])
        return {"holders": [holders[request.name]]}

    @answers(pb.HolderList)
    async def ListTokens(self, request: pb.ListTokensRequest) -> Any:
        holders = self._holders()
        await self._engine.committed()
        return {"holders": holders.values()}

    def _holders(self) -> dict[str, dict[str, object]]:
        return {
            token.name: {"name": token.name, "role": token.role, "issued_at": token.at, "issued_by": token.by}
            for token in self._engine.lab.tokens.values()
        }
