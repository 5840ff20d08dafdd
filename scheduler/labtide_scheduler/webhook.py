"""Tells one webhook of whatever needs a person, and of each finished campaign.

What it has taken is journalled, so a restart repeats nothing and a webhook that was away misses nothing.
"""

import asyncio
import html
import logging
import time
from typing import Any

from labtide_campaign.errors import Unavailable
from labtide_campaign.text import printable
from labtide_campaign.views import Status
from labtide_scheduler.core import events as ev
from labtide_scheduler.scheduler import Scheduler

log = logging.getLogger("labtide")

EVERY = 5.0
"""Seconds between looks. A need is announced once two in a row have seen it, so that a blip stays quiet."""
_NEWS = 7 * 86_400
"""Seconds for which a finished campaign is news, so that a new webhook doesn't get the lab's whole past."""
_MOST_LINES = 20


class Webhook:
    def __init__(self, scheduler: Scheduler, url: str) -> None:
        self._scheduler, self._url = scheduler, url
        self._seen: set[str] = set()
        self._turn, self._told_of_failure = asyncio.Lock(), False

    async def run(self) -> None:
        pause = EVERY
        while True:
            await asyncio.sleep(pause)
            pause = EVERY if await self.announce() else min(2 * pause, 60 * EVERY)

    async def announce(self, *, last: bool = False) -> bool:
        """Returns whether all that is due has been delivered. The `last` one doesn't wait to see a need twice."""
        async with self._turn:
            try:
                delivered = await self._announce(last)
            except Unavailable as error:
                text = f"Nothing is acknowledged or dispatched: {error}"
                self._told_of_failure = self._told_of_failure or await self._post([_matter("journal", text)])
                return self._told_of_failure
            self._told_of_failure = False
            return delivered

    async def _announce(self, last: bool) -> bool:
        engine, matters = self._scheduler.engine, await self._matters()
        await engine.committed()
        told, seen, self._seen = engine.lab.announced, self._seen, set(matters)
        new = [key for key in matters if key not in told and (last or key in seen)]
        if new and not await self._post([matters[key] for key in new]):
            return False
        over = sorted(told - matters.keys()) if self._scheduler.dispatcher.settled else []  # or none is silent yet
        if new or over:
            await engine.execute(lambda _, now: [ev.Announced(at=now, new=new, over=over)])
        return True

    async def _matters(self) -> dict[str, dict[str, Any]]:
        self._scheduler.surveyor.forget()  # or two looks in a row might be one shared survey
        survey = await self._scheduler.surveyor.look()
        matters = {n.key: _matter(n.kind, n.text, n.campaign, n.instrument, n.experiment) for n in survey.needs}
        for state in survey.waits:
            if state.status is Status.FINISHED and time.time() - state.status_at < _NEWS:
                text = f"{state.name} has finished: {state.reason}"
                matters[f"finished {state.name} {state.status_at}"] = _matter("finished", text, state.name)
        return matters

    async def _post(self, matters: list[dict[str, Any]]) -> bool:
        import aiohttp

        lines = [_for_chat(matter["text"]) for matter in matters[:_MOST_LINES]]
        lines += [f"… and {len(matters) - _MOST_LINES} more"] * (len(matters) > _MOST_LINES)
        body = {"text": "\n".join(lines), "events": matters}
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(10), trust_env=True) as session,
                session.post(self._url, json=body, allow_redirects=False) as answer,
            ):
                failure = "" if 200 <= answer.status < 300 else f"it answered {answer.status}"
        except Exception as error:  # no fault of the webhook's may stop the lab
            failure = type(error).__name__  # its message may hold the URL, which is a secret
        if failure:
            log.warning("the webhook didn't take a message, which will be sent again: %s", failure)
            self._scheduler.metrics.webhook_failures.inc()
        return not failure


def _matter(kind: str, text: str, campaign: str = "", instrument: str = "", experiment: str = "") -> dict[str, Any]:
    return {"kind": kind, "text": text, "campaign": campaign, "instrument": instrument, "experiment": experiment}


def _for_chat(text: str) -> str:
    """A name or an instrument's message can't become a link, or call a whole channel."""
    return html.escape(printable(text, 300), quote=False).replace("@", "@\u200b").replace("](", "]\u200b(")
