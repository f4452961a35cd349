"""Traces and metrics, configured by the OTEL_* variables. Without them the SDK is not imported.

Attributes are ids, names, counts and outcomes. Never pass a key, a prompt, a reply or output.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rota.telemetry.otel_sdk import TelemetryExporter

TRACE_HEADER = "traceparent"
TRACE_VARIABLE = "TRACEPARENT"
Attributes = Mapping[str, str | bool | int | float]

_exporter: "TelemetryExporter | None" = None


@contextmanager
def export_telemetry(service: str) -> Iterator[None]:
    """Export telemetry for `service` during the block, if an exporter is configured."""
    global _exporter
    if not _is_export_configured(os.environ):
        yield
        return
    from rota.telemetry.otel_sdk import TelemetryExporter

    _exporter = exporter = TelemetryExporter(service)
    try:
        yield
    finally:
        _exporter = None
        exporter.close()


def is_enabled() -> bool:
    return _exporter is not None


@contextmanager
def start_span(
    name: str,
    attributes: Attributes | None = None,
    *,
    parent: str | None = None,
    is_server: bool = False,
) -> Iterator[None]:
    """Trace the block as a child of the current span, or of `parent` (a W3C traceparent).

    An empty `parent` starts a new trace. `is_server` sets the span kind to SERVER.
    """
    if _exporter is None:
        yield
        return
    with _exporter.start_span(name, attributes, parent, is_server=is_server):
        yield


def set_span_attributes(attributes: Attributes) -> None:
    """Set `attributes` on the current span."""
    if _exporter:
        _exporter.set_span_attributes(attributes)


def get_traceparent() -> str:
    """Return the W3C traceparent of the current span, or an empty string."""
    return _exporter.get_traceparent() if _exporter else ""


def get_trace_id() -> str:
    return parent.split("-")[1] if (parent := get_traceparent()) else ""


def increment_counter(name: str, amount: float = 1, attributes: Attributes | None = None) -> None:
    """Add `amount` to the counter `name`."""
    if _exporter:
        _exporter.get_counter(name).add(amount, attributes)


def record_duration(name: str, seconds: float, attributes: Attributes | None = None) -> None:
    """Record `seconds` in the histogram `name`."""
    if _exporter:
        _exporter.get_histogram(name).record(seconds, attributes)


def set_gauge(name: str, value: float, attributes: Attributes | None = None) -> None:
    """Set the gauge `name`. Every export repeats `value` until it is set again."""
    if _exporter:
        _exporter.set_gauge(name, value, attributes or {})


def _is_export_configured(environment: Mapping[str, str]) -> bool:
    return environment.get("OTEL_SDK_DISABLED", "").lower() != "true" and any(
        value
        and value != "none"
        and name.startswith("OTEL_")
        and name.endswith(("_ENDPOINT", "_EXPORTER"))
        for name, value in environment.items()
    )
