"""A scheduler's Ray and its workers. They outlast a change of leader, and a private Ray that dies is replaced."""

import contextlib
import gc
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from labtide_campaign.home import Home
from labtide_scheduler.host import Host
from labtide_scheduler.ray_session import RaySession, ray_session
from labtide_scheduler.workers import Workers
from labtide_workers.advice.queries import Endpoint

log = logging.getLogger("labtide")


@dataclass
class Crew:
    """For the main thread alone."""

    home: Home
    ray_address: str | None
    endpoint: Endpoint | None
    device: str
    planners: int | None
    say: Callable[[str], None]
    _interrupted: bool = False
    _session: RaySession | None = None
    _workers: Workers | None = None
    _ray: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    _work: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)

    def interrupt(self, *_: object) -> None:
        """A signal handler. Python drops an exception inside a fork's hooks, so it is raised again later."""
        self._interrupted = True
        raise KeyboardInterrupt

    def warm_up(self) -> None:
        """For a standby. On a cluster it takes no workers yet, since the leader's may need all the GPUs."""
        self._join() if self.ray_address else self._hire()
        if self._interrupted:
            raise KeyboardInterrupt

    @contextlib.contextmanager
    def working_for(self, host: Host) -> Iterator[None]:
        self._host = host
        with self._work:
            self._begin()
            gc.freeze()  # or every full collection would walk the lab's history, and all of Ray's modules
            gc.set_threshold(2000, 2, 500)  # every collection halts dispatch, so they are short, and the full ones rare
            try:
                yield
            finally:
                gc.unfreeze()

    def wait(self, seconds: float) -> None:
        """Like `Host.wait`."""
        if self._interrupted:
            raise KeyboardInterrupt
        self._host.wait(seconds)
        if self._session and self._session.lost:
            log.error("Ray has died, and is being started again")
            self._work.close()
            self.close()
            self._begin()

    def close(self) -> None:
        self._session = self._workers = None
        self._ray.close()

    def _begin(self) -> None:
        self._work.enter_context(self._host.running(self._host.scheduler.work_with(self._hire())))

    def _join(self) -> None:
        if self._session and self._session.lost:
            self.close()
        if self._session is None:
            self._session = session = self._ray.enter_context(ray_session(self.home, self.ray_address))
            token = f" (token in {session.token_file})" if session.token_file else ""
            self.say(f"Ray dashboard: {session.dashboard}{token}")

    def _hire(self) -> Workers:
        self._join()
        if self._workers is None:
            from labtide_scheduler.ray_workers import RayWorkers  # only now, once Ray's environment is set

            self._workers = workers = RayWorkers(self.endpoint, self.device, self.planners)
            self.say("Planners:      " + ", ".join(f"planner-{n} on {on}" for n, on in enumerate(workers.devices)))
            self.say("")
        return self._workers
