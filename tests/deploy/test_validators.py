"""The deployment files, before every validator that needs no container engine."""

import json
import os
import re
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from tests.support.deployments import DEPLOY, PASSWORDS, compose_services, manifests, tool
from tests.support.labs import BIN


def test_the_dockerfile_passes_hadolint_and_its_image_is_not_root():
    subprocess.run([tool("hadolint"), DEPLOY / "Dockerfile"], check=True)
    assert re.findall(r"^USER (.*)", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE) == ["1000"]


@pytest.mark.parametrize("missing", PASSWORDS)
def test_compose_has_no_default_password(missing):
    env = os.environ | PASSWORDS | {missing: ""}
    refused = subprocess.run([tool("docker-compose"), "config"], cwd=DEPLOY, env=env, capture_output=True, text=True)
    assert (refused.returncode, missing in refused.stderr) == (1, True)


def test_compose_publishes_only_ports_that_ask_who_calls():
    services = compose_services()
    published = {(name, port["target"]) for name, service in services.items() for port in service.get("ports", ())}
    assert published == {("scheduler", 7464), ("scheduler", 7465), ("grafana", 3000)}
    assert "--web.listen-address=127.0.0.1:9090" in services["prometheus"]["command"]
    mounts = [mount for service in services.values() for mount in service["volumes"] if mount["type"] == "bind"]
    assert [Path(mount["source"]).is_dir() for mount in mounts] == [True] * 3


def test_the_manifests_fit_the_schemas_of_kubernetes():
    """The schema of a RayCluster belongs to its operator, so only the pods inside it are checked."""
    found = manifests()
    cluster = next(manifest for manifest in found if manifest["kind"] == "RayCluster")
    groups = [cluster["spec"]["headGroupSpec"], *cluster["spec"]["workerGroupSpecs"]]
    pods = [{"apiVersion": "v1", "kind": "PodTemplate", "template": group["template"]} for group in groups]
    for manifest in (*pods, *(manifest for manifest in found if manifest is not cluster)):
        kubernetes_validate.validate(manifest, "1.33", strict=True)
    assert f"ray=={cluster['spec']['rayVersion']}\n" in (DEPLOY.parent / "requirements.lock").read_text()


def test_systemd_has_nothing_to_say_of_the_units():
    for unit in (DEPLOY / "systemd").iterdir():
        copy = Path(unit.name.replace("@", "@reactor")).absolute()
        copy.write_text(unit.read_text().replace("/opt/labtide/bin", str(BIN)))
        verdict = subprocess.run([tool("systemd-analyze"), "verify", copy], capture_output=True, text=True)
        assert (verdict.returncode, verdict.stderr) == (0, "")


def test_promtool_tests_every_alert_and_each_says_what_to_do():
    tests = Path(__file__).with_name("alerts.test.yml")
    subprocess.run([tool("promtool"), "test", "rules", tests], check=True)
    rules = yaml.safe_load((DEPLOY / "prometheus" / "alerts.yml").read_text())["groups"][0]["rules"]
    checks = [check for test in yaml.safe_load(tests.read_text())["tests"] for check in test["alert_rule_test"]]
    for fires in (True, False):
        assert {c["alertname"] for c in checks if bool(c["exp_alerts"]) is fires} == {rule["alert"] for rule in rules}
    for rule in rules:
        page, _, anchor = rule["annotations"]["runbook_url"].partition("#")
        assert f"### {anchor.replace('-', ' ')}\n" in (DEPLOY.parent / page).read_text().lower()


def test_the_dashboards_panels_have_ids_and_places_of_their_own():
    panels = json.loads((DEPLOY / "grafana" / "dashboards" / "labtide.json").read_text())["panels"]
    assert (
        len({p["id"] for p in panels}) == len({(p["gridPos"]["x"], p["gridPos"]["y"]) for p in panels}) == len(panels)
    )
