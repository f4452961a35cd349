"""The main user flows in Chromium, at desktop and phone widths."""

import re
import uuid
from contextlib import closing
from datetime import timedelta
from urllib.parse import urljoin

import pytest
from playwright.sync_api import expect

from rota.calendar import EntryDraft
from rota.host.clock import get_now_ms
from rota.recurrence import to_local_time
from rota.v1 import bridge_pb2, schedule_pb2
from tests.support.bridges import create_owner_phone, export_entries, get_bridge_stub
from tests.support.bridges import get_join_link as scala_link
from tests.support.console import EPHEMERAL_PORT_ARGS, create_login_link, get_origin
from tests.support.machine import ZONE
from tests.support.nodes import get_calendar, open_node
from tests.support.ports import find_free_address
from tests.support.waiting import wait_until

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'
PHONE_WIDTH, DESKTOP_WIDTH = 390, 1280
parametrize_widths = pytest.mark.parametrize("width", [DESKTOP_WIDTH, PHONE_WIDTH])


def parametrize_viewport_widths(long_width):
    return pytest.mark.parametrize(
        "width",
        [
            pytest.param(width, marks=[pytest.mark.long] * (width == long_width))
            for width in (DESKTOP_WIDTH, PHONE_WIDTH)
        ],
    )


def get_listing(machine, session, routine):
    return machine.schedule.GetRoutine(schedule_pb2.RoutineName(session=session, routine=routine))


def list_titles(machine, session):
    response = machine.schedule.ListRoutines(schedule_pb2.ListRoutinesRequest(session=session))
    return [listing.standing.newest.routine.title for listing in response.routines]


def edit_as_session(machine, session, routine, **draft):
    request = schedule_pb2.ApplyRequest(
        request_id=uuid.uuid4().hex, changes=[{"routine": routine, "put": draft}]
    )
    return machine.as_session(session).Apply(request)


def open_path(page, path):
    """Navigate to `path` without the login's path secret, as a notification link does."""
    page.goto(urljoin(page.url, path))
    page.locator("#app").wait_for()


def click_button(scope, name):
    scope.get_by_role("button", name=name, exact=True).first.click()


def click_link(scope, name):
    scope.get_by_role("link", name=name).first.click()


def assert_no_horizontal_overflow(page):
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


@pytest.mark.long
@parametrize_widths
def test_routine_is_previewed_added_edited_and_deleted(laptop, page_factory, width):
    session, title = f"life{width}", f"Digest {width}"
    laptop.add_session(session)
    page = page_factory(laptop, width)
    toast = page.locator(".toast")

    click_link(page, "New routine")
    # Until the editor has loaded, "Session" can match a control of the previous page.
    page.get_by_label("When", exact=True).wait_for()
    page.get_by_label("Session", exact=True).select_option(f"laptop/{session}")
    page.get_by_label("When", exact=True).fill("every 10 minutes")
    expect(page.locator("#preview")).to_contain_text("144 runs a day")
    expect(page.locator("#preview li")).to_have_count(5)
    assert list_titles(laptop, session) == []
    assert_no_horizontal_overflow(page)

    page.get_by_label("Title").fill(title)
    page.get_by_label("Prompt").fill("What is new?")
    page.get_by_label("When", exact=True).fill("whenever")
    click_button(page, "Save")
    expect(page.get_by_label("When", exact=True)).to_have_attribute("aria-invalid", "true")
    expect(page.get_by_label("Prompt")).to_have_value("What is new?")

    page.get_by_label("When", exact=True).fill("daily at 08:00 starting tomorrow")
    click_button(page, "Save")
    expect(page.get_by_role("heading", level=1)).to_have_text(title)
    assert_no_horizontal_overflow(page)
    first_occurrence, second_occurrence, *_ = get_listing(laptop, session, title).next

    click_button(page, "Skip")
    expect(toast).to_contain_text("Skipped")
    assert get_listing(laptop, session, title).next[0] == second_occurrence
    click_button(toast, "Undo")
    expect(toast).to_contain_text("Undone")
    assert get_listing(laptop, session, title).next[0] == first_occurrence

    click_button(page, "Run now")
    expect(page.locator("#runs .reply")).to_contain_text("What is new?")

    click_button(page, "Pause")
    expect(toast).to_contain_text("Paused")
    assert not get_listing(laptop, session, title).enabled

    click_button(page, "Delete")
    expect(toast).to_contain_text("Deleted")
    assert list_titles(laptop, session) == []
    click_button(page.locator("#history li").last, "Restore this version")
    expect(toast).to_contain_text("Restored")
    assert get_listing(laptop, session, title).enabled


