"""An OTLP receiver for gRPC and HTTP. Run as a script, it prints one JSON line per export.

It imports no other test module, so that it can run standalone in a container.
"""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

SERVICES = {
    "traces": "opentelemetry.proto.collector.trace.v1.TraceService",
    "metrics": "opentelemetry.proto.collector.metrics.v1.MetricsService",
}


@dataclass
class ReceivedSpan:
    service: str
    name: str
    trace_id: str
    id: str
    parent_id: str
    attributes: dict
    failed: bool


class ExportLog:
    """Received exports, as (signal, body) pairs."""

    def __init__(self, received=()):
        self.received = list(received)

    @classmethod
    def from_output(cls, text):
        lines = (json.loads(line) for line in text.splitlines())
        return cls((signal, bytes.fromhex(body)) for signal, body in lines)

    @property
    def raw_bytes(self):
        return b"".join(body for _, body in self.received)

    def list_spans(self, **filters):
        spans = (
            ReceivedSpan(
                _decode_attributes(group.resource.attributes)["service.name"].removeprefix("rota-"),
                span.name.removeprefix("rota.v1."),
                span.trace_id.hex(),
                span.span_id.hex(),
                span.parent_span_id.hex(),
                _decode_attributes(span.attributes),
                span.status.code == span.status.STATUS_CODE_ERROR,
            )
            for body in self._list_bodies("traces")
            for group in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in group.scope_spans
            for span in scope.spans
        )
        return [span for span in spans if filters.items() <= vars(span).items()]

    def list_span_paths(self, trace_id):
        """Return the root-to-span path of each span in `trace_id`. A missing ancestor is `?`."""
        spans = {span.id: span for span in self.list_spans(trace_id=trace_id)}

        def format_path(span_id):
            if not (span := spans.get(span_id)):
                return "?"
            label = f"{span.service}:{span.name}"
            return f"{format_path(span.parent_id)} > {label}" if span.parent_id else label

        return set(map(format_path, spans))

    def list_metric_points(self, name):
        """Return (attributes, point) for each data point of metric `name`, oldest first."""
        return [
            (_decode_attributes(point.attributes), point)
            for body in self._list_bodies("metrics")
            for group in ExportMetricsServiceRequest.FromString(body).resource_metrics
            for scope in group.scope_metrics
            for metric in scope.metrics
            if metric.name == name
            for point in getattr(metric, metric.WhichOneof("data")).data_points
        ]

    def _list_bodies(self, signal):
        return [body for export_signal, body in list(self.received) if export_signal == signal]


class OtlpReceiver(ExportLog):
    def __init__(self, host="127.0.0.1", port=0):
        super().__init__()
        self.headers = {}
        self._grpc_server = grpc.server(ThreadPoolExecutor(1))
        for signal, service in SERVICES.items():
            export = grpc.unary_unary_rpc_method_handler(partial(self._handle_grpc_export, signal))
            handler = grpc.method_handlers_generic_handler(service, {"Export": export})
            self._grpc_server.add_generic_rpc_handlers([handler])
        self.grpc_url = f"http://{host}:{self._grpc_server.add_insecure_port(f'{host}:{port}')}"
        self._http_server = ThreadingHTTPServer(("127.0.0.1", 0), _HttpExportHandler)
        self._http_server.receiver = self
        self.http_url = f"http://127.0.0.1:{self._http_server.server_port}"

    def __enter__(self):
        self._grpc_server.start()
        threading.Thread(target=self._http_server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._grpc_server.stop(None)
        self._http_server.shutdown()
        self._http_server.server_close()

    def record_export(self, signal, body, headers):
        self.headers = {name.lower(): value for name, value in headers}
        self.received.append((signal, body))

    def _handle_grpc_export(self, signal, body, context):
        self.record_export(signal, body, context.invocation_metadata())
        return b""


class _HttpExportHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.receiver.record_export(
            self.path.removeprefix("/v1/"), body, self.headers.items()
        )
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


class _PrintingReceiver(OtlpReceiver):
    def record_export(self, signal, body, headers):
        print(json.dumps([signal, body.hex()]), flush=True)


def _decode_attributes(attributes):
    return {
        attribute.key: getattr(attribute.value, attribute.value.WhichOneof("value"))
        for attribute in attributes
    }


if __name__ == "__main__":
    with _PrintingReceiver(*sys.argv[1:]):
        threading.Event().wait()
