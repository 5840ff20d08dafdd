"""Every call and page, with no token, a wrong one and each role."""

import json
import ssl
import urllib.error
from contextlib import closing
from pathlib import Path

import grpc
import pytest
from google.protobuf import descriptor_pool, message_factory
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from labtide import Client, Denied, InvalidInput, Unavailable
from labtide_campaign.errors import Unidentified
from labtide_campaign.home import Home
from labtide_instruments import Agent
from labtide_protos.route import Credentials
from labtide_protos.transport import CHANNEL_OPTIONS, MAX_REQUEST
from labtide_protos.v1 import instrument_pb2 as pb
from labtide_protos.v1.instrument_pb2_grpc import InstrumentServiceStub
from labtide_scheduler.access import gate, rules
from labtide_scheduler.access.rules import digest_of
from labtide_scheduler.host import Host, Settings
from labtide_scheduler.journal import open_journal
from labtide_scheduler.web.actions import Actions
from labtide_scheduler.web.site import application
from tests.support.campaigns import scheduled
from tests.support.labs import Bench, TestLab, fetch, free_port, labtide, until

READ = "Status ListExperiments Describe Explain Report Transcript FindKnowledge History ListFiles FetchFile"
CHANGE = "Pause Resume Cancel Advise Import Correct Retract Worksheet HandIn Accept"
OPERATE = "Approve Reject Edit Queue Retry Hold Reserve Settle Release RemoveKnowledge"
ANY_SCIENTIST = f"{READ} Submit Update AddKnowledge"


def calls(service, names):
    return {f"{service}Service/{name}" for name in names.split()}


PAGES = ["", "campaign", "experiment", "export", "report", "file", "metrics"]
LOOK = calls("Access", "OpenPage")
ALLOWED = {
    ("vera", "viewer"): LOOK | calls("Campaign", READ),
    ("ada", "scientist"): LOOK | calls("Campaign", f"{ANY_SCIENTIST} {CHANGE}"),
    ("bob", "scientist"): LOOK | calls("Campaign", ANY_SCIENTIST),
    ("olga", "operator"): calls("Campaign", f"{ANY_SCIENTIST} {CHANGE} {OPERATE}")
    | calls("Access", "IssueToken RevokeToken ListTokens OpenPage"),
    ("bench", "instrument"): calls("Instrument", "Register Claim Start Heartbeat Report Attach"),
    ("other", "instrument"): set(),
}
"""When the request is about ada's campaign, and the instrument called bench."""


def issue(name, role, *options):
    labtide("credentials", name, "--role", role, *options)
    return Credentials.load(f"{name}.credentials.json")


def served(lab):
    """As the server itself lists them."""
    pool = descriptor_pool.DescriptorPool(database := ProtoReflectionDescriptorDatabase(lab.channel()))
    services = (pool.FindServiceByName(name) for name in database.get_services() if not name.startswith("grpc."))
    return {f"{service.name}/{method.name}": method for service in services for method in service.methods}


def status_of(channel, method, about):
    fields = {name: value for name, value in about.items() if name in method.input_type.fields_by_name}
    request = message_factory.GetMessageClass(method.input_type)(**fields)
    try:
        channel.unary_unary(f"/{method.containing_service.full_name}/{method.name}")(request.SerializeToString())
    except grpc.RpcError as error:
        return error.code()
    return grpc.StatusCode.OK


def http_status(url, token, context=None, form=None):
    try:
        with fetch(url, token, context, form) as response:
            return response.status
    except urllib.error.HTTPError as error:
        return error.code


def test_each_role_may_make_its_calls_and_no_others(lab):
    tokens = {(name, role): issue(name, role, "--address", lab.host.address).token for name, role in ALLOWED}
    lab.client.submit(scheduled(owner="ada"))
    connection = lab.stub.Register(pb.RegisterRequest(name="bench", kind="bench")).connection
    grant = lab.stub.Claim(pb.ClaimRequest(connection=connection)).grant
    lab.stub.Start(pb.StartRequest(connection=connection, run=grant.run))
    about = {"campaign": "bowl", "experiment": grant.tasks[0].id, "name": "bench", "instrument": "bench"}
    about |= {"connection": connection, "run": grant.run, "wait_seconds": 0.01}

    methods = served(lab)
    assert methods.keys() == {call for call in rules.RULES if "Service/" in call}
    for token in (None, "wrong", tokens["olga", "operator"][:-1]):
        channel = lab.channel(token)
        assert {status_of(channel, m, about) for m in methods.values()} == {grpc.StatusCode.UNAUTHENTICATED}
    for (name, role), token in tokens.items():
        channel = lab.channel(token)
        asked = about | {"name": "nobody"} if role == "operator" else about
        codes = {call: status_of(channel, method, asked) for call, method in methods.items()}
        assert {call for call, code in codes.items() if code is not grpc.StatusCode.PERMISSION_DENIED} == ALLOWED[
            name, role
        ]
        assert not {grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.UNKNOWN} & set(codes.values())


