"""Starts the servers."""

import ipaddress
import ssl
from contextlib import AsyncExitStack

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from labtide_campaign.errors import Refused
from labtide_protos.transport import SERVER_OPTIONS
from labtide_protos.v1 import access_pb2_grpc, campaign_pb2_grpc, instrument_pb2_grpc
from labtide_scheduler.access.gate import Gate
from labtide_scheduler.access.keys import Keys
from labtide_scheduler.access.rules import Caller
from labtide_scheduler.api.campaigns import CampaignService
from labtide_scheduler.api.guard import CallGuard
from labtide_scheduler.api.instruments import InstrumentService
from labtide_scheduler.api.tokens import AccessService
from labtide_scheduler.scheduler import Scheduler

SERVICES = ("labtide.v1.AccessService", "labtide.v1.CampaignService", "labtide.v1.InstrumentService")


class Servers(AsyncExitStack):
    """Each start returns where a program on this computer reaches that server."""

    def __init__(self, scheduler: Scheduler, keys: Keys, listen: str) -> None:
        super().__init__()
        self._scheduler, self._keys, self._listen = scheduler, keys, ipaddress.ip_address(listen)
        self._gate = Gate(scheduler.engine, keys.token, not self._listen.is_loopback)
        self._page = ""

    async def start_grpc(self, port: int) -> str:
        """With TLS on loopback too, or another user could take the port of a stopped scheduler and hand out work."""
        scheduler, keys, checks = self._scheduler, self._keys, health.aio.HealthServicer()
        server = grpc.aio.server(options=SERVER_OPTIONS, interceptors=[CallGuard(self._gate, scheduler.engine)])
        access = AccessService(scheduler.engine, keys.certificate, self.page_for)
        access_pb2_grpc.add_AccessServiceServicer_to_server(access, server)
        campaign_pb2_grpc.add_CampaignServiceServicer_to_server(CampaignService(scheduler), server)
        instrument_pb2_grpc.add_InstrumentServiceServicer_to_server(InstrumentService(scheduler), server)
        health_pb2_grpc.add_HealthServicer_to_server(checks, server)
        reflection.enable_server_reflection([*SERVICES, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
        for service in SERVICES:
            await checks.set(service, health_pb2.HealthCheckResponse.SERVING)
        try:
            credentials = grpc.ssl_server_credentials([(keys.key, keys.certificate)])
            port = server.add_secure_port(_address(self._listen, port), credentials)
        except RuntimeError:
            raise self._taken(port, "--port") from None
        await server.start()
        self.push_async_callback(server.stop, 0.2)
        return self._local_address(port)

    async def start_http(self, port: int) -> str:
        from aiohttp import web  # a journal that is opened for one command serves no page

        from labtide_scheduler.web.site import application

        runner = web.AppRunner(application(self._scheduler, self._gate), access_log=None, shutdown_timeout=0.2)
        await runner.setup()
        self.push_async_callback(runner.cleanup)
        tls = None
        if not self._listen.is_loopback:
            tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            tls.load_cert_chain(self._scheduler.home.certificate_file, self._scheduler.home.key_file)
        try:
            await web.TCPSite(runner, str(self._listen), port, ssl_context=tls).start()
        except OSError:
            raise self._taken(port, "--http-port") from None
        self._page = f"{'https' if tls else 'http'}://{self._local_address(runner.addresses[0][1])}/"
        return self._page

    def page_for(self, caller: Caller) -> str:
        """A browser doesn't send what follows the #, so the key reaches no log."""
        return f"{self._page}#key={self._gate.page_key(caller)}"

    def _local_address(self, port: int) -> str:
        loopback = ipaddress.ip_address("127.0.0.1" if self._listen.version == 4 else "::1")
        return _address(loopback if self._listen.is_unspecified else self._listen, port)

    def _taken(self, port: int, option: str) -> Refused:
        elsewhere = "" if self._listen.is_loopback else f", or {self._listen} isn't this computer's address"
        return Refused(f"port {port} is in use{elsewhere}; choose another with {option}")


def _address(host: ipaddress.IPv4Address | ipaddress.IPv6Address, port: int) -> str:
    return f"{host}:{port}" if host.version == 4 else f"[{host}]:{port}"
