"""The OpenTelemetry SDK backend of `rota.telemetry.api`, imported only if export is configured."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import entry_points, version
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.metrics import Observation
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from opentelemetry.util.types import AttributeValue

from rota.errors import BadInputError

_Attributes = Mapping[str, AttributeValue]

_TRACEPARENT_KEY = "traceparent"
_HISTOGRAM_BOUNDS_S = (0.001, 0.005, 0.025, 0.1, 0.5, 1, 5, 30, 300, 3_600)
# The SDK retries an unreachable collector for longer than a service's shutdown timeout.
_SHUTDOWN_TIMEOUT_S = 2.0


@dataclass(slots=True)
class _SpanHolder:
    """A mutable reference to the current span, cleared when the span ends.

    A task inherits its creator's context and may outlive the span by weeks. Clearing the reference
    keeps the task's later spans out of the finished trace.
    """

    span: trace.Span = trace.INVALID_SPAN


_span_holder: ContextVar[_SpanHolder | None] = ContextVar("step", default=None)


class TelemetryExporter:
    """Owns the tracer provider and meter provider of one service."""

    def __init__(self, service: str) -> None:
        # The services share one environment, so OTEL_SERVICE_NAME is used as a prefix.
        name = f"{os.environ.get('OTEL_SERVICE_NAME') or 'rota'}-{service}"
        resource = Resource.create({"service.name": name, "service.version": version("rota")})
        self._tracer_provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        for exporter in _create_exporters("traces"):
            self._tracer_provider.add_span_processor(BatchSpanProcessor(exporter))
        readers = [
            PeriodicExportingMetricReader(metric_exporter)
            for metric_exporter in _create_exporters("metrics")
        ]
        self._meter_provider = MeterProvider(readers, resource, shutdown_on_exit=False)
        self._tracer = self._tracer_provider.get_tracer("rota")
        self._propagator = TraceContextTextMapPropagator()

        self._meter = meter = self._meter_provider.get_meter("rota")
        self._gauges: dict[str, dict[object, Observation]] = {}
        self.get_counter = cache(meter.create_counter)
        self.get_histogram = cache(
            partial(
                meter.create_histogram,
                unit="s",
                explicit_bucket_boundaries_advisory=_HISTOGRAM_BOUNDS_S,
            )
        )

    @contextmanager
    def start_span(
        self, name: str, attributes: _Attributes | None, parent: str | None, *, is_server: bool
    ) -> Iterator[None]:
        if parent is None:
            context = _get_current_context()
        else:
            context = self._propagator.extract({_TRACEPARENT_KEY: parent}, Context())
        kind = trace.SpanKind.SERVER if is_server else trace.SpanKind.INTERNAL
        span = self._tracer.start_span(name, context, kind, attributes)
        token = _span_holder.set(holder := _SpanHolder(span))
        try:
            yield
        except Exception as error:
            # An error message may contain a prompt or a command, so only its type is recorded.
            self.set_span_attributes({"error.type": type(error).__name__})
            raise
        finally:
            holder.span = trace.INVALID_SPAN
            _span_holder.reset(token)
            span.end()

    def set_span_attributes(self, attributes: _Attributes) -> None:
        span = _get_current_span()
        span.set_attributes(attributes)
        if "error.type" in attributes:
            span.set_status(trace.StatusCode.ERROR)

    def get_traceparent(self) -> str:
        headers: dict[str, str] = {}
        self._propagator.inject(headers, _get_current_context())
        return headers.get(_TRACEPARENT_KEY, "")

    def set_gauge(self, name: str, value: float, attributes: _Attributes) -> None:
        # A synchronous gauge exports a value only once, which would hide a stalled outbox.
        if name not in self._gauges:
            observations = self._gauges[name] = {}
            self._meter.create_observable_gauge(name, [lambda _: list(observations.values())])
        self._gauges[name][frozenset(attributes.items())] = Observation(value, attributes)

    def close(self) -> None:
        threads = [
            threading.Thread(target=provider.shutdown, daemon=True)
            for provider in (self._tracer_provider, self._meter_provider)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(_SHUTDOWN_TIMEOUT_S / len(threads))


def _get_current_span() -> trace.Span:
    return holder.span if (holder := _span_holder.get()) else trace.INVALID_SPAN


def _get_current_context() -> Context:
    return trace.set_span_in_context(_get_current_span(), Context())


def _create_exporters(signal: str) -> list[Any]:
    """Create the exporters that the OTEL_* variables select for `signal` (traces or metrics)."""
    variable = f"OTEL_{signal.upper()}_EXPORTER"
    protocol = (
        os.environ.get(f"OTEL_EXPORTER_OTLP_{signal.upper()}_PROTOCOL")
        or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
        or "grpc"
    )
    otlp_exporter_name = "otlp_proto_grpc" if protocol == "grpc" else "otlp_proto_http"
    installed_exporters = entry_points(group=f"opentelemetry_{signal}_exporter")
    names = {name.strip() for name in (os.environ.get(variable) or "otlp").split(",")} - {"none"}
    if unknown_names := names - installed_exporters.names - {"otlp"}:
        raise BadInputError(
            f"{variable} names {', '.join(sorted(unknown_names))}, which is not installed. "
            "Use otlp, console or none.",
            field=variable,
        )
    return [
        installed_exporters[otlp_exporter_name if name == "otlp" else name].load()()
        for name in names
    ]
