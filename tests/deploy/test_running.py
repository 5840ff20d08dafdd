"""The deployments' own commands and settings, run directly: there is no container engine, cluster or systemd."""

import configparser
import json
import re
import secrets
import shlex
import shutil
import signal
import sys
import urllib.parse
from contextlib import suppress
from pathlib import Path

import pytest
import redis

from labtide import Campaign, Client, Unavailable
from labtide_scheduler.ray_session import PRIVATE
from tests.support.campaigns import scheduled
from tests.support.deployments import DEPLOY, Stage, compose_services, manifests, tool
from tests.support.labs import EXAMPLES, alive, fetch, free_port, labtide, until

pytestmark = pytest.mark.timeout(600)

IMAGE_ENV = dict(re.findall(r"(LABTIDE_HOME|RAY_\w+)=(\S+)", (DEPLOY / "Dockerfile").read_text()))


def finishes(client, campaign):
    client.submit(campaign)
    return list(client.watch(campaign.name))[-1].campaigns[0].counts == {"completed": campaign.budget}


def test_the_compose_lab_runs_a_campaign_fills_the_dashboard_and_alerts_on_a_stopped_instrument(endpoint):
    tool("prometheus"), tool("redis-server")
    services = compose_services(LABTIDE_LLM_MODEL="scripted", LABTIDE_LLM_URL=endpoint.url)
    with Stage(hosts=("redis", "scheduler")) as stage:

        def start(name, *more, before=()):
            command, env = services[name]["command"], services[name].get("environment", {})
            return stage.run([*before, *command, *more], IMAGE_ENV | env)

        def ask(path, **query):
            with suppress(OSError), fetch(f"{prometheus}/{path}?{urllib.parse.urlencode(query)}") as answer:
                return json.load(answer)["data"]
            return {"result": []}

        def values(query):
            found = ask("query", query=query.replace("$__rate_interval", "5m"))["result"]
            return [value for sample in found if (value := sample["value"][1]) != "NaN"]

        for folder in ("/data", "/srv/instrument", "/srv/prometheus"):
            stage.folder(folder)
        for file in (DEPLOY / "prometheus").iterdir():
            (stage.folder("/etc/labtide") / file.name).write_text(stage.here(file.read_text()).replace("15s", "1s"))
        start("redis").said("Ready to accept connections")
        health = services["redis"]["healthcheck"]["test"][1]
        assert stage.run(["sh", "-c", health], services["redis"]["environment"]).wait() == 0
        with pytest.raises(redis.AuthenticationError), redis.Redis("127.0.0.1", int(stage.ports["6379"])) as stranger:
            stranger.ping()
        assert [start("setup").wait() for _ in range(2)] == [0, 0]

        scheduler, instrument = start("scheduler", "--lease", 2), start("instrument", "--set", "duration=0.1")
        start("prometheus", before=["prometheus"])
        prometheus = stage.here("http://127.0.0.1:9090/api/v1")
        until(lambda: values('up{job="labtide"}') == ["1"], 120, every=0.3)
        with Client(home=stage.here("/srv/labtide")) as client:
            assert finishes(client, Campaign.load(EXAMPLES / "flow_reactor.yaml").changed(budget=6))
            done = client.experiments(client.status().campaigns[0].name)

        panels = json.loads((DEPLOY / "grafana" / "dashboards" / "labtide.json").read_text())["panels"]
        queries = [target["expr"] for panel in panels for target in panel["targets"]]
        rules = ask("rules")["groups"][0]["rules"]
        with suppress(AssertionError):
            until(lambda: all(map(values, queries)), 10, every=0.5)
        assert [query for query in queries if not values(query)] == []
        assert [m for rule in rules for m in re.findall(r"labtide_\w+", rule["query"]) if not values(m)] == []
        assert [a for a in ask("alerts")["alerts"] if a["state"] == "firing"] == []

        instrument.kill()
        (alert,) = until(lambda: [a for a in ask("alerts")["alerts"] if a["state"] == "firing"], every=0.3)
        assert alert["annotations"]["summary"] == "flow-reactor is silent."

        lines = [json.loads(line) for line in scheduler.output.splitlines() if line.startswith("{")]
        about = [line for line in lines if done[0].id in line.get("experiments", ())]
        assert [(line["event"], line["campaign"]) for line in about] == [
            (event, done[0].campaign) for event in ("planned", "started", "moved")
        ]
        assert (about[-1]["by"], about[-1]["instrument"]) == ("flow-reactor", "flow-reactor")
        assert "#key" not in scheduler.output


