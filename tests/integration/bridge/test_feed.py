"""The iCalendar feed of a machine without the bridge role, fetched over HTTP."""

import gzip
import socket
import urllib.error
import urllib.request
from contextlib import ExitStack
from datetime import UTC, datetime

import icalendar
import psutil
import pytest
import recurring_ical_events

from rota.host.clock import get_now_ms
from rota.model import Routine
from rota.recurrence import to_local_time
from rota.recurrence.scala_codec import from_event_time
from rota.recurrence.text_codec import serialize_schedule
from rota.rpc.convert import from_message
from rota.v1 import owner_pb2, schedule_pb2
from rota.v1.bridge_pb2 import FeedLinksRequest
from rota_bridge.feed.server import MAX_CONNECTIONS
from rota_runner.rules.occurrences import SeriesTiming
from tests.support.bridges import configure_component, get_admin_stub
from tests.support.certificates import write_certificate
from tests.support.machine import ZONE
from tests.support.ports import find_free_address
from tests.support.transports import split_address
from tests.support.waiting import wait_until

NEXT_YEAR = datetime.now(UTC).year + 1
SCHEDULE_TEXTS = [
    *(
        f"{NEXT_YEAR}-07-01 09:30",
        "in 20m",
        "every 7h",
        "every 90m, 300 times",
        "every 2d at 08:00",
    ),
    *("daily at 8", "daily at 02:20", "daily at 8:00, 9:00 and 20:30", "weekdays at 9"),
    *("every other sunday at 02:30", "monthly on the 31st", "last weekday of the month"),
    *("0 11 8-14 * 4", "0 */6 * * *", "FREQ=MONTHLY;BYDAY=2TH;BYHOUR=7"),
    *("every 36h", "FREQ=YEARLY;BYMONTH=3;BYDAY=-1SU;BYHOUR=2"),
]


def fetch_url(url, *, method="GET", tls_context=None, **headers):
    """Return the status, the headers and the body."""
    handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls_context)
    request_headers = {name.replace("_", "-"): value for name, value in headers.items()}
    request = urllib.request.Request(url, method=method, headers=request_headers)
    try:
        response = urllib.request.build_opener(*handlers).open(request, timeout=60)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, response.headers, response.read()


def fetch_calendar(url):
    status, headers, body = fetch_url(url)
    assert (status, headers.get_content_type()) == (200, "text/calendar")
    return icalendar.Calendar.from_ical(body)


def fetch_descriptions(url):
    return {
        str(event["SUMMARY"]): str(event["DESCRIPTION"]) for event in fetch_calendar(url).events
    }


def expand_start_times(feed, from_ms, before_ms):
    bounds = (
        datetime.fromtimestamp(timestamp_ms / 1000, UTC) for timestamp_ms in (from_ms, before_ms)
    )
    times_by_title = {}
    for event in recurring_ical_events.of(feed).between(*bounds):
        times_by_title.setdefault(str(event["SUMMARY"]), []).append(
            int(event.start.timestamp()) * 1000
        )
    return {title: sorted(times) for title, times in times_by_title.items()}


def apply_change(machine, **fields):
    machine.schedule.Apply(schedule_pb2.ApplyRequest(changes=[fields]))


@pytest.fixture(scope="module")
def laptop(shared_machine):
    assert "bridge" not in shared_machine.get_pids()
    shared_machine.run_json("feed", "enable", "--listen", find_free_address())
    return shared_machine


def add_session_feed(laptop, name):
    laptop.add_session(name)
    return get_admin_stub(laptop).GetFeedLinks(FeedLinksRequest()).sessions[f"laptop/{name}"]