@parametrize_viewport_widths(DESKTOP_WIDTH)
def test_session_change_appears_without_reload_and_can_be_undone(laptop, page_factory, width):
    session, title = f"live{width}", f"Night poll {width}"
    laptop.add_session(session)
    laptop.add_routine(session, "Standing routine", prompt="Hello")
    page = page_factory(laptop, width)
    # This week may have less than five minutes left.
    tomorrow = to_local_time(get_now_ms(), ZONE).date() + timedelta(days=1)
    open_path(page, f"/?session=laptop/{session}&day={tomorrow}")
    expect(page.locator("#agenda" if width == PHONE_WIDTH else "#week")).to_be_visible()
    page.evaluate("window.sameDocument = true")

    laptop.add_routine(session, title, "every 5 minutes", by_session=True, prompt="Poll")
    expect(page.get_by_text(title).first).to_be_visible()
    assert page.get_by_text(title).count() <= 14, "one line a day, not one every five minutes"
    assert_no_horizontal_overflow(page)

    click_link(page, "Inbox")
    notice = page.locator(".notice", has_text=title)
    expect(notice.locator("ins", has_text="Poll").last).to_be_visible()
    assert_no_horizontal_overflow(page)
    click_button(notice, "Undo")
    expect(page.locator(".toast")).to_contain_text("Undone")
    assert list_titles(laptop, session) == ["Standing routine"]

    page.go_back()
    expect(page.locator(".calendar")).to_be_visible()
    expect(page.get_by_text(title)).to_have_count(0)
    assert page.evaluate("window.sameDocument")


@parametrize_viewport_widths(PHONE_WIDTH)
def test_markup_is_escaped_in_title_reply_and_diff(laptop, page_factory, width):
    session = f"markup{width}"
    directory = laptop.add_session(session, agent="command", agent_command="cat seen")
    (directory / "seen").write_text("before\n")
    routine = laptop.add_routine(session, MARKUP + "\u202e", prompt="Look", checks=["cat seen"])
    laptop.run_now(routine)
    (directory / "seen").write_text(MARKUP + "\n")
    laptop.run_now(routine)
    page = page_factory(laptop, width)

    open_path(page, f"/routines/{routine}")
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP + "\\u202e")
    expect(page.locator(".diff .added", has_text="img")).to_have_text("+" + MARKUP)
    expect(page.locator(".reply")).to_have_text(MARKUP)
    expect(page.locator("main img")).to_have_count(0)
    assert_no_horizontal_overflow(page)

    base_url = page.evaluate("document.baseURI")
    for path in ("week", "month", "agenda", "routines", "runs", f"sessions/{session}"):
        page.goto(f"{base_url}{path}?session=laptop/{session}")
        expect(page.locator("main")).to_contain_text(MARKUP)
        expect(page.locator("main img")).to_have_count(0)
        assert_no_horizontal_overflow(page)


@pytest.mark.long
@parametrize_widths
def test_session_page_sends_message_and_saves_limits(laptop, page_factory, width):
    session = f"talk{width}"
    laptop.add_session(session, agent="command", agent_command="tail -n 1 | tr a-z A-Z")
    page = page_factory(laptop, width)
    click_link(page, "Machines")
    click_link(page.locator("main"), session)
    expect(page.locator("main")).to_contain_text("not caged")

    page.get_by_label("Message").fill("good morning")
    click_button(page, "Send")
    expect(page.locator(".turn.agent")).to_contain_text("GOOD MORNING")
    expect(page.get_by_label("Message")).to_have_value("")

    # A live update arrives while the form is partly filled in.
    page.get_by_label("Quiet hours").fill("23:00-")
    laptop.add_routine(session, "Arrives meanwhile", prompt="Hello")
    expect(page.locator("#health")).to_contain_text("Arrives meanwhile")
    page.keyboard.type("06:00")
    page.get_by_label("Wakes a day").fill("7")
    click_button(page, "Save limits")
    expect(page.locator("#stats")).to_contain_text("of 7")
    policy = laptop.get_session(session).policy
    assert (policy.quiet, policy.max_wakes) == ("23:00-06:00", 7)
    assert_no_horizontal_overflow(page)


