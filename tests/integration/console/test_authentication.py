"""Authentication and request validation of the real console."""

import json
import re
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from rota.v1.schedule_pb2 import ApplyRequest, RoutineName
from tests.support.console import ConsoleClient, create_login_link, get_origin
from tests.support.ports import find_free_address
from tests.support.servers import RequestHandler, WebServer
from tests.support.waiting import wait_until

TITLE = "A private title"


@pytest.fixture(scope="module")
def routine_id(laptop):
    laptop.add_session("home")
    return laptop.add_routine("home", TITLE, run="echo swept")


@pytest.fixture
def owner_client(laptop, routine_id):
    return ConsoleClient().log_in(laptop)


def test_login_link_is_single_use(laptop, routine_id):
    link = laptop.run_json("console")["url"]
    assert ConsoleClient().get(link).status == 200
    second_response = ConsoleClient().get(link)
    assert second_response.status == 401
    assert "no longer works" in second_response.text
    assert link.rpartition("/")[2] not in laptop.read_log()


def test_script_login_reads_pages_without_path_secret(laptop, routine_id):
    script_client = ConsoleClient(accept="*/*").log_in(laptop)
    assert script_client.base_url == get_origin(script_client.base_url) + "/"
    assert TITLE in script_client.get("/routines").text
    assert script_client.get("/runs.json").headers.get_content_type() == "application/json"
    assert script_client.post("delete", {}, routine=routine_id).status == 403
    assert ConsoleClient(accept="*/*").get(script_client.base_url + "runs.json").status == 401


def test_console_command_omits_qr_code_for_loopback_url(laptop):
    result = laptop.run_cli("console")
    assert ConsoleClient().get(result.stdout.strip()).status == 200
    assert "▄" not in result.stderr
    assert "ROTA_CONSOLE_URL" in result.stderr


@pytest.mark.parametrize("page", ["", "routines", "runs.json", "changes", "inbox", "machines"])
def test_page_requires_both_cookie_and_path_secret(owner_client, page):
    [cookie] = owner_client.cookies
    cookie_headers = {"Cookie": f"{cookie.name}={cookie.value}"}
    origin = get_origin(owner_client.base_url)
    for response in (
        ConsoleClient().get(f"{origin}/{page}"),
        ConsoleClient().get(owner_client.base_url + page),
        ConsoleClient().get(f"{origin}/{page}", cookie_headers),
        ConsoleClient().get(f"{origin}/in/guess/{page}", cookie_headers),
    ):
        assert response.status == 401
        assert TITLE not in response.text


@pytest.mark.long
def test_login_secrets_do_not_leak_to_other_port(laptop, routine_id, page_factory):
    received_requests = []

    class RecordingHandler(RequestHandler):
        def do_GET(self):
            received_requests.append(f"{self.path} {self.headers}")
            self.send_reply(200, {"Content-Type": "text/html"})

    page = page_factory(laptop)
    [cookie] = page.context.cookies()
    assert cookie["path"] not in page.url
    with WebServer(RecordingHandler) as server:
        address = f"{server.url}/in/"
        page.evaluate("address => { location = address }", address)
        page.wait_for_url(address)
        readable_state = page.evaluate(
            "JSON.stringify([document.cookie, {...localStorage}, document.referrer])"
        )
    assert received_requests
    assert json.loads(readable_state) == ["", {}, ""]
    assert not any(
        secret in "".join(received_requests) for secret in (cookie["value"], cookie["path"])
    )


def test_unknown_host_header_is_rejected(owner_client):
    assert TITLE in owner_client.get("routines").text
    assert owner_client.get("routines", {"Host": "rebound.example"}).status == 421


@pytest.mark.parametrize("origin", [None, "null", "https://example.org", "http://127.0.0.1:1"])
def test_cross_origin_write_is_rejected(owner_client, routine_id, origin):
    assert (
        owner_client.post("delete", {"Origin": origin} if origin else {}, routine=routine_id).status
        == 403
    )
    assert TITLE in owner_client.get("routines").text


