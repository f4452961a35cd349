"""Check presets. Each expands to shell commands whose output changes only with their source."""

import re
from collections.abc import Callable
from shlex import join, shlex

from rota.errors import BadInputError
from rota.model.limits import MAX_CHECKS_BYTES

# gh lists 30 items by default, and changes beyond the limit would not be detected.
_GITHUB_LIMIT = "1000"
_GITHUB_JQ_FILTER = r'sort_by(.number)[] | "#\(.number) \(.title) (updated \(.updatedAt))"'
_REPOSITORY = re.compile(r"(?:https://)?((?:[\w.-]+/)?\w[\w.-]*/[\w.-]+?)(?:\.git)?/?")
_HTTP_URL = re.compile(r"https?://\S+", re.IGNORECASE)

PRESET_SYNTAX = (
    "git[:REMOTE[#BRANCH]], github[:OWNER/REPO], prs[:OWNER/REPO], issues[:OWNER/REPO], "
    "url:URL, feed:URL or files[:PATH]"
)


def expand_preset(watch: str) -> list[str]:
    """Return the commands for a watch such as "git:origin" or "feed:https://example.org/rss"."""
    watch = watch.strip()
    kind, _, argument = ("url", "", watch) if _HTTP_URL.match(watch) else watch.partition(":")
    if (build_commands := _BUILDERS_BY_KIND.get(kind.lower())) is None:
        raise BadInputError(
            f"Rota cannot watch {watch[:80]!r}. Use {PRESET_SYNTAX}.", field="watch"
        )
    return build_commands(argument.strip())


def _build_git_commands(argument: str) -> list[str]:
    remote, _, branch = argument.partition("#")
    # With --exit-code a misspelt branch fails instead of being reported as unchanged.
    ref_options = ["--exit-code", "--heads"] if branch else ["--heads", "--tags"]
    # ls-remote matches the end of a ref, so a bare "main" also matches "alice/main".
    refs = [f"refs/heads/{branch.removeprefix('refs/heads/')}"] if branch else []
    return [join(["git", "ls-remote", *ref_options, "--", remote or "origin", *refs])]


def _build_github_commands(subcommand: str, repository: str) -> list[str]:
    command = ["gh", subcommand, "list", "--limit", _GITHUB_LIMIT]
    if repository:
        if not (match := _REPOSITORY.fullmatch(repository)):
            raise BadInputError(
                f"{repository[:80]!r} is not a GitHub repository. Write it as OWNER/REPO.",
                field="watch",
            )
        command += ["--repo", match[1]]
    return [join([*command, "--json", "number,title,updatedAt", "--jq", _GITHUB_JQ_FILTER])]


def _build_web_commands(kind: str, argument: str) -> list[str]:
    url, _, options = argument.partition(" ")
    if not _HTTP_URL.fullmatch(url):
        raise BadInputError(
            f"{url[:80]!r} is not an HTTP URL. Write it as {kind}:https://example.org/page.",
            field="watch",
        )
    return [join(["rota", "watch", kind, url, *(_parse_options(kind, options) if options else ())])]


def _parse_options(kind: str, options: str) -> list[str]:
    from rota.watch.validation import validate_arguments

    if len(options) > MAX_CHECKS_BYTES:
        raise BadInputError(
            f"The options are {len(options):,} characters long; the limit is {MAX_CHECKS_BYTES:,}.",
            field="watch",
        )
    lexer = shlex(options, posix=True)
    lexer.whitespace_split = True
    # Selectors contain "#", and regular expressions contain backslashes.
    lexer.commenters = lexer.escape = ""
    try:
        arguments = list(lexer)
        validate_arguments(kind, arguments)
    except (ValueError, BadInputError) as error:
        raise BadInputError(f"{str(error).rstrip('.')}.", field="watch") from None
    return arguments


_BUILDERS_BY_KIND: dict[str, Callable[[str], list[str]]] = {
    "git": _build_git_commands,
    "github": lambda repository: (
        _build_github_commands("pr", repository) + _build_github_commands("issue", repository)
    ),
    "prs": lambda repository: _build_github_commands("pr", repository),
    "issues": lambda repository: _build_github_commands("issue", repository),
    "url": lambda url: _build_web_commands("url", url),
    "feed": lambda url: _build_web_commands("feed", url),
    "files": lambda path: [join(["rota", "watch", "files", "--", path or "."])],
}
