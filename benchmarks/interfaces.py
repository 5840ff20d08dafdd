"""Times each feature through each interface that users call, on a usual input and on one ten times as large.

The scheduler is a real one, on Ray. Each figure is the median of three calls after a first, in milliseconds; or one
call, if that takes over 2 s.
"""

import argparse
import contextlib
import itertools
import json
import os
import re
import statistics
import subprocess
import tempfile
import time
import urllib.request
from functools import partial
from operator import call
from pathlib import Path

import numpy as np
import torch

from benchmarks.output import table
from labtide import Campaign, Client, Optimizer
from labtide_campaign.table_writer import write_table
from labtide_protos.convert import row_fields, to_message
from labtide_protos.v1 import campaign_pb2 as pb
from labtide_protos.v1.campaign_pb2_grpc import CampaignServiceStub
from tests.support.labs import BIN, Program, fetch, until

INTERFACES = ("CLI", "Optimizer", "Client", "gRPC", "Page")
PARAMETERS = {name: {"range": [0, 1]} for name in ("heat", "time", "dose", "flow")} | {
    "base": {"choices": list("ABCDE")}
}
WORDS = ["ligand", "base", "solvent", "yield", "water", "palladium", "slow", "raises", "poisons", "dissolves", "dry"]
numbers = itertools.count()


def milliseconds(work, prepare=tuple):
    """`prepare` gives the arguments of each call, and isn't timed."""
    taken = []
    while len(taken) < 4 and sum(taken[-1:]) < 2:
        arguments, began = prepare(), time.perf_counter()
        work(*arguments)
        taken.append(time.perf_counter() - began)
    return 1000 * statistics.median(taken[1:] or taken)


def cli(*arguments):
    subprocess.run([BIN / "labtide", *map(str, arguments)], check=True, capture_output=True)


def new_campaign(**keys):
    document = {"name": f"c{next(numbers)}", "parameters": PARAMETERS, "objectives": {"yield": "maximize"}}
    return Campaign.model_validate(document | {"instrument": "absent", "budget": 20_000} | keys)


def rows(count):
    rng = np.random.default_rng(next(numbers))
    return [
        dict(zip(PARAMETERS, [*x, "ABCDE"[k]], strict=True)) | {"yield": 90 - 50 * sum((v - 0.4) ** 2 for v in x) - k}
        for x, k in zip(rng.random((count, 4)).round(5).tolist(), rng.integers(5, size=count).tolist(), strict=True)
    ]