def test_the_systemd_units_commands_run_a_campaign_and_stop_cleanly():
    with Stage() as stage:

        def start(unit):
            parser = configparser.ConfigParser(interpolation=None)
            parser.read_string((DEPLOY / "systemd" / unit).read_text().replace("%i", "bench"))
            service = parser["Service"]
            command = service["ExecStart"].replace("${CREDENTIALS_DIRECTORY}", "/srv/credentials")
            if loaded := service.get("LoadCredential"):
                name, _, source = loaded.partition(":")
                shutil.copy(stage.here(source), stage.folder("/srv/credentials") / name)
            stage.folder(f"/var/lib/{service['StateDirectory']}")
            return stage.run(shlex.split(command), (pair.split("=") for pair in service.get("Environment", "").split()))

        home, settings = stage.here("/var/lib/labtide"), stage.folder("/etc/labtide")
        (scheduler := start("labtide.service")).said("Scheduler:")
        labtide(
            "credentials",
            "bench",
            "--role",
            "instrument",
            "--home",
            home,
            "--out",
            settings / "bench.credentials.json",
            "--address",
            stage.here("127.0.0.1:7464"),
        )
        (settings / "bench.yaml").write_text(
            "{driver: 'labtide_instruments.simulators:Synthetic', kind: bench, arguments: {function: levy}}"
        )
        controller = start("labtide-instrument@.service")
        with Client(home=home) as client:
            assert finishes(client, scheduled(objectives={"value": "minimize"}))
        family = scheduler.family()
        for program in (controller, scheduler):
            program.process.send_signal(signal.SIGTERM)
            assert program.wait() == 0
        assert alive(family) == []


def test_the_kubernetes_pods_commands_plan_on_the_gpu_group_and_the_standby_takes_over(redis_url):
    found = {manifest["kind"]: manifest["spec"] for manifest in manifests()}
    (pod,) = found["Deployment"]["template"]["spec"]["containers"]
    with Stage(hosts=("labtide-head-svc",)) as stage:
        stage.bin = stage.folder("/srv/bin")
        (ray := stage.bin / "ray").write_text(
            f'#!/bin/sh\nexec {sys.executable} {Path(__file__).parents[1]}/support/ray_command.py "$@"\n'
        )
        ray.chmod(0o755)
        (stage.root / "ray_bootstrap_config.yaml").write_text("{}")
        secret = {"ray-token": secrets.token_hex(32), "store": redis_url}

        def env(container):
            declared = {
                v["name"]: v.get("value") or secret.get(v["valueFrom"]["secretKeyRef"]["key"]) for v in container["env"]
            }
            return IMAGE_ENV | PRIVATE | {"HOME": str(stage.root), "RAY_TMPDIR": str(stage.root)} | declared

        def node(group, *options):
            """As KubeRay starts it, but smaller."""
            given = [f"--{name}={value}" for name, value in group["rayStartParams"].items()]
            command = ["ray", "start", "--block", "--object-store-memory=134217728", *given, *options]
            stage.run(command, env(group["template"]["spec"]["containers"][0])).said("Ray runtime started")

        labtide("keys", "--home", "keys")
        shutil.copytree("keys/access", stage.here("/srv/keys"))
        node(found["RayCluster"]["headGroupSpec"], "--head", "--include-dashboard=false")
        node(found["RayCluster"]["workerGroupSpecs"][0], "--address=labtide-head-svc:6379", "--num-cpus=1")
        schedulers, addresses = [], []
        for number in range(found["Deployment"]["replicas"]):
            stage.ports |= {"7464": str(free_port()), "7465": str(free_port())}
            schedulers.append(stage.run(pod["command"], env(pod) | {"LABTIDE_HOME": f"/srv/labtide/{number}"}))
            addresses.append(stage.here("127.0.0.1:7464"))
            schedulers[-1].said("Ready to take over" if number else "Scheduler:")

        simulator = ["labtide_instruments.simulators:Synthetic", "--kind", "bench", "--set", "function=levy"]
        stage.run(["labtide-instrument", *simulator, "--home", "keys", "--scheduler", ",".join(addresses)])
        with Client(addresses, home="keys") as client:
            assert finishes(client, scheduled("before", objectives={"value": "minimize"}))
            schedulers[0].kill()
            with suppress(Unavailable):
                client.status()
            assert finishes(client, scheduled("after", objectives={"value": "minimize"}))
        assert schedulers[1].said("Planners:").startswith("planner-0 on")
