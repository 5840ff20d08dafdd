"""A client's line to whichever of a lab's schedulers is in charge."""

import time
from collections.abc import Callable
from typing import Any

import grpc
from google.protobuf.message import Message

from labtide_protos.route import Credentials, Route
from labtide_protos.transport import CHANNEL_OPTIONS, error_of

_TAKEOVER = 20.0
"""Seconds for which to look for the one in charge, among several."""


class Line:
    """A request is sent once, because not all of them are safe to repeat."""

    def __init__(self, route: Route, timeout: float = 120) -> None:
        self.route, self._timeout = route, timeout
        self._channels: dict[tuple[str, str], grpc.Channel] = {}
        self._last = ""

    @property
    def address(self) -> str:
        return self._in_charge(self.route.find())

    def call(self, stub: Callable[[grpc.Channel], object], method: str, request: Message) -> Any:
        address = self._in_charge(found := self.route.find())
        send = getattr(stub(self._channel(address, found)), method)
        try:
            return send(request, timeout=self._timeout, metadata=found.metadata)
        except grpc.RpcError as failure:
            raise error_of(failure, address) from None

    def close(self) -> None:
        while self._channels:
            self._channels.popitem()[1].close()

    def _in_charge(self, found: Credentials) -> str:
        """A scheduler listens only while it is in charge."""
        deadline = time.monotonic() + min(_TAKEOVER, self._timeout)
        while len(found.addresses) > 1:
            for address in sorted(found.addresses, key=lambda address: address != self._last):
                check: Any = self._channel(address, found).unary_unary("/grpc.health.v1.Health/Check")
                try:
                    check(b"", timeout=3)
                except grpc.RpcError as failure:
                    if time.monotonic() > deadline:
                        raise error_of(failure, " or ".join(found.addresses)) from None
                else:
                    self._last = address
                    return address
            time.sleep(0.2)
        return found.addresses[0]

    def _channel(self, address: str, found: Credentials) -> grpc.Channel:
        if (key := (address, found.certificate)) not in self._channels:
            self._channels[key] = grpc.secure_channel(address, found.for_channel(), CHANNEL_OPTIONS)
        return self._channels[key]
