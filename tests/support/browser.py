"""Headless Chromium, and a lab with something of everything to show."""

import contextlib
import shutil
from html.parser import HTMLParser

import pytest

from labtide_campaign.experiments import State
from labtide_protos.v1 import instrument_pb2 as pb
from tests.support.labs import until

_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium isn't installed")
    with sync_playwright() as playwright:
        nowhere = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"
        with playwright.chromium.launch(executable_path=program, args=[*_QUIET, nowhere]) as browser:
            yield browser


def text_of(html):
    """What a reader sees, with single spaces."""
    parts = []

    class Reader(HTMLParser):
        def handle_data(self, data):
            parts.append("" if self.cdata_elem else data)

    Reader().feed(html)
    return " ".join(" ".join(parts).split())


def lose_one(lab, name="lost", kind="bench"):
    """An instrument starts an experiment, and comes back without it. Returns the experiment's id."""
    register = pb.RegisterRequest(name=name, kind=kind, slots=4)
    connection = lab.stub.Register(register).connection
    grant = lab.stub.Claim(pb.ClaimRequest(connection=connection)).grant
    lab.stub.Start(pb.StartRequest(connection=connection, run=grant.run))
    lab.stub.Register(register)
    until(lambda: any(e.state is State.UNKNOWN for e in lab.client.experiments(grant.campaign)))
    return grant.tasks[0].id
