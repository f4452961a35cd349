import pytest

from tests.support.console import EPHEMERAL_PORT_ARGS, create_login_link
from tests.support.machine import Machine
from tests.support.programs import require_program
from tests.support.waiting import WAIT_TIMEOUT_S


@pytest.fixture(scope="module")
def laptop(tmp_path_factory):
    """A module-scoped machine with a console. Each test uses a separate session."""
    with Machine(tmp_path_factory.mktemp("console"), up=EPHEMERAL_PORT_ARGS) as machine:
        yield machine


# At most module scope: no other event loop can run while Playwright is active.
@pytest.fixture(scope="module")
def chromium():
    from playwright.sync_api import expect, sync_playwright

    path = require_program("chromium")
    expect.set_options(timeout=WAIT_TIMEOUT_S * 1000)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path) as browser,
    ):
        yield browser


@pytest.fixture
def page_factory(chromium):
    """A factory of pages, logged in to `machine` if given. A script error fails the test."""
    contexts, script_errors = [], []

    def record_csp_violation(message):
        if "Content Security Policy" in message.text:
            script_errors.append(message.text)

    def open_page(machine=None, width=1280, **options):
        context = chromium.new_context(
            viewport={"width": width, "height": 844}, reduced_motion="reduce", **options
        )
        context.set_default_timeout(WAIT_TIMEOUT_S * 1000)
        contexts.append(context)
        page = context.new_page()
        page.on("pageerror", script_errors.append)
        page.on("console", record_csp_violation)
        if machine:
            page.goto(create_login_link(machine))
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert script_errors == []
