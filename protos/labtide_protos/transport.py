"""The gRPC settings that both ends must agree on, and how Labtide's errors travel."""

import grpc

from labtide_campaign.errors import Denied, InvalidInput, LabtideError, NotFound, Refused, Unavailable, Unidentified

MAX_REQUEST = 64 * 2**20
MAX_ANSWER = 2**30
SERVER_NAME = "labtide"
"""The name in every lab's certificate. A caller trusts one certificate alone, at whatever address it finds it."""

SERVER_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_REQUEST),
    ("grpc.so_reuseport", 0),  # or a second scheduler would share the port in silence
    ("grpc.http2.min_ping_interval_without_data_ms", 1000),
    ("grpc.http2.max_ping_strikes", 0),
]
CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_ANSWER),
    ("grpc.max_send_message_length", MAX_REQUEST),
    ("grpc.default_authority", SERVER_NAME),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # A frozen scheduler, or a cut cable, closes no connection. These find it out within seconds.
    ("grpc.min_reconnect_backoff_ms", 3000),  # despite its name, the time that a handshake may take
    ("grpc.keepalive_time_ms", 3000),
    ("grpc.keepalive_timeout_ms", 5000),
    ("grpc.http2.ping_timeout_ms", 5000),
    ("grpc.http2.max_pings_without_data", 0),
]

_CODES: dict[type[LabtideError], grpc.StatusCode] = {
    NotFound: grpc.StatusCode.NOT_FOUND,
    InvalidInput: grpc.StatusCode.INVALID_ARGUMENT,
    Refused: grpc.StatusCode.FAILED_PRECONDITION,
    Unidentified: grpc.StatusCode.UNAUTHENTICATED,
    Denied: grpc.StatusCode.PERMISSION_DENIED,
    Unavailable: grpc.StatusCode.UNAVAILABLE,
}
_NO_ANSWER = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.CANCELLED)


def code_of(error: LabtideError) -> grpc.StatusCode:
    return next((code for kind, code in _CODES.items() if isinstance(error, kind)), grpc.StatusCode.INTERNAL)


def error_of(failure: grpc.RpcError, address: str) -> LabtideError:
    code, details = failure.code(), failure.details() or ""
    if code in _NO_ANSWER:
        if "CERTIFICATE_VERIFY_FAILED" in details:
            details = "what answers there doesn't have this lab's certificate"
        return Unavailable(f"the scheduler at {address} isn't available: {details}")
    if code is grpc.StatusCode.RESOURCE_EXHAUSTED:
        return InvalidInput(f"a request may be at most {MAX_REQUEST // 2**20} MiB: {details}")
    return next((kind for kind, own in _CODES.items() if own is code), LabtideError)(details)
