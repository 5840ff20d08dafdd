"""Holds every gRPC call to the rules of access, and turns Labtide's errors into status codes."""

from collections.abc import Awaitable, Callable
from typing import Any

import grpc

from labtide_campaign.errors import LabtideError
from labtide_protos.transport import code_of
from labtide_scheduler.access import rules
from labtide_scheduler.access.gate import Gate
from labtide_scheduler.engine import Engine

_OPEN = ("/grpc.health.v1.", "/grpc.reflection.")
"""They tell only that a scheduler is there, and what its published .proto files say."""


class CallGuard(grpc.aio.ServerInterceptor):
    def __init__(self, gate: Gate, engine: Engine) -> None:
        self._gate, self._engine = gate, engine

    async def intercept_service(
        self, continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]], details: grpc.HandlerCallDetails
    ) -> Any:
        if (handler := await continuation(details)) is None or details.method.startswith(_OPEN):
            return handler
        call = details.method.removeprefix("/labtide.v1.")
        try:
            caller = self._gate.admit(str(dict(details.invocation_metadata).get("authorization", "")), call)
        except LabtideError as error:
            return _refusal(error)

        async def checked(request: object, context: Any) -> Any:
            try:
                rules.check(caller, call, request, self._engine.lab)
                rules.CALLER.set(caller)
                return await handler.unary_unary(request, context)
            except LabtideError as error:
                await context.abort(code_of(error), str(error)[:2000])

        return handler._replace(unary_unary=checked)


def _refusal(error: LabtideError) -> Any:
    """As a stream's handler, it answers without reading the request, however large that is."""

    async def refuse(_: object, context: Any) -> None:
        await context.abort(code_of(error), str(error))

    return grpc.stream_unary_rpc_method_handler(refuse)
