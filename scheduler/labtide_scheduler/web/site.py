"""The HTTP application: its routes, and the guard that holds each to the rules of access."""

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from labtide_campaign import errors
from labtide_protos.transport import MAX_REQUEST
from labtide_scheduler.access import rules
from labtide_scheduler.access.gate import Gate
from labtide_scheduler.pages.layout import compile_templates, policy, render
from labtide_scheduler.scheduler import Scheduler
from labtide_scheduler.survey import paced
from labtide_scheduler.web.actions import Actions
from labtide_scheduler.web.answers import html
from labtide_scheduler.web.calls import Calls
from labtide_scheduler.web.downloads import Downloads
from labtide_scheduler.web.views import Views

_STATUS = {
    errors.NotFound: 404,
    errors.InvalidInput: 400,
    errors.Refused: 409,
    errors.Denied: 403,
    errors.Throttled: 429,
    errors.Unavailable: 503,
}
_HEADERS = {
    "Content-Security-Policy": policy(live=True),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def application(scheduler: Scheduler, gate: Gate) -> web.Application:
    """A request proves who sends it by its Authorization header alone, which another site can't make a browser send.

    Without one, every path gives the sign-in page, whose script asks for the same path again with its key.
    """
    compile_templates()
    calls = Calls(scheduler)
    views, downloads = Views(scheduler), Downloads(scheduler, calls)

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        resource = request.match_info.route.resource
        page = f"{request.method} {resource.canonical if resource else request.path}"
        try:
            rules.CALLER.set(gate.admit(request.headers.get("Authorization", ""), page))
            answer = await handler(request)
        except errors.Unidentified:
            (answer := html(render("sign_in"), 401)).headers["WWW-Authenticate"] = "Bearer"
        except errors.LabtideError as error:
            status = next((status for kind, status in _STATUS.items() if isinstance(error, kind)), 500)
            answer = web.Response(text=str(error), status=status)
        answer.headers.update(_HEADERS)
        return answer

    async def metrics(_: web.Request) -> web.Response:
        pieces = scheduler.metrics.exposition(await scheduler.surveyor.look(), not scheduler.engine.failure)
        body = b"".join([piece async for piece in paced(pieces)])
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def session(_: web.Request) -> web.Response:
        return web.Response(text=gate.page_key(rules.present_caller()))

    site = web.Application(middlewares=[guard], client_max_size=MAX_REQUEST)
    site.on_cleanup.append(views.close)
    for path, handler in {
        "/": views.lab,
        "/campaign": views.campaign,
        "/experiment": views.experiment,
        "/export": downloads.export,
        "/report": downloads.report,
        "/file": downloads.file,
        "/metrics": metrics,
    }.items():
        site.router.add_get(path, handler, allow_head=False)
    site.router.add_post("/session", session)
    site.router.add_post("/actions/{name}", Actions(scheduler, calls).handle)
    return site
