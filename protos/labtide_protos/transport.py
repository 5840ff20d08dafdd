"""The gRPC settings that both ends must agree on, and how Labtide's errors travel."""

import grpc

from labtide_campaign.errors import InvalidInput, LabtideError, NotFound, Refused, Unavailable

MAX_MESSAGE = 256 * 2**20

_BOTH = [("grpc.max_receive_message_length", MAX_MESSAGE), ("grpc.max_send_message_length", MAX_MESSAGE)]
SERVER_OPTIONS = [*_BOTH, ("grpc.so_reuseport", 0)]  # or a second scheduler would share the port in silence
CHANNEL_OPTIONS = [
    *_BOTH,
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 2000),
]

_CODES: dict[type[LabtideError], grpc.StatusCode] = {
    NotFound: grpc.StatusCode.NOT_FOUND,
    InvalidInput: grpc.StatusCode.INVALID_ARGUMENT,
    Refused: grpc.StatusCode.FAILED_PRECONDITION,
    Unavailable: grpc.StatusCode.UNAVAILABLE,
}
_NO_ANSWER = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.CANCELLED)


def code_of(error: LabtideError) -> grpc.StatusCode:
    return next((code for kind, code in _CODES.items() if isinstance(error, kind)), grpc.StatusCode.INTERNAL)


def error_of(failure: grpc.RpcError, address: str) -> LabtideError:
    code, details = failure.code(), failure.details() or ""
    if code in _NO_ANSWER:
        return Unavailable(f"the scheduler at {address} isn't available: {details}")
    return next((kind for kind, own in _CODES.items() if own is code), LabtideError)(details)