@pytest.mark.long
def test_title_edit_approves_no_command_and_stale_edit_is_rejected(laptop, page_factory):
    laptop.add_session("uncaged")
    routine = laptop.add_routine(
        "uncaged", "Tidy", by_session=True, run="touch a\ntouch b", checks=["date"]
    )
    page = page_factory(laptop)

    open_path(page, f"/edit/{routine}")
    page.get_by_label("Title").fill("Tidy up")
    click_button(page, "Save")
    expect(page.get_by_role("heading", level=1)).to_have_text("Tidy up")
    assert not get_listing(laptop, "uncaged", routine).standing.commands_approved

    click_link(page, "Edit")
    page.get_by_label("Title").fill("Tidy more")
    edit_as_session(laptop, "uncaged", routine, run="touch c")
    click_button(page, "Save")
    expect(page.get_by_role("alert")).to_be_visible()
    expect(page.get_by_label("Title")).to_have_value("Tidy more")
    assert list_titles(laptop, "uncaged") == ["Tidy up"]

    open_path(page, f"/routines/{routine}")
    click_button(page, "Approve these commands")
    expect(page.locator(".toast")).to_contain_text("Approved")
    assert get_listing(laptop, "uncaged", routine).standing.commands_approved


@pytest.mark.long
def test_notification_link_opens_request_after_login(laptop, page_factory):
    laptop.add_session("asking", policy={"writes": "ask"})
    routine = laptop.add_routine("asking", "Report", prompt="Old words")
    # Much longer than the excerpt in a notice.
    new_prompt = "New words. " * 600 + "The very end."
    request = edit_as_session(laptop, "asking", routine, prompt=new_prompt).request
    link = create_login_link(laptop)
    page = page_factory(width=PHONE_WIDTH)

    page.goto(f"{get_origin(link)}/inbox/{request}")
    expect(page.get_by_role("heading", name="Log in to Rota")).to_be_visible()
    page.goto(link)
    expect(page.locator("del")).to_contain_text("Old words")
    expect(page.locator("ins")).to_contain_text("The very end.")
    expect(page).to_have_url(f"{get_origin(link)}/inbox/{request}")
    click_button(page, "Approve")
    expect(page.locator(".toast")).to_contain_text("Approved")

    open_path(page, "/inbox/" + edit_as_session(laptop, "asking", routine, prompt="Worse").request)
    click_button(page, "Deny")
    expect(page.locator(".toast")).to_contain_text("Denied")
    assert get_listing(laptop, "asking", routine).standing.newest.routine.prompt == new_prompt


@pytest.mark.long
def test_remote_session_is_granted_and_displayed_while_offline(new_machine, page_factory):
    laptop, crib = new_machine(up=EPHEMERAL_PORT_ARGS).start(), new_machine("crib")
    token = laptop.run_cli("machine", "add", "crib", "--address", find_free_address()).stdout
    crib.run_cli("join", stdin=token)
    crib.start().add_session("far", grant=False)
    page = page_factory(laptop)

    click_link(page, "Machines")
    click_button(page, "Give it a schedule")
    wait_until(lambda: laptop.get_session("far").state == "active", "the schedule")
    routine = laptop.add_routine("far", "Sweep", run="echo swept")
    laptop.run_now(routine)
    wait_until(lambda: get_listing(laptop, "far", routine).last_run.outcome, "the run's summary")

    crib.stop()
    expect(page.locator("main .tag", has_text="away")).to_be_visible()
    click_link(page.locator("main"), "far")
    expect(page.locator("#conversation")).to_contain_text("does not answer")
    click_link(page, "Sweep")
    expect(page.locator("#runs")).to_contain_text("summaries")
    expect(page.locator("#runs")).to_contain_text("swept")


