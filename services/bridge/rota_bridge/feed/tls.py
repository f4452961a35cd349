"""The feed's TLS context, which reloads a certificate that is renewed on disk."""

import logging
import ssl
from pathlib import Path

from rota.errors import BadInputError
from rota_bridge.net.endpoints import describe_os_error

log = logging.getLogger(__name__)


def create_reloading_context(certificate_path: Path, key_path: Path) -> ssl.SSLContext:
    """Return a context that uses the latest valid certificate and key for each handshake."""
    initial_context = current_context = _load_context(certificate_path, key_path)
    loaded_times_ns = _get_change_times_ns(certificate_path, key_path)

    def select_context(connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        nonlocal current_context, loaded_times_ns
        if (change_times_ns := _get_change_times_ns(certificate_path, key_path)) != loaded_times_ns:
            loaded_times_ns = change_times_ns
            try:
                current_context = _load_context(certificate_path, key_path)
            except BadInputError as error:
                log.warning("feed.certificate_kept", extra={"reason": str(error)})
        connection.context = current_context

    initial_context.sni_callback = select_context
    return initial_context


def _get_change_times_ns(*paths: Path) -> list[int]:
    try:
        return [path.stat().st_ctime_ns for path in paths]
    except OSError:
        return []


def _load_context(certificate_path: Path, key_path: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        # Without `password`, OpenSSL would prompt on the terminal for an encrypted key.
        context.load_cert_chain(certificate_path, key_path, password="")
    except OSError as error:
        reason = (
            "they are not a pair" if isinstance(error, ssl.SSLError) else describe_os_error(error)
        )
        raise BadInputError(
            f"{certificate_path} and {key_path} cannot be used: {reason}. "
            "Give a certificate chain and its unencrypted key, in PEM.",
            field="cert",
        ) from None
    return context
