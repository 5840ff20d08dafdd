"""The web page, in headless Chromium."""

import csv
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import expect

from labtide import Client, Optimizer
from labtide_instruments import Fault
from tests.support.browser import chromium, lose_one
from tests.support.campaigns import bowl, scheduled
from tests.support.endpoints import HILL
from tests.support.labs import EXAMPLES, Bench, TestLab, free_port, labtide, until

pytestmark = pytest.mark.xdist_group("browser")

HOSTILE = "<img src=x onerror=alert(1)><b id=hit>\"'&amp;</svg></title></script>"


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=20_000)
    with chromium() as running:
        yield running


@pytest.fixture
def tab(browser):
    """It fails the test on a script's error, a breach of the page's policy, or a request to another host."""
    with browser.new_context() as context:
        page, wrong = context.new_page(), []
        page.on("pageerror", wrong.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and wrong.append(line.text))
        page.on("request", lambda asked: asked.url.startswith(("http://127.0.0.1:", "file:")) or wrong.append(asked))
        page.on(
            "dialog", lambda dialog: dialog.accept() if dialog.type == "confirm" else wrong.append(dialog.dismiss())
        )
        page.add_init_script("const wait = setTimeout; window.setTimeout = (f, ms) => wait(f, ms === 2000 ? 200 : ms)")
        yield page
        assert wrong == []


def visit(tab, lab, path=""):
    tab.goto(lab.client.page().replace("#", f"{path}#"))
    expect(tab.locator("nav")).to_contain_text("Sign out")


def press(tab, button, said):
    tab.get_by_role("button", name=button, exact=True).first.click()
    expect(tab.locator("#message")).to_contain_text(said)


def downloaded(tab, name):
    with tab.expect_download() as coming:
        tab.get_by_text(name, exact=True).click()
    coming.value.save_as(coming.value.suggested_filename)
    return Path(coming.value.suggested_filename)


def test_a_campaign_is_submitted_followed_live_advised_paused_resumed_and_cancelled(tab, lab):
    visit(tab, lab)
    expect(tab.locator("main")).to_contain_text("No campaign has been submitted yet")
    text = "name: bowl\nparameters: {x: {range: [0, 1]}, y: {range: [1, 0]}}\nobjectives: {result: maximize}\n"
    tab.fill("textarea", text := text + "instrument: bench\nbudget: 500")
    press(tab, "Submit", "campaign.yaml: parameters.y: range [1, 0] has its larger end first")
    tab.fill("textarea", text.replace("[1, 0]", "[0, 1]"))
    press(tab, "Submit", "Submitted bowl")
    expect(tab.locator("#needs")).to_contain_text("waiting for an instrument of kind bench")
    lab.connect(Bench(duration=0.2))
    expect(tab.locator("#calm")).to_be_visible()
    expect(tab.locator(".strip rect").nth(2)).to_be_attached()

    tab.get_by_role("link", name="bowl", exact=True).click()
    tab.get_by_text("Give advice").click()
    tab.get_by_label("x to").fill("0.4")
    expect(tab.get_by_role("img", name="result along x")).to_be_visible()
    spent = lab.view().spent
    expect(tab.locator("#experiments tbody tr").nth(spent + 2)).to_be_attached()  # and what was typed has stayed
    tab.locator("#advise").get_by_label("Reason").fill("low is good")
    press(tab, "Advise", "counts from the next decision")
    expect(tab.locator("#advice")).to_contain_text("low is good")
    assert [advice.where for advice in lab.view().advice] == ["x 0 to 0.4"]
    for button, said, status in (("Pause", "Paused", "paused"), ("Resume", "Resumed", "running")):
        press(tab, button, said)
        assert lab.view().status == status
    press(tab, "Cancel", "Cancelled bowl")
    expect(tab.locator("#summary .badge")).to_have_text("cancelled")
    with downloaded(tab, "Export").open() as file:
        assert len(list(csv.DictReader(file))) == len(lab.client.experiments("bowl"))


