"""At most one task for each campaign."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any

log = logging.getLogger("labtide")


class Tasks(dict[str, asyncio.Task[None]]):
    def start(self, campaign: str, work: Coroutine[Any, Any, None]) -> None:
        """`work` may remove itself early, to allow the next. If it fails, the campaign just goes on without it."""

        def ended(task: asyncio.Task[None]) -> None:
            if self.get(campaign) is task:
                del self[campaign]
            if not task.cancelled() and task.exception():
                log.error("%s: work with the LLM failed", campaign, exc_info=task.exception())

        self[campaign] = asyncio.create_task(work)
        self[campaign].add_done_callback(ended)

    async def close(self) -> None:
        for task in self.values():
            task.cancel()
        await asyncio.gather(*self.values(), return_exceptions=True)
