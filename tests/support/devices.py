"""Stand-ins for what the drivers talk to. All of them are the reactor of the docs."""

import asyncio
import csv
import re
import socketserver
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import trustme
import yaml

from labtide_instruments import Infeasible, load_driver
from tests.support.campaigns import scheduled

DOCS = Path(__file__).parents[2] / "docs"
GOOD, BOILING = {"temperature": 60, "minutes": 30}, {"temperature": 140, "minutes": 30}
ENDLESS = {"temperature": 60, "minutes": 9999}
EXAMPLES = [(GOOD, {"yield": (30, 30)}), (GOOD | {"temperature": 90}, {"yield": (45, 45)}), (BOILING, Infeasible)]


def documented(name, **keys):
    """Writes the file that the docs show under this name, with these keys replaced."""
    text = re.search(rf"```\w+\n(# {name}\n.*?)```", (DOCS / "drivers.md").read_text(), re.DOTALL)[1]
    Path(name).write_text(yaml.safe_dump(yaml.safe_load(text) | keys) if keys else text)
    return name


def reactions(**keys):
    parameters = {"temperature": {"levels": [60, 90, 140], "unit": "°C"}, "minutes": {"levels": [30]}}
    return scheduled(**{"parameters": parameters, "objectives": {"yield": "maximize"}, "instrument": "reactor"} | keys)


def assert_all_reacted(experiments):
    outcomes = sorted((e.parameters["temperature"], e.state, e.results) for e in experiments)
    assert outcomes == [(60, "completed", {"yield": 30}), (90, "completed", {"yield": 45}), (140, "infeasible", {})]


def assert_runs_a_campaign(lab, file, **keys):
    lab.client.submit(reactions(**keys))
    lab.connect(load_driver(file))
    assert_all_reacted(lab.finish())


@contextmanager
def in_background(step):
    stop = threading.Event()

    def loop():
        while not stop.wait(0.01):
            step()

    (thread := threading.Thread(target=loop)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def vendor_software(folder):
    """Takes each worklist, and writes a report as German Windows would."""

    def step():
        for worklist in folder.glob("inbox/*.csv"):
            with suppress(FileNotFoundError):
                rows = list(csv.DictReader(worklist.read_text().splitlines()))
                worklist.unlink()
                lines = ["Säule 2", "", "Sample Name;Area [%];Status"]
                for row in reversed(rows):
                    temperature, minutes = float(row["temperature"]), float(row["minutes"])
                    area = f"{temperature * minutes / 60:.1f}".replace(".", ",")
                    if minutes != ENDLESS["minutes"]:
                        lines.append(f"{row['Sample Name']};" + (";Boiled over" if temperature > 130 else f"{area};OK"))
                (folder / f"outbox/{worklist.stem}_report.csv").write_bytes("\r\n".join([*lines, ""]).encode("cp1252"))

    return in_background(step)


class Oven:
    """Answers SCPI. `replies` overrides the answer to a query, and None is no answer."""

    def __init__(self):
        self.heard, self.replies, self.errors, self.values = [], {}, [], {"OUTP": "OFF"}

    def answer(self, line):
        self.heard.append(line)
        if line in self.replies:
            return self.replies[line]
        match line.split():
            case ["*IDN?"]:
                return "TEST,OVEN,1,1.0"
            case ["SYST:ERR?"]:
                return self.errors.pop(0) if self.errors else '+0,"No error"'
            case ["STAT:DONE?"]:
                return "+0" if float(self.values["TIME"]) == ENDLESS["minutes"] else "+1"
            case ["MEAS:YIELD?"]:
                return f"{float(self.values['TEMP']) * float(self.values['TIME']) / 60:+E}"
            case ["OUTP", "ON"] if float(self.values["TEMP"]) > 130:
                self.errors.append('201,"Boiled over"')
            case [("TEMP" | "TIME" | "OUTP" | "GAS") as name, value]:
                self.values[name] = value
            case _:
                self.errors.append('-113,"Undefined header"')
        return None

    def talk(self, lines, write):
        for line in lines:
            if (reply := self.answer(line.decode().strip())) is not None:
                write(f"{reply}\n".encode())

    @contextmanager
    def on_a_socket(self):
        oven, self.connections = self, []

        class Handler(socketserver.StreamRequestHandler):
            def handle(self):
                oven.connections.append(self.connection)
                oven.talk(self.rfile, self.wfile.write)

        with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
            server.daemon_threads = True
            threading.Thread(target=server.serve_forever, args=(0.02,)).start()
            try:
                yield f"TCPIP::127.0.0.1::{server.server_address[1]}::SOCKET"
            finally:
                server.shutdown()


class SilaReactor:
    """A real SiLA server, with TLS, on loopback and without discovery."""

    def __init__(self):
        self.calls, self.vials, self.held = [], 99, False

    @contextmanager
    def serving(self, port):
        from sila.server import Server, ServerConfig

        authority = trustme.CA()
        authority.cert_pem.write_to_path("reactor.pem")
        own = authority.issue_cert("127.0.0.1")
        keys = {"certificate_chain": own.cert_chain_pems[0].bytes(), "private_key": own.private_key_pem.bytes()}
        loop = asyncio.new_event_loop()
        (thread := threading.Thread(target=loop.run_forever)).start()

        async def start():
            server = Server(ServerConfig("127.0.0.1", port, tls=True, **keys))
            server.register_feature(self._feature())
            await server.start()
            return server

        try:
            server = asyncio.run_coroutine_threadsafe(start(), loop).result()
            yield f"127.0.0.1:{port}"
            asyncio.run_coroutine_threadsafe(server.stop(), loop).result()
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()

    def _feature(self):
        from sila import server as sila

        def elements(**types):
            return {name: sila.Element(name, name, name, data_type=kind) for name, kind in types.items()}

        errors = {name: sila.DefinedExecutionError.create(name, name, name) for name in ("BoiledOver", "NoVial")}
        stops = []

        async def react(Temperature, Minutes, Stir, command_execution, **_):
            self.calls.append(("React", Temperature, Minutes, Stir))
            self.vials, before = self.vials - 1, len(stops)
            if self.vials < 0:
                self.vials = 99
                raise errors["NoVial"]("the rack is empty")
            command_execution.update_execution_info(progress=0.5)
            while (self.held or ENDLESS["minutes"] == Minutes) and len(stops) == before:
                await asyncio.sleep(0.01)
            if len(stops) > before:
                raise RuntimeError("stopped")
            if Temperature > 130:
                raise errors["BoiledOver"]("it boiled over")
            return {"Yield": Temperature * Minutes / 60, "Trace": b"0,1\n"}

        def stop(**_):
            self.calls.append(("Stop",))
            stops.append(True)
            return {}

        limited = sila.Constrained.create(sila.Real, [sila.MaximalInclusive(sila.Real(150))])
        feature = sila.Feature(originator="org.example", identifier="Reactor", display_name="Reactor", errors=errors)
        for member in (
            sila.ObservableCommand(
                identifier="React",
                display_name="React",
                parameters=elements(Temperature=limited, Minutes=sila.Real, Stir=sila.Boolean),
                responses=elements(Yield=sila.Real, Trace=sila.Binary),
                errors=errors,
                function=react,
            ),
            sila.UnobservableCommand(identifier="Stop", display_name="Stop", function=stop),
            sila.UnobservableProperty(
                identifier="Vials",
                display_name="Vials",
                data_type=sila.Integer,
                function=lambda **_: {"Vials": self.vials},
            ),
        ):
            member.add_to_feature(feature)
        return feature
