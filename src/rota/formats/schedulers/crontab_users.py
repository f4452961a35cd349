"""Detects a crontab's user column, located between the time fields and the command."""

import re
from collections.abc import Callable, Mapping

from rota.errors import BadInputError
from rota.text import format_excerpt

# A user name, then text that can begin a command: not an option, a redirection or an operator.
_USER_AND_COMMAND = re.compile(
    r"([A-Za-z_][\w.-]*+(?::[\w-]++)?\$?)\s++(?![-+<>|&;=#]|\d++(?:[<>\s]|$))(.+)"
)
# Accounts whose names no common program has.
_KNOWN_ACCOUNTS = frozenset(
    {
        *("root", "www-data", "www", "wwwrun", "nobody", "apache", "ubuntu", "ec2-user", "pi"),
        *("postgres", "oracle", "tomcat", "jenkins", "centos", "debian", "azureuser", "operator"),
    }
)
# Shell builtins, and programs that are common in crontabs but may not be installed here.
_COMMON_PROGRAM = re.compile(
    r"cd|source|exec|eval|export|command|test|time|if|for|while|umask|ulimit|set|echo|printf"
    r"|(?:ba|z|da)?sh|(?:php|python|perl|ruby)[\d.]*|node|npm|npx|java|uv|docker|podman|sudo"
    r"|curl|wget|rsync|rclone|restic|borg|flock|nice|ionice|timeout|chronic|systemctl|run-parts"
    r"|pg_dump(?:all)?|psql|vacuumdb|mysqldump|certbot|logrotate|find|tar|bundle|composer|wp"
)


def split_user(text: str) -> tuple[str, str]:
    """Split `text`, the part of a job line after its time fields, into (user, command)."""
    if match := _USER_AND_COMMAND.fullmatch(text):
        return match[1], match[2]
    raise BadInputError(
        f"{format_excerpt(text)} is not a user name followed by a command. Add the user, or give "
        "--no-user-column."
    )


def detect_user_column(
    texts_by_line: Mapping[int, str], *, expected: bool | None, is_installed: Callable[[str], bool]
) -> bool:
    """Return whether the jobs have a user column. Raise BadInputError if that is ambiguous.

    `expected` is the result implied by the file's column header or path, or None.
    """

    def is_program(token: str) -> bool:
        return "/" in token or bool(_COMMON_PROGRAM.fullmatch(token)) or is_installed(token)

    candidates = {
        line_number: (match[1], match[2])
        for line_number, text in texts_by_line.items()
        if (match := _USER_AND_COMMAND.fullmatch(text))
    }
    is_possible = len(candidates) == len(texts_by_line)
    account_lines = [
        line_number
        for line_number, (user, _) in candidates.items()
        if user.lower().partition(":")[0] in _KNOWN_ACCOUNTS
    ]
    program_lines = [
        line_number for line_number, (user, _) in candidates.items() if is_program(user)
    ]
    unknown_lines = sorted(candidates.keys() - program_lines)
    # An unknown token before a program name or path may be either a user or a wrapper command.
    possible_user_lines = [
        line_number
        for line_number in unknown_lines
        if is_program(candidates[line_number][1].split()[0])
    ]
    if is_possible and (account_lines or expected):
        # Accounts such as git, mysql and backup share a program's name, but then a path follows.
        ambiguous_lines = [
            line_number
            for line_number in program_lines
            if _COMMON_PROGRAM.fullmatch(candidates[line_number][0])
            or not (
                account_lines
                or (unknown_lines and is_program(candidates[line_number][1].split()[0]))
            )
        ]
        if not ambiguous_lines:
            return True
    elif account_lines or expected:
        ambiguous_lines = account_lines or possible_user_lines
    else:
        ambiguous_lines = (
            possible_user_lines if is_possible and not program_lines and expected is None else []
        )
    if not ambiguous_lines:
        return False
    user, command = candidates[ambiguous_lines[0]]
    raise BadInputError(
        f"Line {ambiguous_lines[0]}: {format_excerpt(user)} may be the user who runs "
        f"{format_excerpt(command)}, or the first word of the command. Give --user-column if "
        "every job names a user, as in /etc/crontab, or --no-user-column if none does."
    )