def test_each_role_may_see_its_pages_and_take_its_actions_and_no_others(lab):
    tokens = {(name, role): issue(name, role, "--address", lab.host.address).token for name, role in ALLOWED}
    lab.client.submit(scheduled(owner="ada", approval="required"))
    (proposal,) = until(lambda: lab.view().unapproved)
    about = {
        "campaign": "bowl",
        "experiment": proposal.id,
        "ids": proposal.id,
        "instrument": "bench",
        "state": "faulted",
    }
    about |= {"from.x": 0.1, "confidence": 0.5, "result.result": 1}
    actions = Actions(lab.host.scheduler, None).by_name
    routes = {f"{r.method} {r.resource.canonical}" for r in application(lab.host.scheduler, None).router.routes()}
    assert (
        routes == {*(f"GET /{page}" for page in PAGES), "POST /session", "POST /actions/{name}"} <= rules.RULES.keys()
    )

    def statuses(token):
        url = lab.host.page_url
        read = {http_status(f"{url}{page}?name=bowl&id={proposal.id}", token) for page in PAGES}
        read.add(http_status(f"{url}session", token, form={}))
        return read, {name: http_status(f"{url}actions/{name}", token, form=about) for name in actions}

    key = lab.client.page().partition("#key=")[2]
    for token in (
        None,
        "wrong",
        ".",
        key[:-1],
        key.partition(".")[0],
        digest_of(tokens["olga", "operator"]) + key[64:],
    ):
        assert statuses(token) == ({401}, dict.fromkeys(actions, 401))
    assert status_of(lab.channel(key), served(lab)["CampaignService/Status"], {}) is grpc.StatusCode.UNAUTHENTICATED
    for (name, role), token in tokens.items():
        read, acted = statuses(token)
        assert read == ({403} if role == "instrument" else {200, 404})
        allowed = {action for action, (call, _) in actions.items() if f"CampaignService/{call}" in ALLOWED[name, role]}
        assert {action for action, status in acted.items() if status != 403} == allowed
        assert set(acted.values()) <= {200, 400, 403, 404, 409}


def test_a_call_or_page_that_has_no_rule_is_denied_even_to_the_owner(lab, monkeypatch):
    monkeypatch.delitem(rules.RULES, "CampaignService/Status")
    with pytest.raises(Denied):
        lab.client.status()
    assert http_status(lab.host.page_url + "2", lab.host.credentials.token) == 403


def test_a_scientist_changes_only_their_own_campaigns_and_the_journal_says_who_did_what(lab):
    with Client(credentials=issue("ada", "scientist")) as ada, Client(credentials=issue("bob", "scientist")) as bob:
        ada.submit(scheduled())
        ada.submit(scheduled())
        lab.client.update(scheduled(budget=7))
        assert bob.campaign("bowl").owner == "ada"
        for attempt in (
            lambda: bob.update(scheduled(budget=8)),
            lambda: bob.update(scheduled(owner="bob")),
            lambda: bob.submit(scheduled("forged", owner="ada")),
            lambda: ada.update(scheduled(owner="bob")),
            lambda: ada.resume(""),
        ):
            with pytest.raises(Denied):
                attempt()
        until(lambda: ada.experiments("bowl"))
        ada.pause("bowl")
    events = lab.host.call(lab.host.scheduler.engine.recorded(list))
    assert [(type(e).__name__, e.by) for e in events if e.by and type(e).__name__ != "Withdrawn"] == [
        ("TokenIssued", "local"),
        ("TokenIssued", "local"),
        ("Defined", "ada"),
        ("Defined", "local"),
        ("StatusSet", "ada"),
    ]


def test_one_command_makes_a_controllers_credentials_before_the_lab_has_ever_run(tmp_path):
    port = free_port()
    credentials = issue("bench", "instrument", "--address", "127.0.0.1:1", "--address", f"localhost:{port}")
    assert Path("bench.credentials.json").stat().st_mode & 0o777 == 0o600
    with TestLab(tmp_path / ".labtide", port=port) as lab:
        lab.client.submit(scheduled(budget=2))
        with pytest.raises(Denied, match="for the instrument bench, not other"):
            lab.host.call(Agent(Bench("other"), home="elsewhere", credentials=credentials).serve())
        lab.host.spawn(Agent(Bench(), home="elsewhere", credentials="bench.credentials.json").serve())
        assert [e.state for e in lab.finish()] == ["completed"] * 2