@pytest.mark.long
def test_calendar_supports_keyboard_navigation(laptop, page_factory):
    laptop.add_session("keys")
    routine = laptop.add_routine("keys", "Noon bell", "daily at 12:00", notify="Ding")
    page = page_factory(laptop)
    open_path(page, "/week?session=laptop/keys")

    page.keyboard.press("m")
    expect(page.locator("#month")).to_be_visible()
    page.keyboard.press("w")
    expect(page.locator("#week")).to_be_visible()
    page.keyboard.press("n")
    expect(page).to_have_url(re.compile("day="))
    expect(page.locator(".chip")).to_have_count(7)
    page.locator(".chip").last.press("Enter")
    page.get_by_role("button", name="Skip", exact=True).press("Enter")
    expect(page.locator(".chip")).to_have_count(6)
    assert get_listing(laptop, "keys", routine).enabled


@pytest.mark.long
def test_onboarding_creates_first_routine_and_page_reconnects_after_restart(
    new_machine, page_factory
):
    machine = new_machine(up=EPHEMERAL_PORT_ARGS).start()
    page = page_factory(machine)
    expect(page.locator("main")).to_contain_text("rota session add")

    machine.add_session("helper", grant=False)
    click_button(page, "Give helper a schedule")
    wait_until(lambda: machine.get_session("helper").state == "active", "the schedule")
    click_link(page, "Add the first routine")
    page.get_by_label("Title").fill("Dentist")
    page.get_by_label("When", exact=True).fill("tomorrow 14:00")
    page.get_by_label("Event").check()
    page.get_by_label("Length").fill("90m")
    click_button(page, "Save")
    expect(page.locator("#about")).to_contain_text("1h30m")

    click_link(page, "Routines")
    machine.kill_service("sync")
    machine.run_cli("add", "After the restart", "--when", "in 2h", "--session", "helper")
    expect(page.locator("main")).to_contain_text("After the restart")

    machine.run_cli("console", "--logout")
    machine.add_routine("helper", "Not for this browser")
    expect(page.get_by_role("heading", name="Log in to Rota")).to_be_visible()


@pytest.mark.long
def test_scala_app_event_is_adopted(laptop, page_factory):
    laptop.add_session("app")
    routine, phone, frames = laptop.add_routine("app", "Model"), create_owner_phone(laptop), []
    replica = phone.join(scala_link(laptop, "app"))
    replica.entries = export_entries(laptop, "app")
    phone.send = lambda topic, frame: frames.append(frame)
    phone.edit_event(
        replica, replica.get_event(routine), id="typed", title="Typed in the app", fields={}
    )
    incoming_frames = {"calendar_id": laptop.get_session("app").calendar_id, "frames": frames}
    list(
        get_bridge_stub(laptop).ExchangeFrames(
            iter([bridge_pb2.ExchangeFramesRequest(received=[incoming_frames])])
        )
    )
    page = page_factory(laptop)

    click_link(page, "Inbox")
    notice = page.locator(".notice", has_text="Typed in the app")
    click_button(notice, "Adopt")
    expect(notice).to_have_count(0)
    assert sorted(list_titles(laptop, "app")) == ["Model", "Typed in the app"]


@pytest.mark.long
def test_rejected_calendar_is_repaired(new_machine, page_factory):
    machine = new_machine(up=EPHEMERAL_PORT_ARGS).start()
    machine.add_session("opened")
    routine = machine.add_routine("opened", "Sweep", run="true")
    machine.stop()
    node = open_node(machine.home.get_state_directory("sync"))
    with closing(node.store):
        calendar = get_calendar(node, "opened")
        entry = node.keyring.create_session_signer(calendar).sign(
            EntryDraft("cal.meta", {"open": True}), get_now_ms()
        )
        node.replica.append_entries({calendar: [entry]})
    assert machine.start().run_now(routine).run.outcome == "skipped"
    page = page_factory(machine)

    click_link(page, "Inbox")
    click_button(page, "Put the calendar right")
    expect(page.locator(".toast")).to_be_visible()
    assert machine.run_now(routine).run.outcome == "ok"
    expect(page.locator(".notice", has_text="are refused")).to_have_count(0)
