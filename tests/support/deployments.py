"""Runs the commands of the deployment files on this computer, with its own folders and ports in place of theirs."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import yaml

from tests.support.labs import BIN, EXAMPLES, Program, free_port

DEPLOY = EXAMPLES.parent / "deploy"
PASSWORDS = {"REDIS_PASSWORD": "for-this-test-only", "GRAFANA_PASSWORD": "for-this-test-too"}


def tool(name):
    return shutil.which(name, path=f"{BIN}{os.pathsep}{os.environ['PATH']}") or pytest.skip(f"{name} isn't installed")


def compose_services(**variables):
    """As Compose itself reads them."""
    command, env = [tool("docker-compose"), "config", "--format", "json"], os.environ | PASSWORDS | variables
    return json.loads(subprocess.check_output(command, cwd=DEPLOY, env=env, text=True).replace("$$", "$"))["services"]


def manifests():
    return [part for file in (DEPLOY / "kubernetes").iterdir() for part in yaml.safe_load_all(file.read_text())]


class Stage(contextlib.ExitStack):
    def __init__(self, hosts=()):
        super().__init__()
        self.root = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="")))  # Ray's sockets need it short
        self.ports = {port: str(free_port()) for port in ("6379", "7464", "7465", "9090")}
        self.hosts, self.bin = hosts, BIN

    def here(self, text):
        text = re.sub(r"(?<![\w/.])/(srv|etc/labtide|var/lib|data)\b", lambda found: f"{self.root}{found[0]}", text)
        text = re.sub(r"\b(6379|7464|7465|9090)\b", lambda found: self.ports[found[0]], text)
        for host in self.hosts:
            text = re.sub(rf"\b{host}:(?=\d)", "127.0.0.1:", text)
        return text.replace("/opt/labtide/bin", str(BIN))

    def folder(self, path):
        (folder := Path(self.here(path))).mkdir(parents=True, exist_ok=True)
        return folder

    def run(self, command, env=()):
        own = {name: self.here(value) for name, value in dict(env).items() if value is not None}
        own["PATH"] = os.pathsep.join([str(self.bin), str(BIN), os.environ["PATH"]])
        program, *arguments = map(self.here, map(str, command))
        return self.enter_context(Program(*arguments, program=shutil.which(program, path=own["PATH"]), env=own))