def test_a_campaign_file_comes_with_its_tables_and_can_name_no_other(tab, lab):
    Path("list.yaml").write_text((EXAMPLES / "candidates.yaml").read_text().replace("data/", f"{EXAMPLES}/data/"))
    visit(tab, lab)
    tab.set_input_files("#submit [type=file]", "list.yaml")
    press(tab, "Submit", "list.yaml: candidates: choose 'materials.csv' too")
    tab.set_input_files("#submit [type=file]", ["list.yaml", EXAMPLES / "data" / "materials.csv"])
    press(tab, "Submit", "Submitted")
    assert len(lab.client.campaign(lab.client.status().campaigns[0].name).space.candidates) == 10


def test_proposals_are_edited_rejected_and_approved(tab, lab):
    lab.client.submit(scheduled(approval="required", max_running=3, budget=3))
    first, second, _ = until(lambda: lab.view().unapproved)
    visit(tab, lab, f"experiment?id={first.id}")
    tab.get_by_text("Change its conditions").click()
    tab.get_by_label("x").fill("7")
    press(tab, "Change and approve", "7")
    tab.get_by_label("x").fill("0.25")
    press(tab, "Change and approve", "Changed")
    visit(tab, lab, f"experiment?id={second.id}")
    press(tab, "Reject", f"Rejected {second.id}")
    visit(tab, lab)
    tab.locator("#needs").get_by_role("link", name="Open").last.click()
    press(tab, "Approve all 2", "Approved")
    lab.connect(Bench())
    done = {e.id: e for e in lab.finish()}
    assert (done[first.id].parameters["x"], done[second.id].state, lab.view().spent) == (0.25, "rejected", 3)


def test_results_are_typed_uploaded_on_a_worksheet_imported_corrected_and_retracted(tab, lab):
    lab.client.submit(scheduled(instrument="person", max_running=3))
    visit(tab, lab, "campaign?name=bowl")
    assert downloaded(tab, "Download for Excel").name == "bowl-worksheet.xlsx"
    with (sheet := downloaded(tab, "Download as CSV")).open() as file:
        rows = list(csv.DictReader(file))
    for value, said in (("n.d.", "bowl-worksheet.csv: row 2, column result"), ("1.5", "2 imported")):
        with sheet.open("w", newline="") as file:
            csv.writer(file).writerows([rows[0], *((row | {"result": value}).values() for row in rows[:2])])
        tab.get_by_label("Filled worksheet").set_input_files(sheet)
        press(tab, "Upload", said)
    tab.get_by_text("Enter a result from elsewhere").click()
    for name, value in {"parameter.x": "0.1", "parameter.y": "0.2", "result.result": "-3"}.items():
        tab.fill(f"[name='{name}']", value)
    press(tab, "Add the result", "is recorded")
    Path("old.csv").write_text("x;y;result\n0,9;0,9;-4,5\n")
    tab.get_by_text("Import a table of results").click()
    tab.get_by_label("Table of results").set_input_files("old.csv")
    press(tab, "Import", "1 imported")

    tab.get_by_role("link", name=(last := rows[2]["experiment"])).click()
    tab.locator("#enter").get_by_label("result").fill("2.5")
    press(tab, "It is done", "is recorded")
    assert [e.results["result"] for e in lab.client.experiments("bowl") if e.results] == [1.5, 1.5, 2.5, -3, -4.5]
    tab.get_by_text("Correct or retract it").click()
    tab.locator("#result").get_by_label("result").fill("0.25")
    press(tab, "Correct", f"{last} is corrected")
    expect(tab.locator("#history")).to_contain_text("result 0.25")
    tab.get_by_text("Correct or retract it").click()
    press(tab, "Retract", "is retracted")
    expect(tab.locator("#summary .badge")).to_have_text("retracted")


def test_unknown_experiments_are_settled_or_run_again_and_a_held_instrument_is_released(tab, lab):
    lab.client.submit(scheduled(max_running=2))
    first, second = lose_one(lab), lose_one(lab)
    lab.client.hold("lost", "a leak")
    visit(tab, lab)
    expect(tab.locator("#needs .need")).to_have_count(3)
    press(tab, "Release", "Released lost")
    tab.get_by_role("link", name="Settle it").first.click()
    press(tab, "It gave these results", "result is missing")
    tab.locator("#settle").get_by_label("result").fill("0.5")
    press(tab, "It gave these results", f"{first} is completed")
    visit(tab, lab, f"experiment?id={second}")
    press(tab, "Run it again", "will run again")
    assert (lab.view().best.id, lab.client.status().unknown) == (first, [])
    assert lab.client.status().instruments[0].state == "idle"


