"""The commands that start a scheduler, as real processes on a real Ray."""

import contextlib
import csv
import http.client
import ipaddress
import itertools
import json
import secrets
import shutil
import socket
import subprocess
import tempfile
import urllib.error
from collections import Counter
from pathlib import Path

import grpc
import psutil
import pytest

from labtide import Client
from labtide_scheduler.ray_session import PRIVATE
from tests.support.campaigns import SQUARE, scheduled
from tests.support.labs import BIN, EXAMPLES, Program, alive, fetch, free_port, scrape, until
from tests.support.servers import Receiver

pytestmark = pytest.mark.timeout(600)

RAY_METHODS = [
    "InternalKVGcsService/InternalKVKeys",
    "NodeManagerService/GetNodeStats",
    "CoreWorkerService/GetCoreWorkerStats",
    "ObjectManagerService/Pull",
    "LogService/ListLogs",
]
SIMULATORS = """
import asyncio, sys
from labtide_instruments import Agent
from tests.support.labs import Bench

class Logged(Bench):
    def measure(self, experiment):
        print("ran", experiment.id, flush=True)
        return super().measure(experiment)

async def main(count, duration):
    await asyncio.gather(*(Agent(Logged(f"bench-{n}", duration=duration)).serve() for n in range(count)))

asyncio.run(main(int(sys.argv[1]), float(sys.argv[2])))
"""


def benches(count, duration):
    return Program("-c", SIMULATORS, count, duration, program="python", env={"PYTHONPATH": str(EXAMPLES.parent)})


def serve(*options, **keys):
    return Program("serve", "--port", 0, "--http-port", 0, *options, **keys)


def save(campaign):
    Path(path := f"{campaign.name}.yaml").write_text(json.dumps(campaign.document()))
    return path


def rows(path="out.csv"):
    with Path(path).open() as file:
        return list(csv.DictReader(file))


def wants_a_token(port):
    """Whether one of our own ports turns away a caller who has none, be it over HTTP or as one of Ray's services."""
    try:
        fetch(f"http://127.0.0.1:{port}/metrics")
    except urllib.error.HTTPError as error:
        return error.code == 401
    except (http.client.BadStatusLine, ConnectionError):
        codes = set()
        with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
            for method in RAY_METHODS:
                codes.add(channel.unary_unary(f"/ray.rpc.{method}").future(b"", timeout=30).code().name)
        return codes - {"UNIMPLEMENTED"} == {"UNAUTHENTICATED"}
    return False


def test_the_arylation_runs_through_ray_the_journal_and_grpc_and_resumes_after_ctrl_c(data):
    command = [
        "run",
        EXAMPLES / "direct_arylation.yaml",
        "--replay",
        data / "direct_arylation.csv",
        "--export",
        "out.csv",
    ]
    with Program(*command) as first:
        first.said("Planners:")
        family = first.family()
        first.interrupt()
        assert (first.wait(), "running the same command again resumes" in first.output) == (1, True)
        assert len(family) > 5
        assert alive(family) == []
    with Program(*command) as second:
        assert second.wait() == 0
    names = list((table := rows(data / "direct_arylation.csv"))[0])
    yields = {tuple(row[name] for name in names[:-1]): float(row["yield"]) for row in table}
    exported = {tuple(row[name] for name in names[:-1]): float(row["yield"]) for row in rows()}
    assert len(rows()) == len(exported) == 60
    assert exported.items() <= yields.items()
    assert Counter(row["chosen_by"] for row in rows())["model"] >= 55
    edges = sorted([(row["started"], 1) for row in rows()] + [(row["finished"], -1) for row in rows()])
    assert max(sum(step for _, step in edges[: end + 1]) for end in range(len(edges))) <= 3

    Path("out.csv").unlink()
    with Program(*command) as third:
        assert (third.wait(), "Ray" in third.output, len(rows())) == (0, False, 60)