def test_a_token_is_stored_hashed_and_stays_revoked(lab):
    credentials = issue("vera", "viewer")
    assert "vera: viewer, issued by local" in labtide("tokens").stdout
    assert "has a token" in labtide("credentials", "vera", "--role", "operator", "--out", "again", code=1).stderr
    assert (
        "File exists"
        in labtide("credentials", "eve", "--role", "viewer", "--out", "vera.credentials.json", code=2).stderr
    )
    assert not Path("again").exists()
    assert "No campaigns" in labtide("status", "--home", "none", "--credentials", "vera.credentials.json").stdout
    labtide("revoke", "vera")
    assert "revoked" in labtide("status", "--credentials", "vera.credentials.json", code=1).stderr
    lab.close()
    with closing(open_journal(Home(lab.home))) as journal:
        assert credentials.token.encode() not in b"".join(journal.read())
    with TestLab(lab.home) as again, Client(again.host.address, credentials=credentials) as client:
        with pytest.raises(Unidentified):
            client.status()
        assert json.loads(labtide("tokens", "--json").stdout) == []


def test_a_caller_talks_only_to_its_own_lab_and_the_lab_only_over_tls(lab, tmp_path):
    stranger = lab.enter_context(TestLab(tmp_path / "stranger")).host.address
    with Client(stranger, home=lab.home) as client, pytest.raises(Unavailable, match="this lab's certificate"):
        client.status()
    with grpc.insecure_channel(lab.host.address, CHANNEL_OPTIONS) as plain, pytest.raises(grpc.RpcError) as refused:
        InstrumentServiceStub(plain).Register(pb.RegisterRequest(), metadata=lab.host.credentials.metadata)
    assert refused.value.code() is grpc.StatusCode.UNAVAILABLE


def test_beyond_loopback_the_pages_need_tls_too(tmp_path):
    with Host(Settings(Home(tmp_path / "home"), listen="0.0.0.0")) as host:
        trusting = ssl.create_default_context(cadata=host.credentials.certificate)
        assert host.page_url.startswith("https://127.0.0.1:")
        assert [http_status(host.page_url, token, trusting) for token in (None, host.credentials.token)] == [
            401,
            200,
        ]
        with pytest.raises(ConnectionError):
            fetch(host.page_url.replace("https", "http"))


def test_secrets_and_the_journal_are_private_even_in_a_folder_that_others_can_read(tmp_path):
    (home := Home(tmp_path / "home")).path.mkdir(0o755)
    with TestLab(home.path) as lab:
        lab.client.submit(scheduled())
        lab.credentials.unlink()
        assert [path.name for path in home.path.iterdir() if path.stat().st_mode & 0o077] in ([], ["address"])
    home.path.chmod(0o777)
    with pytest.raises(InvalidInput, match="another user could change"), Host(Settings(home)):
        pass


def test_a_caller_past_the_rate_is_refused_and_others_are_not(lab, monkeypatch):
    monkeypatch.setattr(gate, "RATE", 0.01)
    monkeypatch.setattr(gate, "BURST", 3.5)
    with Client(credentials=(eager := issue("eager", "viewer"))) as client:
        for _ in range(3):
            client.status()
        with pytest.raises(Unavailable, match=r"limit of 0\.01 calls a second"):
            client.status()
    assert http_status(lab.host.page_url, eager.token) == 429
    assert http_status(lab.host.page_url, issue("calm", "viewer").token) == 200


def test_a_request_past_the_size_is_refused_by_both_ends(lab):
    with pytest.raises(InvalidInput, match="at most 64 MiB"):
        lab.client.add_knowledge("x" * MAX_REQUEST)
    options = [option for option in CHANNEL_OPTIONS if option[0] != "grpc.max_send_message_length"]
    with grpc.secure_channel(lab.host.address, lab.host.credentials.for_channel(), options) as channel:
        for metadata, code in ((lab.host.credentials.metadata, "RESOURCE_EXHAUSTED"), ((), "UNAUTHENTICATED")):
            with pytest.raises(grpc.RpcError) as refused:
                InstrumentServiceStub(channel).Attach(pb.AttachRequest(content=bytes(MAX_REQUEST)), metadata=metadata)
            assert refused.value.code().name == code