class Bench:
    """Each feature gives, for a size, the work of each interface that has it."""

    def __init__(self, client):
        self.client, self.rpc = client, partial(client.line.call, CampaignServiceStub)
        self.url, _, self.key = client.page().partition("#key=")

    def get(self, path):
        with fetch(self.url + path, self.key) as answer:
            return answer.read()

    def post(self, action, files, **fields):
        parts = [f'name="{name}"\r\n\r\n{value}' for name, value in fields.items()]
        parts += [f'name="files"; filename="{file}"\r\n\r\n{Path(file).read_text()}' for file in files]
        body = "".join(f"--cut\r\nContent-Disposition: form-data; {part}\r\n" for part in parts) + "--cut--\r\n"
        headers = {"Authorization": f"Bearer {self.key}", "Content-Type": "multipart/form-data; boundary=cut"}
        urllib.request.urlopen(urllib.request.Request(f"{self.url}actions/{action}", body.encode(), headers)).close()

    def paused(self, results=0):
        """So that no planning goes on meanwhile."""
        self.client.pause(name := self.client.submit(new_campaign()).name)
        self.client.import_results(name, found := rows(results))
        (optimizer := Optimizer(new_campaign())).import_results(found)
        return name, optimizer

    def submit(self, size):
        def file():
            write_table(Path("list.csv"), rows(size))
            Path("new.yaml").write_text(json.dumps(new_campaign().document() | {"candidates": "list.csv"}))
            return ("new.yaml",)

        def message():
            return (pb.CampaignDocument(json=json.dumps(Campaign.load(*file()).document())),)

        yield "CLI", partial(cli, "submit"), file
        yield "Optimizer", lambda path: Optimizer(Campaign.load(path)), file
        yield "Client", self.client.submit, file
        yield "gRPC", partial(self.rpc, "Submit"), message
        yield "Page", lambda path: self.post("submit", [path, "list.csv"]), file

    def status(self, size):
        for _ in range(size - len(self.client.status().campaigns)):
            self.client.submit(new_campaign(earlier=rows(30)))
        until(lambda: all(view.counts.get("proposed") for view in self.client.status().campaigns), 120, 0.5)
        yield "CLI", partial(cli, "status")
        yield "Client", self.client.status
        yield "gRPC", partial(self.rpc, "Status", pb.StatusRequest())
        yield "Page", partial(self.get, ""), lambda: time.sleep(1.1) or ()  # or it would reuse its last survey

    def import_(self, size):
        write_table(Path("old.csv"), found := rows(size))

        def message():
            return (to_message(pb.ImportRequest, {"campaign": self.paused()[0], "rows": row_fields(found)}),)

        yield "CLI", lambda name, _: cli("import", name, "old.csv"), self.paused
        yield "Optimizer", lambda _, optimizer: optimizer.import_results("old.csv"), self.paused
        yield "Client", lambda name, _: self.client.import_results(name, "old.csv"), self.paused
        yield "gRPC", partial(self.rpc, "Import"), message
        yield "Page", lambda name, _: self.post("import", ["old.csv"], campaign=name), self.paused

    def export(self, size):
        name, optimizer = self.paused(size)
        yield "CLI", partial(cli, "export", name, "out.csv")
        yield "Optimizer", partial(optimizer.export, "out.csv")
        yield "Client", partial(self.client.export, name, "out.csv")
        yield "gRPC", partial(self.rpc, "ListExperiments", pb.CampaignName(campaign=name))
        yield "Page", partial(self.get, f"export?name={name}")

    def report(self, size):
        name, optimizer = self.paused(size)
        yield "CLI", partial(cli, "report", name, "out.html")
        yield "Optimizer", partial(optimizer.report, "out.html")
        yield "Client", partial(self.client.report, name)
        yield "gRPC", partial(self.rpc, "Report", pb.CampaignName(campaign=name))
        yield "Page", partial(self.get, f"report?name={name}")

    def campaign_page(self, size):
        path = f"campaign?name={self.paused(size)[0]}"
        until(lambda: b"What matters" in self.get(path), 120, 0.5)
        yield "Page", partial(self.get, path)

    def search(self, size):
        rng = np.random.default_rng(size)
        for _ in range(size - len(self.client.knowledge())):
            self.client.add_knowledge(" ".join(rng.choice(WORDS, 30)))
        assert self.client.knowledge("dry palladium")  # the first search embeds the new notes
        yield "CLI", partial(cli, "knowledge", "search", "dry", "palladium")
        yield "Client", partial(self.client.knowledge, "dry palladium")
        yield "gRPC", partial(self.rpc, "FindKnowledge", pb.KnowledgeQuery(words="dry palladium"))

    def decide(self, keys, size):
        """Through a scheduler, as a worksheet: one has been handed in, and the next must be planned."""
        campaign = new_campaign(instrument="person", **{"max_running": keys.get("plate_size", 4)} | keys)
        optimizer = Optimizer(campaign)

        def measured(experiment):
            unit = optimizer.campaign.space.encode([experiment.parameters])[0]
            return {name: float(np.cos(3 * unit + n).sum()) for n, name in enumerate(campaign.objectives)}

        optimizer.ask(size - campaign.in_flight)
        earlier = [e.parameters | measured(e) for e in optimizer.experiments]

        def local():
            (own := Optimizer(campaign)).import_results(earlier)
            for experiment in own.ask(campaign.in_flight):
                own.tell(experiment, measured(experiment))
            return (partial(own.ask, campaign.in_flight),)

        def served(ask):
            name = self.client.submit(campaign.changed(name=f"c{next(numbers)}", earlier=earlier)).name
            done = [self._row(e, measured(e)) for e in self.client.worksheet(name, f"{next(numbers)}.csv")]
            self.client.pause(name)
            self.client.hand_in(name, done)
            return (lambda: (self.client.resume(name), ask(name, f"{next(numbers)}.csv")),)

        yield "Optimizer", call, local
        for interface, ask in {
            "CLI": partial(cli, "worksheet"),
            "Client": self.client.worksheet,
            "gRPC": lambda name, _: self.rpc("Worksheet", pb.CampaignName(campaign=name)),
            "Page": lambda name, _: self.post("worksheet", [], campaign=name, format="csv"),
        }.items():
            yield interface, call, partial(served, ask)

    @staticmethod
    def _row(experiment, results):
        return {"experiment": experiment.id, "run": experiment.run} | experiment.parameters | results