def test_64_campaigns_share_8_instruments_through_a_kill_of_the_scheduler():
    budgets = {f"c{n}": 6 + n % 5 for n in range(64)}
    with benches(8, 0.01) as instruments, Client() as client:
        with serve() as first:
            first.said("Ready")
            for n, (name, budget) in enumerate(budgets.items()):
                client.submit(scheduled(name, budget=budget, seed=n, max_running=1 + n % 2))
            until(lambda: instruments.output.count("ran") >= 150, 120)
            first.kill()
        with serve() as second:
            second.said("Ready")
            *_, view = client.watch()
            metrics = scrape(second.said("Metrics:"))
            experiments = [e for name in budgets for e in client.experiments(name)]
    assert {c.name: c.counts for c in view.campaigns} == {
        name: {"completed": budget} for name, budget in budgets.items()
    }
    assert sorted(line.split()[1] for line in instruments.output.splitlines() if line.startswith("ran")) == sorted(
        e.id for e in experiments
    )
    assert len({e.instrument for e in experiments}) == 8
    assert metrics["labtide_planner_batch_size_count"] > metrics["labtide_planner_batch_size_bucket", "2.0"]
    assert metrics["labtide_planner_batch_size_sum"] > metrics["labtide_planner_batch_size_count"]
    assert metrics["labtide_campaigns", "finished"] == 64


def test_a_served_lab_is_private_shows_its_workers_survives_their_death_and_leaves_nothing(endpoint):
    trap = socket.create_server(("127.0.0.1", 0))  # as the proxy, it would get any call to the outside
    proxy = f"http://127.0.0.1:{trap.getsockname()[1]}"
    env = {
        "http_proxy": proxy,
        "https_proxy": proxy,
        "no_proxy": "127.0.0.1,localhost",
        "OPENAI_API_KEY": "not-for-here",
    }
    with (
        trap,
        serve("--llm-model", "scripted", "--llm-url", endpoint.url, env=env) as lab,
        benches(1, 0),
        Client() as client,
    ):
        lab.said("Ready")
        token = Path(".labtide/ray/token").read_text()
        actors = fetch((dashboard := lab.said("Ray dashboard:").split()[0]) + "/api/v0/actors", token)
        listed = {actor["name"]: actor for actor in json.load(actors)["data"]["result"]["result"]}
        assert listed["planner-0"]["state"] == listed["llm-0"]["state"] == "ALIVE"

        sockets = [c for process in alive(lab.family()) for c in process.net_connections("all")]
        ports = [c.laddr for c in sockets if c.status == "LISTEN" and c.family != socket.AF_UNIX]
        hosts = [ipaddress.ip_address(address.ip) for address in ports]
        assert len(hosts) > 5
        assert 52365 not in {address.port for address in ports}  # a second Ray on this computer would want it
        assert all((getattr(host, "ipv4_mapped", None) or host).is_loopback for host in hosts)
        others = {address.port for address in ports} - {int(client.address.rpartition(":")[2])}
        assert [port for port in others if not wants_a_token(port)] == []
        paths = [Path(c.laddr) for c in sockets if c.family == socket.AF_UNIX and c.laddr]
        assert len(paths) > 2
        assert all(any(folder.stat().st_mode & 0o077 == 0 for folder in path.parents) for path in paths)
        assert Path(".labtide").stat().st_mode & 0o777 == 0o700

        client.submit(scheduled())
        assert list(client.watch())[-1].campaigns[0].advice[0].adviser == "scripted"
        assert "not-for-here" not in str(endpoint.headers)
        logs = {name: f"{dashboard}/api/v0/logs/file?actor_id={a['actor_id']}&suffix=err" for name, a in listed.items()}
        assert "made 1 plans, for campaigns such as ['bowl']" in fetch(logs["planner-0"], token).read().decode()
        assert "advice: answered after" in fetch(logs["llm-0"], token).read().decode()
        assert set(client.explain("bowl")["result"].importance) == set(SQUARE)
        for process in lab.family():
            if process.pid in (listed["planner-0"]["pid"], listed["llm-0"]["pid"]):
                process.kill()
        client.submit(scheduled("after"))
        assert list(client.watch("after"))[-1].campaigns[0].counts == {"completed": 6}

        with serve() as second:
            assert (second.wait(), "another scheduler" in second.output) == (1, True)
        family = lab.family()
        lab.interrupt()
        assert (lab.wait(), alive(family)) == (0, [])
        assert "Traceback" not in lab.output
        trap.setblocking(False)
        with pytest.raises(BlockingIOError):
            trap.accept()


