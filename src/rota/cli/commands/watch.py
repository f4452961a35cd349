"""`rota watch`: the commands that the check presets run."""

import gc
from typing import Any

import click

from rota.watch.options import OPTIONS_BY_KIND, WatchOptions


@click.group("watch")
def watch_group() -> None:
    """Print a page, a feed or files in a stable form, for use as a check."""


@watch_group.command("url", params=[*OPTIONS_BY_KIND["url"]])
@click.argument("address")
def print_page(address: str, **options: Any) -> None:
    """Print a page's visible text, or JSON with sorted keys."""
    from rota.watch.pages import read_page

    _print_lines(read_page(address, _build_options(options)))


@watch_group.command("feed", params=[*OPTIONS_BY_KIND["feed"]])
@click.argument("address")
def print_feed(address: str, **options: Any) -> None:
    """Print the title, link, id and text of each item of an RSS, Atom or JSON feed."""
    from rota.watch.feeds import read_feed

    _print_lines(read_feed(address, _build_options(options)))


@watch_group.command("files")
@click.argument("path", default=".")
def print_file_digests(path: str) -> None:
    """Print a digest of each file under a path or a glob pattern."""
    from rota.watch.files import describe_files

    _print_lines(describe_files(path))


def _build_options(values: dict[str, Any]) -> WatchOptions:
    """Build options from `values`, keyed as in `OPTIONS_BY_KIND`. A feed has only some keys."""
    return WatchOptions(
        selectors=values.get("selectors", ()),
        json_path=values.get("json_path"),
        links=values.get("links", False),
        ignore_order=values.get("ignore_order", False),
        ignore_patterns=values["ignore_patterns"],
        encoding=values["encoding"],
        headers=values["headers"],
    )


def _print_lines(lines: list[str]) -> None:
    # UTF-8 in every locale, so that a baseline does not depend on the cage's environment.
    click.echo("\n".join(lines).encode(errors="backslashreplace"))
    # The process exits next, and the final garbage collections would take 5% of its run time.
    gc.freeze()
