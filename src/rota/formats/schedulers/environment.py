"""Exports a job's environment variables in its command, except those that may be secrets."""

import re
from collections.abc import Mapping
from shlex import quote

from rota.formats.import_collector import ImportCollector
from rota.formats.schedulers import common

VARIABLE_NAME = r"[A-Za-z_][A-Za-z_0-9]*+"

# Matches the end of a name token, so DBPASS is a secret and AUTHOR and KEYWORDS are not.
_SECRET_TOKEN = re.compile(
    r"(?:TOKEN|SECRET|PASS(?:WORD|WD|PHRASE|CODE)?|PWD|KEY|AUTH(?:ORIZATION)?|CRED(?:ENTIAL)?"
    r"|COOKIE|WEBHOOK(?:URL)?|DSN|BEARER)S?$|^(?:PAT|PW)$"
)
_NON_SECRET_TOKEN = re.compile(
    r"(?:MONKEY|DONKEY|TURKEY|HOCKEY|JOCKEY|WHISKEY|HOTKEY|BYPASS|COMPASS|OLDPWD)S?"
)
_PATH_TOKENS = ("FILE", "PATH", "DIR", "SOCK")
_URL_WITH_PASSWORD = re.compile(r"://[^/\s:]*+:[^/\s@]*+@")
# Twenty or more letters and digits in a row, with some of each, as in a key or a webhook's URL.
_RANDOM_TEXT = re.compile(r"(?<![^\W_])(?=[^\W_]{20})(?=[A-Za-z]*+\d)\d*+[A-Za-z]")


def is_secret(name: str, value: str) -> bool:
    tokens = re.findall("[A-Z]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", name).upper())
    if _URL_WITH_PASSWORD.search(value) or (value[:1] != "/" and _RANDOM_TEXT.search(value)):
        return True
    if not value or (tokens and tokens[-1] in _PATH_TOKENS and value.startswith(("/", "~", "."))):
        return False
    return any(
        _SECRET_TOKEN.search(token) and not _NON_SECRET_TOKEN.fullmatch(token) for token in tokens
    )


def export_variables(
    variables: Mapping[str, str], command: str, title: str, collector: ImportCollector
) -> str:
    """Return `command` preceded by an export of those `variables` that are not secrets."""
    exports = []
    for name, value in variables.items():
        if not re.fullmatch(VARIABLE_NAME, name):
            collector.record_dropped(
                title, f"the variable {name}, whose name a shell cannot export"
            )
        elif is_secret(name, value):
            collector.record_dropped(title, name)
            common.suggest_session_secret(collector, name)
        else:
            exports.append(f"{name}={quote(value)}")
    return f"export {' '.join(exports)}; {command}" if exports else command
