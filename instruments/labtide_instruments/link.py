"""The controller's line to the scheduler. A call waits for a scheduler that is away."""

import asyncio
import logging
from typing import Any

import grpc
from google.protobuf.message import Message

from labtide_campaign.errors import Unavailable
from labtide_protos.route import Credentials, Route
from labtide_protos.transport import CHANNEL_OPTIONS, error_of
from labtide_protos.v1.instrument_pb2_grpc import InstrumentServiceStub

log = logging.getLogger("labtide.instrument")


class Link:
    def __init__(self, route: Route) -> None:
        self._route = route
        self._found: Credentials | None = None
        self._lines: dict[str, tuple[grpc.aio.Channel, InstrumentServiceStub]] = {}
        self._last = ""
        """The address that answered last."""
        self._away = False

    async def call(self, method: str, request: Message, seconds: float = 15) -> Any:
        """Resends until there is an answer. Every call of the protocol is safe to resend."""
        delay = 0.05
        while True:
            try:
                response = await self._try_each(method, request, seconds)
            except Unavailable as error:
                if not self._away:
                    log.info("waiting for the scheduler %s (%s)", self._route, error)
                self._away = True
                await asyncio.sleep(delay := min(2 * delay, 1))
            else:
                if self._away:
                    log.info("reached the scheduler at %s", self._last)
                self._away = False
                return response

    async def close(self) -> None:
        for channel, _ in self._lines.values():
            await channel.close()

    async def _try_each(self, method: str, request: Message, seconds: float) -> Any:
        if self._found is None or self._away:
            self._connect(self._route.find())
        assert self._found
        lines, metadata = self._lines, self._found.metadata
        for address in sorted(lines, key=lambda address: address != self._last):
            try:
                response = await getattr(lines[address][1], method)(request, timeout=seconds, metadata=metadata)
            except grpc.RpcError as failure:
                if not isinstance(error := error_of(failure, address), Unavailable):
                    break
            else:
                self._last = address
                return response
        raise error

    def _connect(self, found: Credentials) -> None:
        if found != self._found:
            # Old channels are left to the collector: closing one would cancel other tasks' calls, not fail them.
            self._found, self._lines = found, {}
            for address in found.addresses:
                channel = grpc.aio.secure_channel(address, found.for_channel(), CHANNEL_OPTIONS)
                self._lines[address] = channel, InstrumentServiceStub(channel)