def features(bench):
    """A name, what its size counts, the usual size, and the feature."""
    chains = {f"m{n}": {"smiles": "C" * (1 + n % 10) + ("O", "N", "Cl", "S", "C#N")[n // 10]} for n in range(50)}
    shared = PARAMETERS | {"bath": {"levels": [25, 37, 50], "shared": True}}
    yield "Status", "campaigns", 100, bench.status
    yield "Submit", "candidates", 5000, bench.submit
    yield "Import", "results", 1000, bench.import_
    yield "Export", "results", 1000, bench.export
    yield "Report", "results", 100, bench.report
    yield "A campaign's page", "results", 100, bench.campaign_page
    yield "Knowledge search", "notes", 200, bench.search
    for name, size, keys in (
        ("constraints", 40, {"constraints": ["heat + time + dose == 1", "flow + heat <= 1.2"]}),
        ("molecules", 40, {"parameters": PARAMETERS | {"base": {"choices": chains}}}),
        ("three objectives", 40, {"objectives": dict.fromkeys("abc", "maximize")}),
        ("a plate", 100, {"parameters": shared, "plate_size": 96}),
    ):
        yield f"Choose {keys.get('plate_size', 4)}, with {name}", "results", size, partial(bench.decide, keys)


def start_up():
    def demo():
        with Program("demo") as program:
            url, _, key = program.said("Page:").partition("#key=")
            until(lambda: b"<b>" in fetch(url, key).read().partition(b'id="campaigns"')[2], 60, 0.25)
            program.interrupt()
            yield
            program.wait()

    def python(code):
        subprocess.run([BIN / "python", "-c", code], check=True)

    began = time.perf_counter()
    for _ in demo():
        yield "`labtide demo`, until its first result", 1000 * (time.perf_counter() - began)
    cli("knowledge", "add", "--text", "So that there is a lab.")
    yield "`labtide --help`", milliseconds(partial(cli, "--help"))
    yield "`labtide status`, with no scheduler", milliseconds(partial(cli, "status"))
    yield "`from labtide import Client`", milliseconds(partial(python, "from labtide import Client"))
    yield "`from labtide import Optimizer`", milliseconds(partial(python, "from labtide import Optimizer"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="the features whose name matches this pattern")
    only = parser.parse_args().only.lower()
    torch.set_num_threads(1)
    os.environ.pop("LABTIDE_HOME", None)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        if re.search(only, "start-up"):
            print(table(["Start-up", "ms"], [(name, f"{taken:,.0f}") for name, taken in start_up()]), "\n")
        with Program("serve", "--home", "lab", "--port", 0, "--http-port", 0) as lab, Client(home="lab") as client:
            lab.said("Ready")
            os.environ["LABTIDE_HOME"] = "lab"
            print(table(["Feature", "Size", *INTERFACES], []))
            for name, unit, usual, feature in features(Bench(client)):
                for size in (usual, 10 * usual) if re.search(only, name.lower()) else ():
                    found = {interface: f"{milliseconds(*work):,.0f}" for interface, *work in feature(size)}
                    cells = [name * (size == usual), f"{size:,} {unit}", *(found.get(i, "") for i in INTERFACES)]
                    print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
