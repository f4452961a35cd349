"""The feed's links: `/<token>/all.ics` and `/<token>/<machine>/<session>.ics`.

Each token is an HMAC of the feed name under one secret, so a link authorizes only its own feed,
and a request is authorized without a call to sync.
"""

import hmac
import re
from collections.abc import Iterable
from ipaddress import ip_address

from rota.v1.bridge_pb2 import FeedLinks, FeedSettings
from rota_bridge.net.endpoints import Endpoint

DEFAULT_PORT = 7394
ALL_SESSIONS_FEED = "all"

_TOKEN_CHARS = 40
# A reverse proxy may keep its path prefix, and some clients append a query string.
_REQUEST_TARGET_PATTERN = re.compile(
    rb"/([0-9a-f]{40})/(all|[\w.-]{1,80}/[\w.-]{1,80})\.ics(?:\?|\Z)"
)


def build_feed_links(
    feed_settings: FeedSettings, secret: str, sessions: Iterable[str]
) -> FeedLinks:
    def build_link(name: str) -> str:
        return f"{get_base_url(feed_settings)}/{_derive_token(secret, name)}/{name}.ics"

    return FeedLinks(
        url=build_link(ALL_SESSIONS_FEED), sessions={name: build_link(name) for name in sessions}
    )


def get_base_url(feed_settings: FeedSettings) -> str:
    if feed_settings.url:
        return feed_settings.url.rstrip("/")
    endpoint = Endpoint.parse(feed_settings.listen, DEFAULT_PORT, field="listen")
    if endpoint.ip.is_unspecified:
        endpoint = endpoint._replace(ip=ip_address("127.0.0.1"))
    return f"{'https' if feed_settings.certificate else 'http'}://{endpoint}"


def authorize_request(target: bytes, secret: str) -> str | None:
    """Return the feed name that the token in `target` authorizes, or None."""
    if not secret or not (match := _REQUEST_TARGET_PATTERN.search(target)):
        return None
    token, name = match[1].decode(), match[2].decode()
    return name if hmac.compare_digest(token, _derive_token(secret, name)) else None


def _derive_token(secret: str, name: str) -> str:
    return hmac.digest(secret.encode(), name.encode(), "sha256").hex()[:_TOKEN_CHARS]