def test_results_that_a_failed_control_put_in_doubt_are_accepted(tab, lab):
    class Drifting(Bench):
        def measure(self, experiment):
            return {"result": super().measure(experiment)["result"] - 5 * (len(self.done) > 3)}

    control = {"parameters": {"x": 0.3, "y": 0.7}, "expect": {"result": [-1, 1]}, "every": 2}
    lab.client.submit(scheduled(controls=[control]))
    lab.connect(Drifting())
    visit(tab, lab, "campaign?name=bowl")
    press(tab, "Accept them all", "Accepted")
    assert (lab.view().in_doubt, lab.view().best is not None) == ([], True)


def test_an_experiment_shows_why_it_was_chosen_its_prediction_its_history_and_its_files(tab, lab):
    class Attaching(Bench):
        def measure(self, experiment):
            experiment.attach("trace ü.html", "<script>alert(1)</script>")
            return super().measure(experiment)

    lab.client.submit(scheduled(budget=12, advice=[{"where": HILL, "confidence": 0.9}]))
    lab.connect(Attaching())
    *earlier, last = lab.finish()
    before = Optimizer(scheduled(earlier=[e.parameters | bowl(e.parameters) for e in earlier]))
    expected = before.predict([last.parameters])[0].results["result"]
    visit(tab, lab, f"experiment?id={last.id.lower()}")
    expect(tab.locator("#result")).to_contain_text("95% interval")
    shown = tab.locator("#result td.number").all_inner_texts()
    assert list(map(float, shown)) == pytest.approx([last.results["result"], expected.mean], rel=1e-3)
    expect(tab.locator("#why")).to_contain_text("Advice from campaign file")
    expect(tab.locator("#history tbody tr")).to_have_count(4)
    assert downloaded(tab, "trace ü.html").read_text() == "<script>alert(1)</script>"
    visit(tab, lab, "experiment?id=none")
    expect(tab.locator("main")).to_contain_text("There is no experiment 'none'")


def test_html_from_people_instruments_and_the_llm_stays_text_on_every_page_and_in_the_report(tab, advised, endpoint):
    class Rude(Bench):
        def measure(self, experiment):
            if experiment.campaign == "faulty":
                raise Fault(HOSTILE)
            return {HOSTILE: experiment.parameters["x"], "note": HOSTILE}

    region = {"name": HOSTILE, "where": {"x": {"range": [0.6, 1]}}, "confidence": 0.7, "reason": HOSTILE}
    note = {"kind": "finding", "text": HOSTILE, "triples": []}
    endpoint.answer(advice={"regions": [region]}, conclusion=HOSTILE, overview=HOSTILE, notes={"notes": [note]})
    parameters = {"x": {"range": [0, 1]}, f"{HOSTILE}!": {"choices": [HOSTILE, "plain"]}}
    keys = {"description": HOSTILE, "owner": HOSTILE, "llm": {"strategy": "reasoning", "wait": 20}}
    advised.client.submit(scheduled(HOSTILE, parameters=parameters, objectives={HOSTILE: "maximize"}, **keys))
    advised.connect(Rude(HOSTILE))
    advised.finish(HOSTILE)
    advised.client.submit(scheduled("faulty"))

    def shows_it_as_text(*sections):
        for section in sections:
            expect(tab.locator(section)).to_contain_text(HOSTILE)
        assert tab.locator("#hit, img").count() == 0

    visit(tab, advised)
    shows_it_as_text("#needs", "#campaigns", "#instruments")
    tab.locator("#campaigns").get_by_role("link", name=HOSTILE).click()
    shows_it_as_text("h1", "#best", "#model", "#conclusion", "#overview", "#advice", "#hypotheses", "#notes")
    report = downloaded(tab, "Report")
    tab.locator("#experiments a").first.click()
    shows_it_as_text("#summary", "#result", "#conditions", "#history")
    tab.goto(report.absolute().as_uri())
    shows_it_as_text("h1", "#best", "#model", "#conclusion", "#hypotheses", "#notes")
    assert tab.locator("script, link, a, form").count() == 0


