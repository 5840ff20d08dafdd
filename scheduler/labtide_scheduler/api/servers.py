"""Starts the servers, on loopback."""

from contextlib import AsyncExitStack

import grpc
from aiohttp import web
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from labtide_campaign.errors import Refused
from labtide_protos.transport import SERVER_OPTIONS
from labtide_protos.v1 import campaign_pb2_grpc, instrument_pb2_grpc
from labtide_scheduler.api.campaigns import CampaignService
from labtide_scheduler.api.instruments import InstrumentService
from labtide_scheduler.scheduler import Scheduler

LOOPBACK = "127.0.0.1"
_SERVICES = ("labtide.v1.CampaignService", "labtide.v1.InstrumentService")


async def start_grpc(scheduler: Scheduler, port: int, exits: AsyncExitStack) -> str:
    server, checks = grpc.aio.server(options=SERVER_OPTIONS), health.aio.HealthServicer()
    campaign_pb2_grpc.add_CampaignServiceServicer_to_server(CampaignService(scheduler), server)
    instrument_pb2_grpc.add_InstrumentServiceServicer_to_server(InstrumentService(scheduler), server)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    reflection.enable_server_reflection([*_SERVICES, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    for service in _SERVICES:
        await checks.set(service, health_pb2.HealthCheckResponse.SERVING)
    try:
        port = server.add_insecure_port(f"{LOOPBACK}:{port}")
    except RuntimeError:
        raise Refused(f"port {port} is in use; choose another with --port") from None
    await server.start()
    exits.push_async_callback(server.stop, 0.2)
    return f"{LOOPBACK}:{port}"


async def start_http(scheduler: Scheduler, port: int, exits: AsyncExitStack) -> str:
    async def metrics(_: web.Request) -> web.Response:
        scheduler.refresh_metrics()
        return web.Response(
            body=generate_latest(scheduler.metrics.registry), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
        )

    application = web.Application()
    application.router.add_get("/metrics", metrics)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.2)
    await runner.setup()
    exits.push_async_callback(runner.cleanup)
    try:
        await web.TCPSite(runner, LOOPBACK, port).start()
    except OSError:
        raise Refused(f"port {port} is in use; choose another with --http-port") from None
    return f"http://{LOOPBACK}:{runner.addresses[0][1]}/metrics"
