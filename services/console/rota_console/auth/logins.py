"""Single-use login links, and the logins created from them.

A browser sends a host's cookies to every port of that host, and a cage may listen on one. A login
therefore has two secrets: a URL path prefix, and a cookie scoped to that prefix. A server on
another port cannot obtain the cookie without the prefix, and the prefix grants nothing without
the cookie. Only a hash of the pair is stored.

A script requests only the URLs that it is given, so its login has a cookie and no path secret.
"""

import hashlib
import secrets
from dataclasses import dataclass
from pathlib import Path

from rota.host.sqlite import open_database
from rota.units import DAY_MS, MINUTE_MS

# Long enough to scan the QR code with a phone.
LINK_LIFETIME_MS = 10 * MINUTE_MS
LOGIN_LIFETIME_MS = 90 * DAY_MS

_MIGRATIONS = [
    """
    CREATE TABLE logins (
        id         TEXT PRIMARY KEY,
        browser    TEXT NOT NULL,
        port       INTEGER NOT NULL,
        created_ms INTEGER NOT NULL
    )
    """
]


@dataclass(frozen=True)
class LoginCredentials:
    """The two secrets of a login. `path_secret` is empty for a script."""

    path_secret: str
    cookie_secret: str

    @property
    def base_path(self) -> str:
        """The URL path prefix of this login's pages."""
        return f"/in/{self.path_secret}/" if self.path_secret else "/"

    @property
    def login_id(self) -> str:
        return _hash_secret(f"{self.path_secret}/{self.cookie_secret}")


@dataclass(frozen=True)
class Login:
    """A stored login. `id` is the hash of its credentials."""

    id: str
    browser: str
    created_ms: int


class LoginStore:
    """Stores logins in SQLite, and hashes of unredeemed link tokens in memory."""

    def __init__(self, path: Path) -> None:
        self._database = open_database(path, _MIGRATIONS, disposable=True)
        self._link_expiries_ms: dict[str, int] = {}
        self._port = 0

    def close(self) -> None:
        self._database.close()

    def get_last_port(self) -> int:
        """Return the port of the stored logins, or 0 if there are none."""
        return int(self._database.execute("SELECT max(port) FROM logins").fetchone()[0] or 0)

    def set_port(self, port: int) -> None:
        """Revoke logins of ports other than `port`, whose new listener receives their secrets."""
        self._port = port
        self._database.execute("DELETE FROM logins WHERE port != ?", (port,))

    def create_link_token(self, *, now_ms: int) -> str:
        """Return a new single-use token that expires after `LINK_LIFETIME_MS`."""
        token = secrets.token_urlsafe(18)
        self._link_expiries_ms = {
            token_hash: expiry_ms
            for token_hash, expiry_ms in self._link_expiries_ms.items()
            if now_ms < expiry_ms
        } | {_hash_secret(token): now_ms + LINK_LIFETIME_MS}
        return token

    def redeem_token(
        self, token: str, *, browser: str, now_ms: int, is_script: bool = False
    ) -> LoginCredentials | None:
        """Exchange `token` for credentials. Return None if it is unknown, used or expired."""
        if self._link_expiries_ms.pop(_hash_secret(token), 0) <= now_ms:
            return None
        credentials = LoginCredentials(
            "" if is_script else secrets.token_urlsafe(16), secrets.token_urlsafe(32)
        )
        self._database.execute(
            "INSERT INTO logins VALUES (?, ?, ?, ?)",
            (credentials.login_id, browser, self._port, now_ms),
        )
        return credentials

    def is_active(self, login_id: str, *, now_ms: int) -> bool:
        return any(login.id == login_id for login in self.list_active(now_ms=now_ms))

    def list_active(self, *, now_ms: int) -> list[Login]:
        rows = self._database.execute(
            "SELECT id, browser, created_ms FROM logins WHERE created_ms > ? ORDER BY created_ms",
            (now_ms - LOGIN_LIFETIME_MS,),
        )
        return [Login(*row) for row in rows]

    def revoke(self, login_id: str) -> None:
        self._database.execute("DELETE FROM logins WHERE id = ?", (login_id,))

    def revoke_all(self) -> int:
        self._link_expiries_ms.clear()
        return self._database.execute("DELETE FROM logins").rowcount


def _hash_secret(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
