"""Structured logging: one JSON object per line on standard error, with a stable event name."""

import json
import logging
import os
import traceback
from datetime import UTC, datetime

from rota.telemetry import api

_STANDARD_RECORD_KEYS = {*vars(logging.makeLogRecord({})), "message", "taskName", "color_message"}


def configure_logging(service: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLinesFormatter(service))
    # Libraries log URLs and request bodies, so only their ERROR records are emitted, and without
    # the message.
    logging.basicConfig(handlers=[handler], level=logging.ERROR, force=True)
    for package in ("rota", f"rota_{service}", "__main__"):
        logging.getLogger(package).setLevel(os.environ.get("ROTA_LOG", "info").upper())


class _JsonLinesFormatter(logging.Formatter):
    def __init__(self, service: str) -> None:
        super().__init__()
        self._service = service

    def format(self, record: logging.LogRecord) -> str:
        is_rota_logger = record.name.startswith(("rota", "__main__"))
        fields: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "service": self._service,
            "event": record.getMessage() if is_rota_logger else f"{record.name}.{record.funcName}",
        }
        fields |= {
            key: value for key, value in vars(record).items() if key not in _STANDARD_RECORD_KEYS
        }
        if trace_id := api.get_trace_id():
            fields["trace_id"] = trace_id
        if record.exc_info and (error := record.exc_info[1]):
            # An exception's message may contain a key or a prompt; its type and stack do not.
            fields["error"] = type(error).__name__
            fields["stack"] = [
                f"{frame.filename}:{frame.lineno} {frame.name}"
                for frame in traceback.extract_tb(error.__traceback__)
            ]
            if os.environ.get("ROTA_LOG", "").lower() == "debug":
                fields["traceback"] = "".join(traceback.format_exception(error))
        return json.dumps(fields, default=str)
