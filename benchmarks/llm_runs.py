"""Runs a real LLM as the adviser on a table, through `labtide run`. Every decision waits for its answer."""

import contextlib
import csv
import json
import random
import subprocess
import sys
import tempfile
import threading
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from benchmarks.runs import BATCH

LLM_VARIANTS = {
    f"LLM, {strategy}{label}": ({"strategy": strategy, "wait": "10m", "timeout": "10m"} | notes, shuffled)
    for strategy in ("lgbo", "reasoning")
    for label, notes, shuffled in (("", {}, False), (", no notes", {"notes": {}}, False), (", shuffled", {}, True))
}


def through_the_command(folder, campaigns, *options):
    """The exported rows of each campaign, in the order in which they started."""
    files = [folder / f"{campaign.name}.yaml" for campaign in campaigns]
    for file, campaign in zip(files, campaigns, strict=True):
        file.write_text(json.dumps(campaign.document()))
    command = [sys.executable, "-m", "labtide", "run", *files, "--home", folder, "--export", folder / "out.csv"]
    subprocess.run([*command, *options], check=True, stdout=subprocess.DEVNULL)
    with (folder / "out.csv").open(encoding="utf-8-sig") as file:
        rows = sorted(csv.DictReader(file), key=lambda row: row["started"])
    return [[row for row in rows if row["campaign"] == campaign.name] for campaign in campaigns]


def run_llm(table, variant, seed, model, url, budget):
    """In a lab of its own, so that no run reads another's notes. Returns the results, and how many had advice."""
    options, shuffled = LLM_VARIANTS[variant]
    keys = {"description": table.description, "budget": budget, "max_running": BATCH, "llm": options}
    with tempfile.TemporaryDirectory() as folder, shuffling(url) if shuffled else contextlib.nullcontext(url) as url:
        with (replay := Path(folder, "table.csv")).open("w", newline="") as file:
            rows = [(*setting, value) for setting, value in table.answers.items()]
            csv.writer(file).writerows([(*table.parameters, table.target), *rows])
        arguments = ["--replay", replay, "--llm-model", model, "--llm-url", url]
        (rows,) = through_the_command(Path(folder), [table.campaign(seed=seed, **keys)], *arguments)
    return [float(row[table.target]) for row in rows], sum(bool(row["advisers"]) for row in rows)


def shuffle_results(request, rng):
    """Each row that the model is shown gets another row's result."""
    for message in request["messages"]:
        with contextlib.suppress(ValueError, KeyError, TypeError):
            rows = (facts := json.loads(message["content"]))["best_and_latest_results"]
            for row, result in zip(rows, rng.sample([row[-1] for row in rows], len(rows)), strict=True):
                row[-1] = result
            message["content"] = json.dumps(facts, ensure_ascii=False)
    return request


@contextlib.contextmanager
def shuffling(url):
    """A relay on loopback. Labtide's own model still gets the true results."""
    rng = random.Random(0)

    class Relay(BaseHTTPRequestHandler):
        def do_POST(self):
            body = shuffle_results(json.loads(self.rfile.read(int(self.headers["Content-Length"]))), rng)
            headers = {name: self.headers[name] for name in ("Authorization", "Content-Type") if name in self.headers}
            request = urllib.request.Request(url.rstrip("/") + self.path, json.dumps(body).encode(), headers)
            try:
                answer = urllib.request.urlopen(request)
            except urllib.error.HTTPError as refusal:
                answer = refusal
            with answer:
                self.send_response(answer.status)
                self.send_header("Content-Type", answer.headers["Content-Type"])
                self.end_headers()
                self.wfile.write(answer.read())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
