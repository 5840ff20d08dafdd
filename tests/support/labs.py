import asyncio
import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.parse
import urllib.request
from pathlib import Path

import grpc
import msgspec
import psutil
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from labtide import Client
from labtide.cli import main
from labtide_campaign.home import Home
from labtide_instruments import Agent
from labtide_instruments.simulators import Simulator
from labtide_protos.transport import CHANNEL_OPTIONS
from labtide_protos.v1.instrument_pb2_grpc import InstrumentServiceStub
from labtide_scheduler.host import Host, Settings
from labtide_workers.advice.chat import Chat
from labtide_workers.planning.insight import explain
from labtide_workers.planning.planner import plan
from tests.support.campaigns import bowl

BIN = Path(sys.executable).parent
EXAMPLES = Path(__file__).parents[2] / "examples"
_PORTS = iter(range(20_000 + 500 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")), 32_768))


def free_port():
    """From below the range that the system gives out, or Ray could take it before its owner listens."""
    for port in _PORTS:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError("no port is free")


def until(condition, seconds=30, every=0.02):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it didn't happen in time"
        time.sleep(every)
    return found


def alive(processes):
    return [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


def labtide(*arguments, code=0):
    """A command, in this process."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def fetch(url, token=None, context=None, form=None):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context))
    data = None if form is None else urllib.parse.urlencode(form).encode()
    return opener.open(urllib.request.Request(url, data, {"Authorization": f"Bearer {token}"} if token else {}))


def scrape(url, home=None):
    with fetch(url, Home.at(home).token_file.read_text()) as response:
        families = text_string_to_metric_families(response.read().decode())
    return {(s.name, *s.labels.values()) if s.labels else s.name: s.value for f in families for s in f.samples}


class Bench(Simulator):
    """Measures a bowl, and keeps its own count of what it did."""

    kind = "bench"

    def __init__(self, name="", slots=1, **options):
        super().__init__(**options)
        self.name, self.slots, self.done = name, slots, []

    def measure(self, experiment):
        self.done.append(experiment)
        return bowl(experiment.parameters)


class InProcessWorkers:
    """The real planner and LLM client, without Ray."""

    planners = 1

    def __init__(self, endpoint):
        self.endpoint = endpoint
        self._chat = endpoint and Chat(endpoint)

    async def ready(self, planner):
        pass

    def restart(self, planner):
        pass

    async def plan(self, planner, requests):
        return await asyncio.to_thread(plan, requests)

    async def explain(self, request, question):
        return await asyncio.to_thread(explain, request, question)

    async def complete(self, prompt):
        return await self._chat.complete(prompt)

    async def embed(self, texts):
        return await self._chat.embed(texts)


class TestLab(contextlib.ExitStack):
    __test__ = False

    def __init__(self, home, store=None, endpoint=None, lease=60, port=0, http_port=0):
        super().__init__()
        self.home = home
        self.host = self.enter_context(Host(Settings(Home(home), store, port, http_port, lease)))
        self.workers = InProcessWorkers(endpoint)
        self.host.spawn(self.host.scheduler.work_with(self.workers))
        self.client = self.enter_context(Client(self.host.address, home=home))
        self.credentials = Path(home) / "owner.json"
        self.credentials.write_bytes(msgspec.json.encode(self.host.credentials))
        self.stub = InstrumentServiceStub(self.channel(self.host.credentials.token))

    def channel(self, token=None):
        credentials = self.host.credentials.for_channel()
        if token:
            credentials = grpc.composite_channel_credentials(credentials, grpc.access_token_call_credentials(token))
        return self.enter_context(grpc.secure_channel(self.host.address, credentials, CHANNEL_OPTIONS))

    def connect(self, instrument):
        self.host.spawn(Agent(instrument, self.host.address, self.home).serve())
        return instrument

    def view(self, name="bowl"):
        self.host.wait(0)
        return self.client.status(name).campaigns[0]

    def finish(self, name="bowl", seconds=60):
        until(lambda: self.view(name).ended, seconds)
        return self.client.experiments(name)


class Program:
    """One of Labtide's commands, in a process group of its own."""

    def __init__(self, *arguments, program="labtide", env=None, cwd=None):
        self.process = subprocess.Popen(
            [BIN / program, *map(str, arguments)],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=os.environ | (env or {}),
            cwd=cwd,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self.output = ""
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        for line in self.process.stdout:
            self.output += line

    def said(self, words, seconds=120):
        """The rest of the first line that has these words."""
        until(lambda: words in self.output or self.process.poll() is not None, seconds)
        assert words in self.output, self.output
        return self.output.partition(words)[2].partition("\n")[0].strip()

    def family(self):
        return [root := psutil.Process(self.process.pid), *root.children(recursive=True)]

    def interrupt(self):
        """As Ctrl-C does, to the whole group."""
        os.killpg(self.process.pid, signal.SIGINT)

    def kill(self):
        for process in self.family():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()

    def wait(self, seconds=180):
        code = self.process.wait(seconds)
        self._reader.join(5)
        return code

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if self.process.poll() is None:
            self.kill()
        with contextlib.suppress(ProcessLookupError):  # what it left running in its own group
            os.killpg(self.process.pid, signal.SIGKILL)
        if failure:
            print(self.output)
