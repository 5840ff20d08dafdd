"""The controller's line to the scheduler. A call waits for a scheduler that is away."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

import grpc
from google.protobuf.message import Message

from labtide_campaign.errors import Unavailable
from labtide_protos.transport import CHANNEL_OPTIONS, error_of
from labtide_protos.v1.instrument_pb2_grpc import InstrumentServiceStub

log = logging.getLogger("labtide.instrument")


class Link:
    def __init__(self, find_address: Callable[[], str | None], whose: str) -> None:
        self._find_address, self._whose = find_address, whose
        self._address: str | None = None
        self._channel: grpc.aio.Channel | None = None
        self._stub: Any = None
        self._away = False

    async def call(self, method: str, request: Message, seconds: float = 15) -> Any:
        """Resends until there is an answer. Every call of the protocol is safe to resend."""
        delay = 0.05
        while True:
            if self._address is not None:
                try:
                    response = await getattr(self._stub, method)(request, timeout=seconds)
                except grpc.RpcError as failure:
                    if not isinstance(error := error_of(failure, self._address), Unavailable):
                        raise error from None
                else:
                    if self._away:
                        log.info("reached the scheduler at %s", self._address)
                    self._away = False
                    return response
            if (address := self._find_address()) not in (None, self._address):
                self._connect(str(address))
                continue
            if not self._away:
                log.info("waiting for the scheduler %s", self._whose)
            self._away = True
            await asyncio.sleep(delay := min(2 * delay, 1))

    def _connect(self, address: str) -> None:
        # The old channel is left to the collector: closing it would cancel the calls of other tasks, not fail them.
        self._address, self._channel = address, grpc.aio.insecure_channel(address, CHANNEL_OPTIONS)
        self._stub = InstrumentServiceStub(self._channel)

    async def close(self) -> None:
        if self._channel is not None:
            await self._channel.close()
