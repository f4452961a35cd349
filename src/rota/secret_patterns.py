"""What redaction searches for: the encodings of a secret's value, and well-known token formats."""

import base64
import html
import json
import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote, quote_plus

# A shorter value, such as "1" or "true", occurs in unrelated text.
MIN_SECRET_CHARS = 6
# For a variable whose name says that it is a credential.
MIN_CREDENTIAL_CHARS = 4
# For one line of a multi-line value, and for a match across line breaks.
MIN_FRAGMENT_CHARS = 12
# A 16,384-bit RSA key in PEM has about 13,000 bytes.
MAX_TOKEN_BYTES = 16 * 1024

_CREDENTIAL_NAME = re.compile(r"PASS|PWD|PIN|TOK|KEY|SECRET|AUTH", re.IGNORECASE)
# `--secret` is also how a cage gets these settings, whose values are ordinary words and paths.
_SETTING_NAME = re.compile(
    r"(PYTHON|NODE_|GO)?PATH|HOME|USER|SHELL|EDITOR|TERM|TZ|LANG|LC_[A-Z]+|(NODE|RAILS|APP)_ENV"
    r"|GIT_(AUTHOR|COMMITTER)_(NAME|EMAIL)|GH_(REPO|HOST)|\w+_(MODEL|REGION|DIR|HOME|LEVEL)"
)
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")
_PERCENT_ESCAPE = re.compile(r"%[0-9A-F]{2}")

_PEM_SEPARATOR = r"(?:\s|\\[rn]){1,20}"
# Each starts with a literal, which `re` searches for quickly.
TOKEN_PATTERNS = tuple(
    (kind, re.compile(pattern.encode()))
    for kind, pattern in (
        ("GitHub token", r"gh[pousr]_[A-Za-z0-9]{30,255}"),
        ("GitHub token", r"github_pat_\w{30,255}"),
        ("GitLab token", r"glpat-[\w-]{20,255}"),
        ("API key", r"sk-(?:ant-[a-z]{2,8}\d\d|or-v1)-[\w-]{20,400}"),
        ("API key", r"sk-(?<![A-Za-z]sk-)(?:ant|proj|svcacct|admin)-[\w-]{20,400}"),
        ("API key", r"sk-(?<![A-Za-z]sk-)[A-Za-z0-9]{32,255}"),
        ("AWS key", r"A[KS]IA(?<![A-Z0-9]{5})[A-Z0-9]{16}(?![A-Za-z0-9])"),
        ("Google key", r"AIza[\w-]{35}"),
        ("Google token", r"ya29\.[\w.-]{30,2048}"),
        ("Slack token", r"xox[abeprs]-[A-Za-z0-9-]{20,255}"),
        ("Slack webhook", r"hooks\.slack\.com/services/[\w/]{30,255}"),
        ("Stripe key", r"sk_(?:live|test)_[A-Za-z0-9]{20,255}"),
        ("Stripe key", r"rk_(?:live|test)_[A-Za-z0-9]{20,255}"),
        ("npm token", r"npm_[A-Za-z0-9]{36}"),
        ("PyPI token", r"pypi-AgE[\w-]{50,2048}"),
        ("Hugging Face token", r"hf_[A-Za-z0-9]{34,64}"),
        ("JWT", r"eyJ(?<![\w-]eyJ)[\w-]{8,2048}\.eyJ[\w-]{8,8192}\.[\w-]{16,2048}"),
        (
            "private key",
            r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----"
            rf"(?:{_PEM_SEPARATOR}[A-Za-z0-9+/=]{{16,8192}}){{1,220}}"
            rf"(?:[A-Za-z0-9+/=\s\\]{{0,60}}-----END [A-Z ]{{0,20}}PRIVATE KEY-----)?",
        ),
    )
)


class SecretPattern(NamedTuple):
    name: str
    value: bytes
    may_wrap: bool
    """`value` is searched for in the text without its line breaks."""
    is_base64: bool = False
    is_unaligned: bool = False
    """The base64 character before `value` encodes the secret's first bits."""
    has_partial_tail: bool = False
    """The base64 character after `value` encodes the secret's last bits."""


def list_patterns(name: str, value: str) -> list[SecretPattern]:
    """Return the byte strings that reveal `value`, or none if it is not treated as a secret."""
    value = value.strip()
    min_chars = MIN_CREDENTIAL_CHARS if _CREDENTIAL_NAME.search(name) else MIN_SECRET_CHARS
    if len(value) < min_chars or _SETTING_NAME.fullmatch(name):
        return []
    lines = [line.strip() for line in value.splitlines()]
    fragments = [line for line in lines if len(line) >= MIN_FRAGMENT_CHARS]
    fragments += [
        fragment for fragment in _URL_PASSWORD.findall(value) if len(fragment) >= MIN_FRAGMENT_CHARS
    ]
    patterns = set(_generate_base64_patterns(name, value.encode()))
    for text in {
        escaped for fragment in {value, *fragments} for escaped in _generate_escapes(fragment)
    }:
        unwrapped = text.encode().translate(None, b"\r\n")
        may_wrap = len(unwrapped) >= MIN_FRAGMENT_CHARS
        patterns.add(SecretPattern(name, unwrapped if may_wrap else text.encode(), may_wrap))
    return sorted(patterns)


def _generate_base64_patterns(name: str, value: bytes) -> Iterator[SecretPattern]:
    """Yield, for each of the three alignments, the characters that depend on `value` alone."""
    for offset in range(3):
        start_index, (end_index, tail_bits) = (
            -(-offset * 8 // 6),
            divmod((offset + len(value)) * 8, 6),
        )
        for encode in base64.b64encode, base64.urlsafe_b64encode:
            core = encode(bytes(offset) + value)[start_index:end_index].decode()
            for text in {core, quote(core, safe=""), core.replace("/", "\\/")}:
                yield SecretPattern(name, text.encode(), True, True, offset > 0, tail_bits > 0)


def _generate_escapes(text: str) -> Iterator[str]:
    yield from (text, " ".join(text.split()), html.escape(text), repr(text)[1:-1])
    # URL encoders differ in the characters that they keep, and in the case of hex digits.
    for safe in "", "/", "*", "!*'()", "!*'();/?:@&=+$,#":
        for encoded in quote(text, safe=safe), quote_plus(text, safe=safe):
            yield from (encoded, _PERCENT_ESCAPE.sub(lambda match: match[0].lower(), encoded))
    for ensure_ascii in True, False:
        encoded = json.dumps(text, ensure_ascii=ensure_ascii)[1:-1]
        # As most encoders write it, as JSON within JSON, as PHP does, and as Go does.
        yield from (encoded, json.dumps(encoded, ensure_ascii=False)[1:-1])
        yield encoded.replace("/", "\\/")
        yield re.sub(r"[<>&]", lambda match: f"\\u{ord(match[0]):04x}", encoded)
    # As `set -x`, `shlex.quote`, `declare -p` and `printf %q` write it.
    yield from (text.replace("'", "'\\''"), text.replace("'", "'\"'\"'"))
    yield re.sub(r'["$`\\]', r"\\\g<0>", text)
    yield re.sub(r"[^\w%+./:=@~#-]", r"\\\g<0>", text)
