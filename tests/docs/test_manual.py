"""The manual's links resolve, and its examples use existing commands and options."""

import re
import shlex

import click
import pytest

from rota.cli.main import root_group
from tests.support.paths import CHECKOUT

README = CHECKOUT / "README.md"
PAGES = [
    README,
    CHECKOUT / "CHANGELOG.md",
    CHECKOUT / "CONTRIBUTING.md",
    *sorted((CHECKOUT / "docs").glob("*.md")),
]
FENCED_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def read_prose(page):
    return FENCED_BLOCK.sub("", page.read_text())


def iter_links(page):
    """Yield the target file and anchor of each relative link in `page`."""
    for target in re.findall(r"\]\(([^):]+)\)", read_prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def list_anchors(page):
    headings = re.findall(r"^#+ (.+)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def get_subcommands(command):
    context = click.Context(command)
    names = command.list_commands(context) if isinstance(command, click.Group) else []
    return {name: command.get_command(context, name) for name in names}


def iter_shell_examples(page):
    """Yield the arguments of each `rota` command that starts a line or follows a pipe."""
    for language, block in FENCED_BLOCK.findall(page.read_text()):
        if language in ("sh", "console"):
            lines = block.replace("\\\n", " ")
            for rest in re.findall(r"(?:^|^\$ |\| )(?:\w+=\S+ )*rota (.+)", lines, re.MULTILINE):
                yield shlex.split(re.split(r" (?:--|\||&&|<|>) ", rest)[0], comments=True)


@parametrize_pages
def test_relative_links_resolve(page):
    for file, anchor in iter_links(page):
        assert file.exists(), file
        assert not anchor or anchor in list_anchors(file), f"{file.name}#{anchor}"


def test_readme_links_every_page():
    assert set(PAGES) - {file for file, _ in iter_links(README)} == {README}


@parametrize_pages
def test_examples_use_existing_commands_and_options(page):
    for arguments in iter_shell_examples(page):
        command = root_group
        while children := get_subcommands(command):
            command = children[arguments.pop(0)]
        known_options = {
            name
            for parameter in command.params
            for name in parameter.opts + parameter.secondary_opts
        }
        assert {argument for argument in arguments if re.fullmatch(r"--?[a-z-]+", argument)} - {
            "-"
        } <= known_options


def test_cli_reference_lists_every_command():
    text = (CHECKOUT / "docs" / "cli.md").read_text().partition("## JSON")[0]
    first_cells = "".join(re.findall(r"^\| (`.+?`) \|", text, re.MULTILINE))
    documented = set()
    for usage in re.findall(r"`(?:rota )?(.+?)`", first_cells):
        name, second, *_ = *usage.split(), ""
        documented |= {name, *(f"{name} {subcommand}" for subcommand in second.split("\\|"))}
    for name, command in get_subcommands(root_group).items():
        assert {
            name,
            *(f"{name} {subcommand}" for subcommand in get_subcommands(command)),
        } <= documented
