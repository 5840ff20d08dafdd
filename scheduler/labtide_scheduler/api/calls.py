"""What every gRPC method does around its own work."""

from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

import msgspec
from google.protobuf.message import Message

from labtide_campaign.experiments import State, split_results
from labtide_protos.convert import plain, to_message
from labtide_protos.v1 import common_pb2
from labtide_scheduler.core.events import Outcome

ServiceT = TypeVar("ServiceT")
RequestT = TypeVar("RequestT", bound=Message)
ResponseT = TypeVar("ResponseT", bound=Message)


def answers(
    kind: type[ResponseT],
) -> Callable[
    [Callable[[ServiceT, RequestT], Awaitable[Any]]],
    Callable[[ServiceT, RequestT, Any], Coroutine[Any, Any, ResponseT]],
]:
    """The method returns a struct or a mapping, which becomes a `kind`."""

    def decorate(
        method: Callable[[ServiceT, RequestT], Awaitable[Any]],
    ) -> Callable[[ServiceT, RequestT, Any], Coroutine[Any, Any, ResponseT]]:
        async def handle(service: ServiceT, request: RequestT, _: Any) -> ResponseT:
            return to_message(kind, await method(service, request))

        return handle

    return decorate


def read_outcome(message: common_pb2.Outcome) -> Outcome:
    """The journal's JSON has no NaN or infinity, so such values are kept as notes."""
    fields = plain(message)
    fields["results"], not_finite = split_results(fields["results"])
    fields["parameters"] = {name: _storable(value) for name, value in fields["parameters"].items()}
    fields["notes"] |= not_finite
    if isinstance(fields["state"], int):
        fields |= {"state": State.FAULTED, "detail": f"unknown state {fields['state']}", "retry": False}
    return msgspec.convert(fields, Outcome)


def _storable(value: object) -> object:
    return str(value) if isinstance(value, bool) or str(value) in ("nan", "inf", "-inf") else value
