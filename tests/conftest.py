import os
import shutil
from pathlib import Path

import pytest
import redis

from tests.support.endpoints import ScriptedEndpoint
from tests.support.labs import TestLab
from tests.support.servers import RedisServer

ROOT = Path(__file__).parent.parent


def pytest_collection_modifyitems(items):
    """Tests of real processes take longest, so they go first, and the quick ones fill the gaps."""
    items.sort(key=lambda item: item.get_closest_marker("timeout") is None)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Where everything has been installed, a skip would hide a test."""
    report = yield
    if report.skipped and os.environ.get("LABTIDE_TEST_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"skipped, which isn't allowed here: {report.longrepr[2]}"
    return report


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("LABTIDE_", "OPENAI_")) and not name.startswith("LABTIDE_TEST_"):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("LABTIDE_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not (folder / "direct_arylation.csv").exists():
        pytest.skip("the published tables are missing; set LABTIDE_TEST_DATA to their folder")
    return folder


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    if not shutil.which("redis-server"):
        pytest.skip("redis-server isn't installed")
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def redis_url(redis_server):
    with redis.Redis.from_url(redis_server.url) as connection:
        connection.flushall()
    return redis_server.url


@pytest.fixture(params=["sqlite", "redis"])
def store(request):
    return request.getfixturevalue("redis_url") if request.param == "redis" else None


@pytest.fixture
def lab(tmp_path):
    """A scheduler with real gRPC and SQLite, whose workers are in this process."""
    with TestLab(tmp_path / ".labtide") as running:
        yield running


@pytest.fixture
def endpoint():
    with ScriptedEndpoint() as server:
        yield server


@pytest.fixture
def advised(tmp_path, endpoint):
    """Like `lab`, with the scripted endpoint as its LLM."""
    with TestLab(tmp_path / ".labtide", endpoint=endpoint.endpoint) as running:
        yield running