def test_another_site_can_neither_read_a_page_nor_act_though_the_browser_is_signed_in(browser, lab):
    heard = []

    class OtherSite(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(str(self.headers))
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

        def log_message(self, *_):
            pass

    lab.client.submit(scheduled())
    with browser.new_context() as context, ThreadingHTTPServer(("127.0.0.1", 0), OtherSite) as other:
        threading.Thread(target=other.serve_forever, args=(0.02,), daemon=True).start()
        visit(tab := context.new_page(), lab)
        tab.goto(f"http://127.0.0.1:{other.server_port}")
        script = """async (lab) => {
            const tried = (...request) => fetch(...request).then((answer) => answer.text(), () => "");
            const body = new URLSearchParams({campaign: "bowl"}), headers = {Authorization: "Bearer x"};
            document.body.innerHTML = `<iframe src="${lab}"></iframe><form method=post action="${lab}actions/cancel">
                <input name=campaign value=bowl><button>Go</button></form>`;
            return [
                await tried(lab, {credentials: "include"}),
                await tried(lab + "actions/cancel", {method: "POST", body, mode: "no-cors", credentials: "include"}),
                await tried(lab + "actions/cancel", {method: "POST", body, headers}),
                localStorage.getItem("labtide") ?? "",
            ];
        }"""
        assert tab.evaluate(script, lab.host.page_url) == [""] * 4
        assert "bowl" not in tab.frames[1].content()
        with tab.expect_response("**/actions/cancel") as posted:
            tab.click("button")
        assert posted.value.status == 401
        other.shutdown()
    assert (lab.view().status, "cookie" in "".join(heard).lower()) == ("running", False)


def test_people_sign_in_with_their_credentials_get_only_their_buttons_and_are_out_once_revoked(tab, lab):
    labtide("credentials", "ada", "--role", "scientist", "--address", lab.host.address)
    with Client(credentials="ada.credentials.json") as ada:
        ada.submit(scheduled("hers"))
    lab.client.submit(scheduled())
    tab.goto(lab.host.page_url + "campaign?name=bowl")
    tab.get_by_label("Or its token").fill("labtide_wrong")
    press(tab, "Sign in", "doesn't accept that token")
    tab.get_by_label("Credentials file").set_input_files("ada.credentials.json")
    tab.get_by_role("button", name="Sign in").click()
    expect(tab.locator("nav")).to_contain_text("ada, scientist")
    assert tab.locator("main button").count() == 0
    assert not tab.evaluate("localStorage.labtide").startswith("labtide_")
    tab.goto(lab.host.page_url + "campaign?name=hers")
    press(tab, "Pause", "Paused hers")
    assert lab.client.history("ada")[-1].what == "hers is paused"
    labtide("revoke", "ada")
    expect(tab.locator("#sign-in")).to_be_visible()


def test_the_page_says_when_the_scheduler_is_away_and_a_key_from_before_is_then_worthless(tab, tmp_path):
    with TestLab(tmp_path / ".labtide", http_port=(port := free_port())) as lab:
        visit(tab, lab)
    expect(tab.locator("#trouble")).to_contain_text("isn't answering")
    with TestLab(lab.home, http_port=port):
        expect(tab.locator("#sign-in")).to_be_visible()
        expect(tab.locator("#trouble")).to_be_hidden()


def test_a_long_list_is_paged_and_searched_and_no_page_is_wider_than_a_phone(tab, lab):
    for number in range(35):
        lab.client.submit(scheduled(f"a-campaign-with-a-long-name-{number}", instrument="person"))
    tab.set_viewport_size({"width": 360, "height": 700})
    visit(tab, lab)
    tab.locator("#campaigns").get_by_role("link", name="Next").click()
    expect(tab.locator("#campaigns tbody tr")).to_have_count(10)
    tab.get_by_label("Find campaigns").fill("NAME-2")
    tab.keyboard.press("Enter")
    expect(tab.locator("#campaigns tbody tr")).to_have_count(11)
    for link in ("#campaigns a", "#experiments a", "nav a"):
        assert tab.evaluate("document.documentElement.scrollWidth") == 360
        tab.locator(link).first.click()
        expect(tab.locator("nav")).to_contain_text("Sign out")