def test_on_a_cluster_work_spreads_over_the_nodes_and_survives_the_loss_of_one():
    def planners_under(raylet):
        return [child for child in alive(raylet.children()) if child.name().startswith("ray::Planner")]

    def both_have_planned():
        for _ in range(8):
            client.submit(scheduled(f"c{next(numbers)}", budget=5))
        return {("labtide_planner_decisions_total", n) for n in "01"} <= scrape(lab.said("Metrics:")).keys()

    with contextlib.ExitStack() as stack:
        Path(
            folder := stack.enter_context(tempfile.TemporaryDirectory(prefix="")), "ray_bootstrap_config.yaml"
        ).write_text("{}")
        env = PRIVATE | {"RAY_AUTH_TOKEN": secrets.token_hex(32), "HOME": folder, "RAY_TMPDIR": folder}
        cluster = Program("-m", "tests.support.clusters", program="python", env=env, cwd=EXAMPLES.parent)
        address, raylets = json.loads(stack.enter_context(cluster).said("Cluster:"))
        lost, left = map(psutil.Process, raylets)
        lab = stack.enter_context(serve("--ray", address, "--planners", 2, env=env))
        instruments, client = stack.enter_context(benches(4, 0)), stack.enter_context(Client())
        lab.said("Ready")
        assert [len(planners_under(raylet)) for raylet in (lost, left)] == [1, 1]
        numbers = itertools.count()
        until(both_have_planned, every=0.3)
        for process in (lost, *lost.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        client.submit(scheduled("after"))
        *_, view = client.watch()
        until(lambda: len(planners_under(left)) >= 2, 120)
    assert all(campaign.counts == {"completed": campaign.budget} for campaign in view.campaigns)
    assert instruments.output.count("ran") == sum(campaign.budget for campaign in view.campaigns)


def test_a_scheduler_that_starts_while_redis_is_away_waits_for_it():
    with serve("--store", f"redis://127.0.0.1:{free_port()}/0") as lab:
        assert "can't be used" in lab.said("Standing by:")
        assert lab.process.poll() is None


def test_ctrl_c_while_ray_is_starting_leaves_no_process():
    with serve() as lab:
        family = until(lambda: len(found := lab.family()) >= 3 and found, 120)
        lab.interrupt()
        assert (lab.wait(), alive(family)) == (0, [])


def test_run_exits_with_the_reason_when_only_an_operator_can_help():
    simulator = ["labtide_instruments.simulators:Synthetic", "--kind", "bench", "--set", "faults=1"]
    with (
        Receiver() as hook,
        Program("run", save(scheduled()), "--webhook", hook.url) as run,
        Program(*simulator, program="labtide-instrument"),
    ):
        assert run.wait() == 1
        assert "bench is held" in hook.messages[-1]["text"]
        assert "a simulated fault" in run.said("bowl: bench is held")
    with Program("release", "bench") as release:
        assert (release.wait(), release.said("bench:").split()[0]) == (0, "silent")  # no longer held


def test_the_demo_runs_from_a_built_wheel_outside_the_checkout(tmp_path):
    subprocess.run(
        [BIN / "python", "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, EXAMPLES.parent], check=True
    )
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), tmp_path / "site", "zip")
    assert len(list((tmp_path / "site").glob("labtide*/__init__.py"))) == 6
    with Program("demo", "--keep", env={"PYTHONPATH": str(tmp_path / "site")}) as demo:
        url, _, key = demo.said("stays open until Ctrl-C:").partition("#key=")
        assert demo.said("Page:") == f"{url}#key={key}"
        assert "4 finished" in fetch(url, key).read().decode()
        demo.interrupt()
        assert demo.wait() == 0
    assert demo.said("LLM:").startswith("none in use")
    assert demo.output.count(" finished ") == 4
    assert [line.split()[0] for line in demo.output.splitlines()[-4:-2]] == ["reactor-plain", "reactor-advised"]
    assert not Path(".labtide").exists()