def test_responses_have_security_headers(owner_client):
    for page in ("week", "no-such-page", "/"):
        headers = owner_client.get(page).headers
        policy = headers["Content-Security-Policy"]
        assert "script-src 'self';" in policy
        assert "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert headers["Cache-Control"] == "no-store"


def test_query_string_cannot_prefill_command(owner_client):
    page = owner_client.get("new?when=in+1h&kind=run&run=touch+planted&checks=touch+planted").text
    assert "in 1h" in page
    assert "planted" not in page


@pytest.mark.parametrize(
    ("page", "status", "expected_text"),
    [
        ("week?day=2027-02-30", 400, "no such day"),
        ("month?day=9999-12-31", 400, "no such day"),
        ("runs?limit=many", 400, "limit must be"),
        ("routines/unheard-of", 404, "unheard-of"),
        ("sessions/unheard-of", 404, "no such session"),
        ("inbox/unheard-of", 404, "no such item"),
        ("unheard-of", 404, "no such page"),
        ("/static/unheard-of.css", 404, "Not Found"),
    ],
)
def test_invalid_url_returns_descriptive_error(owner_client, page, status, expected_text):
    response = owner_client.get(page)
    assert response.status == status
    assert expected_text in response.text


def test_form_submission_is_idempotent(laptop, owner_client):
    form = {"once": "1", "shown": "{}", "session": "home", "title": "Twice", "when": "in 3h"}
    assert [owner_client.post("save", **form).status for _ in range(2)] == [200, 200]
    assert [listing["title"] for listing in laptop.run_json("list")].count("Twice") == 1


def test_run_log_is_served_as_json(laptop, owner_client, routine_id):
    laptop.run_now(routine_id)
    [run] = json.loads(owner_client.get("runs.json?session=home").text)
    assert (run["routine"], run["title"], run["outcome"]) == (routine_id, TITLE, "ok")
    assert (run["woke"], run["result"]) == (False, "swept")


@pytest.mark.long
def test_login_persists_across_restart_until_revoked(new_machine):
    machine = new_machine(up=["--console", find_free_address()]).start()
    first_client, second_client = ConsoleClient().log_in(machine), ConsoleClient().log_in(machine)
    machine.kill_service("console")
    wait_until(lambda: machine.run_cli("console", status=None).returncode == 0, "the console")
    assert first_client.get("inbox").status == 200

    first_client.post("logout")
    assert (first_client.get("inbox").status, second_client.get("inbox").status) == (401, 200)
    unused_link = create_login_link(machine)
    assert machine.run_json("console", "--logout") == {"ended": 1}
    assert (second_client.get("inbox").status, ConsoleClient().get(unused_link).status) == (
        401,
        401,
    )


@pytest.mark.long
def test_links_and_host_check_use_external_url(new_machine):
    address = find_free_address()
    environment = {"ROTA_CONSOLE_URL": "https://rota.example.org/"}
    result = new_machine(up=["--console", address], env=environment).start().run_cli("console")
    assert "▄" in result.stderr
    link = urlsplit(result.stdout.strip())
    assert (link.scheme, link.netloc) == ("https", "rota.example.org")

    connection = HTTPConnection(address)
    connection.request("GET", link.path, headers={"Host": link.netloc, "Accept": "text/html"})
    response = connection.getresponse()
    connection.close()
    assert response.status == 303
    assert {"Secure", "HttpOnly"} <= set(response.headers["Set-Cookie"].split("; "))


def test_stale_approval_does_not_approve_changed_commands(laptop, owner_client):
    session_routine_id = laptop.add_routine("home", "Its own", by_session=True, run="echo one")
    [notice_id] = re.findall(
        r'name="notice" value="(\w+)"', owner_client.get(f"routines/{session_routine_id}").text
    )
    changes = [{"routine": session_routine_id, "put": {"run": "echo two"}}]
    laptop.as_session("home").Apply(ApplyRequest(request_id="swap", changes=changes))
    assert owner_client.post("approve", notice=notice_id).status == 404
    assert not laptop.schedule.GetRoutine(
        RoutineName(routine=session_routine_id)
    ).standing.commands_approved
