"""Starts a private Ray on loopback, or joins a cluster. Import this before anything imports Ray."""

import contextlib
import logging
import os
import secrets
import shutil
import signal
import site
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partialmethod
from pathlib import Path
from typing import Any

import psutil

from labtide_campaign.errors import Unavailable
from labtide_campaign.home import Home

PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this is what keeps Ray's ports on loopback
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_worker_niceness": "0",  # by default, any busy program on the machine would starve the planner
}


@dataclass(frozen=True)
class RaySession:
    dashboard: str
    token_file: Path | None
    """What the dashboard asks for, if Ray was started here."""
    vital: Sequence[psutil.Process]
    """If Ray was started here, the processes that it can't do without."""

    @property
    def lost(self) -> bool:
        try:
            return any(process.status() == psutil.STATUS_ZOMBIE for process in self.vital)
        except psutil.NoSuchProcess:
            return True


@contextlib.contextmanager
def ray_session(home: Home, address: str | None = None) -> Iterator[RaySession]:
    """Call it on the main thread. Every process that it starts has ended when it returns."""
    token_file, at_start, options = None, {}, dict[str, Any]()
    os.environ.update(RAY_ENABLE_UV_RUN_RUNTIME_ENV="0", RAY_ENABLE_AUTO_CONNECT="0")
    if address is None:
        folder = home.folder("ray")
        if not (token_file := folder / "token").exists():
            token_file.touch(0o600)
            token_file.write_text(secrets.token_hex(32))
        os.environ.pop("RAY_AUTH_TOKEN", None)
        os.environ.update(PRIVATE, RAY_AUTH_TOKEN_PATH=str(token_file))
        # Even with usage statistics off, the dashboard calls the cloud providers' metadata addresses unless it finds
        # this file in the user's home. So Ray's processes get a home of their own, and keep the user's packages.
        (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
        at_start = {"HOME": str(folder), "USERPROFILE": str(folder), "PYTHONUSERBASE": site.getuserbase()}
        options = {"include_dashboard": True, "dashboard_host": "127.0.0.1", "object_store_memory": 2**29}
        # Ray opens the folder of its logs and sockets to all, so that goes inside a private one, with a short path.
        parent = os.environ.get("RAY_TMPDIR", "/tmp" if os.name == "posix" else None)
        scratch = tempfile.mkdtemp(prefix="labtide-", dir=parent)
        options["_temp_dir"] = str(Path(scratch, "ray"))

    import ray

    others = set(psutil.Process().children(recursive=True))
    on_termination = signal.getsignal(signal.SIGTERM)
    try:
        try:
            with _environment(at_start), _any_port_for_the_agent():
                context = ray.init(address or "local", logging_level=logging.ERROR, log_to_driver=False, **options)
        except Exception as error:
            raise Unavailable(f"Ray couldn't be {'reached' if address else 'started'}: {error}") from error
        signal.signal(signal.SIGTERM, on_termination)  # Ray replaces it
        vital = [p for p in psutil.Process().children() if p not in others and p.name() in ("raylet", "gcs_server")]
        yield RaySession(f"http://{context.dashboard_url}", token_file, vital)
    finally:
        on_interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
        ours = list(set(psutil.Process().children(recursive=True)) - others)
        ray.shutdown()
        for process in ours:  # an interrupted start, and the dashboard's helpers, can outlive the shutdown
            with contextlib.suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(ours, timeout=1)
        if address is None:
            shutil.rmtree(scratch, ignore_errors=True)
        signal.signal(signal.SIGINT, on_interrupt)


@contextlib.contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(before)


@contextlib.contextmanager
def _any_port_for_the_agent() -> Iterator[None]:
    """`ray.init` gives its agent a fixed port. Beside another Ray, the dashboard would then show no worker's log."""
    from ray._private.parameter import RayParams

    kind: Any = RayParams
    usual, kind.__init__ = kind.__init__, partialmethod(kind.__init__, dashboard_agent_listen_port=0)
    try:
        yield
    finally:
        kind.__init__ = usual
