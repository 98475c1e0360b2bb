"""The smallest adapter for external metrics through which an HPA can read a Prometheus."""

import contextlib
import json
import threading
import urllib.parse
import urllib.request
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.cluster.kube import CONTROL_IP, FOLDER, apply, kubectl, manifest
from tests.harness.certificates import make_certificate, server_context

GROUP = "external.metrics.k8s.io"
VERSION = f"{GROUP}/v1beta1"


class Adapter(BaseHTTPRequestHandler):
    """Answers with the query that the manual gives for prometheus-adapter."""

    def do_GET(self):
        url = urllib.parse.urlparse(self.path)
        if url.path == f"/apis/{VERSION}":
            resource = {"name": "rekindle_desired_agents", "namespaced": True, "verbs": ["get"]}
            resource |= {"singularName": "", "kind": "ExternalMetricValueList"}
            body = {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": VERSION}
            self._send(body | {"resources": [resource]})
        elif url.path.startswith(f"/apis/{VERSION}/namespaces/"):
            namespace, metric = url.path.split("/")[-2:]
            label, value = urllib.parse.parse_qs(url.query)["labelSelector"][0].split("=")
            matchers = f'namespace="{namespace}",{label}="{value}"'
            query = self.server.prometheus.query
            items = [
                {
                    "metricName": metric,
                    "metricLabels": series["metric"],
                    "timestamp": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
                    "value": series["value"][1],
                }
                for series in query(f"max by (namespace, pool) ({metric}{{{matchers}}})")
            ]
            self._send({"kind": "ExternalMetricValueList", "apiVersion": VERSION, "items": items})
        else:
            self.send_error(404)

    def _send(self, body):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def external_metrics(prometheus):
    """Registers the adapter as the cluster's API for external metrics, during a `with` block."""
    server = ThreadingHTTPServer((CONTROL_IP, 0), Adapter)
    server.prometheus = prometheus
    context = server_context(*make_certificate(FOLDER, "adapter"))
    server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever).start()
    subset = {"addresses": [{"ip": CONTROL_IP}], "ports": [{"port": server.server_port}]}
    api = {"group": GROUP, "version": "v1beta1", "insecureSkipTLSVerify": True}
    api |= {"service": {"namespace": "default", "name": "adapter"}}
    api |= {"groupPriorityMinimum": 100, "versionPriority": 100}
    objects = [
        manifest("v1", "Service", "adapter", "default", spec={"ports": [{"port": 443}]}),
        manifest("v1", "Endpoints", "adapter", "default", subsets=[subset]),
        manifest("apiregistration.k8s.io/v1", "APIService", f"v1beta1.{GROUP}", spec=api),
    ]
    try:
        apply(objects)
        yield
    finally:
        kubectl("delete", "--ignore-not-found", "-f", "-", stdin=objects)
        server.shutdown()