def test_independent_expansion_matches_runner_times(laptop):
    url, from_ms = add_session_feed(laptop, "kinds"), get_now_ms()
    for schedule_text in SCHEDULE_TEXTS:
        laptop.add_routine(
            "kinds", schedule_text, schedule_text, zone="Europe/Prague", notify="Now."
        )
    laptop.add_routine(
        "kinds", "far south", "daily at 02:10", zone="Australia/Lord_Howe", notify="Now."
    )
    scala_schedule = from_event_time(1_801_382_400_000, {"freq": "monthly"}, {}, "Europe/Prague")
    apply_change(
        laptop,
        session="kinds",
        put={"title": "from an app", "schedule": serialize_schedule(scala_schedule)},
    )
    apply_change(laptop, session="kinds", routine="weekdays at 9", skip={})
    apply_change(laptop, session="kinds", routine="every 2d at 08:00", skip={"move_to": "23:45"})

    # Cover both DST transitions, regardless of the current date.
    before_ms = int(datetime(NEXT_YEAR, 7, 2, tzinfo=UTC).timestamp()) * 1000
    before_ms = max(before_ms, from_ms + 370 * 86_400_000)
    expected_times = {}
    response = laptop.schedule.ListRoutines(schedule_pb2.ListRoutinesRequest(session="kinds"))
    for listing in response.routines:
        routine = from_message(listing.standing.newest.routine, Routine)
        timing, due_ms, times = SeriesTiming.from_action(routine), from_ms, []
        while (due_ms := timing.get_next_after(due_ms)) and due_ms < before_ms:
            times.append(due_ms // 1000 * 1000)
        expected_times[routine.title] = times
    assert len(expected_times) == len(SCHEDULE_TEXTS) + 2
    assert expand_start_times(fetch_calendar(url), from_ms, before_ms) == expected_times


@pytest.mark.long
def test_feed_shows_past_run_times_and_last_result(laptop):
    url = add_session_feed(laptop, "live")
    routine = laptop.add_routine("live", "tick", "in 2s", run="printf 'all %s' clear")
    finished_runs = laptop.wait_for_runs(routine)
    times = [run.due_ms // 1000 * 1000 for run in finished_runs]
    assert expand_start_times(fetch_calendar(url), times[0] - 60_000, times[-1] + 60_000) == {
        "tick": times
    }
    wait_until(lambda: "all clear" in fetch_descriptions(url)["tick"], "the result")
    assert "Last run: ok" in fetch_descriptions(url)["tick"]


def test_quiet_hours_defer_commands_but_not_owner_notifications(laptop):
    url = add_session_feed(laptop, "quiet")
    laptop.owner.SetPolicy(owner_pb2.SetPolicyRequest(session="quiet", quiet="23:00-06:00"))
    for title, action in {"work": "run", "reminder": "notify"}.items():
        laptop.add_routine("quiet", title, "daily at 04:00", **{action: "true"})
    start_times = expand_start_times(
        fetch_calendar(url), get_now_ms(), get_now_ms() + 3 * 86_400_000
    )
    hours = {
        title: {to_local_time(timestamp_ms, ZONE).hour for timestamp_ms in times}
        for title, times in start_times.items()
    }
    assert hours == {"work": {6}, "reminder": {4}}


def test_feed_omits_prompts_and_commands_by_default(laptop):
    url = add_session_feed(laptop, "private")
    # This session's agent echoes its prompt, and a failure reason includes the command.
    laptop.run_now(
        laptop.add_routine("private", "ask", prompt="hush one", checks=["true hush two"])
    )
    laptop.run_now(laptop.add_routine("private", "fail", run="exit 3 # hush three"))
    laptop.add_routine("private", "tell", notify="hush four")
    wait_until(lambda: str(fetch_descriptions(url)).count("Last run") == 2, "the results")
    assert b"hush" not in fetch_url(url)[2].replace(b"\r\n ", b"")

    assert laptop.run_json("feed", "enable", "--actions")["sessions"]["laptop/private"] == url
    event_descriptions = fetch_descriptions(url)
    assert "Check: true hush two\nPrompt: hush one" in event_descriptions["ask"]
    assert "Run: exit 3 # hush three" in event_descriptions["fail"]
    laptop.run_cli("feed", "enable", "--no-actions")
    assert "hush" not in str(fetch_descriptions(url))


def test_feed_lists_active_routines_and_supports_conditional_get(laptop):
    url = add_session_feed(laptop, "changing")
    for title in ("kept", "paused", "removed"):
        laptop.add_routine("changing", title, notify="Now.")
    laptop.add_routine("changing", "dentist")
    _, headers, body = fetch_url(url)
    assert fetch_url(url, If_None_Match=headers["ETag"])[::2] == (304, b"")
    assert gzip.decompress(fetch_url(url, Accept_Encoding="gzip")[2]) == body
    assert fetch_url(url, method="HEAD")[1]["Content-Length"] == str(len(body))

    apply_change(laptop, session="changing", routine="paused", put={"enabled": False})
    apply_change(laptop, session="changing", routine="removed", remove=True)
    assert fetch_url(url, If_None_Match=headers["ETag"])[0] == 200
    assert fetch_descriptions(url).keys() == {"kept", "dentist"}
    laptop.owner.SetPolicy(owner_pb2.SetPolicyRequest(session="changing", paused=True))
    assert fetch_descriptions(url).keys() == {"dentist"}


def test_link_authorizes_single_feed_until_rotated(laptop):
    first_url, second_url = add_session_feed(laptop, "one"), add_session_feed(laptop, "two")
    laptop.add_routine("one", "first", notify="Now.")
    laptop.add_routine("two", "second", notify="Now.")
    all_sessions_url = get_admin_stub(laptop).GetFeedLinks(FeedLinksRequest()).url
    assert fetch_descriptions(first_url).keys() == {"first"}
    assert fetch_descriptions(all_sessions_url).keys() >= {"first", "second"}
    base_url = all_sessions_url.rsplit("/", 2)[0]
    for url in (
        first_url.replace("/one.", "/two."),
        first_url.replace("laptop/one", "all"),
        f"{base_url}/",
    ):
        assert fetch_url(url)[::2] == (404, b"")
    assert fetch_url(first_url, method="DELETE")[0] == 405

    rotated = laptop.run_json("feed", "rotate")
    assert [
        fetch_url(url)[0] for url in (first_url, second_url, all_sessions_url, rotated["url"])
    ] == [404, 404, 404, 200]
    for url in (first_url, second_url, all_sessions_url, rotated["url"]):
        assert url.split("/")[3] not in laptop.read_log()
    assert laptop.home.bridge_settings.stat().st_mode & 0o777 == 0o600


def test_feed_keeps_serving_after_invalid_settings_and_request(laptop):
    url = get_admin_stub(laptop).GetFeedLinks(FeedLinksRequest()).url
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        address = f"127.0.0.1:{occupied_socket.getsockname()[1]}"
        assert (
            "already in use"
            in laptop.run_cli("feed", "enable", "--listen", address, status=1).stderr
        )
    with socket.create_connection(split_address(url.split("/")[2]), 30) as connection:
        connection.sendall(b"\x16\x03\x01 not HTTP\r\n\r\n")
        assert connection.recv(100) == b""
    assert fetch_url(url)[0] == 200


def test_idle_connections_do_not_block_new_clients(laptop):
    url = get_admin_stub(laptop).GetFeedLinks(FeedLinksRequest()).url
    with ExitStack() as stack:
        address = split_address(url.split("/")[2])
        for _ in range(MAX_CONNECTIONS + 50):
            stack.enter_context(socket.create_connection(address, 30))
        assert fetch_url(url)[0] == 200
        connections = psutil.Process(laptop.get_pids()["bridge"]).net_connections("tcp")
        assert len(connections) <= MAX_CONNECTIONS + 2


def test_feed_server_reloads_renewed_certificate(laptop, tmp_path):
    initial_context = write_certificate(pem := tmp_path / "feed.pem")
    url = laptop.run_json("feed", "enable", "--cert", pem)["url"]
    try:
        assert url.startswith("https://")
        status, _, body = fetch_url(url, tls_context=initial_context)
        assert (status, body.endswith(b"END:VCALENDAR\r\n")) == (200, True)
        renewed_context = write_certificate(pem)
        assert fetch_url(url, tls_context=renewed_context)[0] == 200
        pem.write_text("half written")
        assert fetch_url(url, tls_context=renewed_context)[0] == 200
    finally:
        configure_component(laptop, "feed", listen=url.split("/")[2])


@pytest.mark.long
def test_feed_settings_persist_across_restart_until_disabled(laptop):
    url = get_admin_stub(laptop).GetFeedLinks(FeedLinksRequest()).url
    laptop.restart()
    assert laptop.run_json("feed", "enable")["url"] == url
    assert fetch_url(url)[0] == 200

    laptop.run_cli("feed", "disable")
    wait_until(lambda: "bridge" not in laptop.get_pids(), "the bridge to stop")
    assert not laptop.home.bridge_settings.exists()
    laptop.run_json("feed", "enable", "--listen", url.split("/")[2])
    assert fetch_url(url)[0] == 404


@pytest.mark.long
def test_environment_variable_enables_feed(new_machine):
    machine = new_machine(env={"ROTA_FEED": find_free_address()}).start()
    assert fetch_url(machine.run_json("feed", "enable")["url"])[0] == 200
    assert "ROTA_FEED" in machine.run_cli("feed", "disable", status=1).stderr


@pytest.mark.long
def test_feed_returns_503_while_sync_is_unavailable(machine):
    url = machine.run_json("feed", "enable", "--listen", find_free_address())["url"]
    sync_process = psutil.Process(machine.get_pids()["sync"])
    sync_process.suspend()
    try:
        assert fetch_url(url)[0] == 503
    finally:
        sync_process.resume()
    assert fetch_url(url)[0] == 200
