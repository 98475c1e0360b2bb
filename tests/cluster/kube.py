"""Runs kubectl and Helm, and reads the API server, of the cluster that `testcluster` started."""

import base64
import functools
import json
import os
import ssl
import subprocess
import threading
from http.client import HTTPSConnection
from pathlib import Path

import yaml

from tests.harness.program import ROOT
from tests.harness.waiting import PATIENCE_S

FOLDER = Path(os.environ.get("TESTCLUSTER_DIR", "."))
CHART = FOLDER / "rekindle.tgz"  # conftest.py packages the chart into this file.
CONTROL_IP = "10.77.0.1"
NODES = ["node1", "node2", "node3"]


class Refused(Exception):
    """A command failed. The text is what it printed."""


def run(*command, stdin=None):
    if stdin is not None and not isinstance(stdin, str):
        stdin = yaml.safe_dump_all(stdin if isinstance(stdin, list) else [stdin])
    done = subprocess.run(list(map(str, command)), input=stdin, capture_output=True, text=True)
    if done.returncode != 0:
        raise Refused(done.stdout + done.stderr)
    return done.stdout


kubectl = functools.partial(run, "kubectl")
helm = functools.partial(run, "helm")


def apply(objects, *flags):
    return kubectl("apply", "--server-side", "--force-conflicts", "-f", "-", *flags, stdin=objects)


def manifest(api_version, kind, name, namespace=None, **fields):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def manual_text():
    return "".join(page.read_text() for page in sorted((ROOT / "docs").rglob("*.md")))


def admin_config():
    return yaml.safe_load((FOLDER / "kubeconfig").read_text())


@functools.cache
def _connection(thread_id):
    """Returns a thread's own connection to the API server, and the headers for its requests."""
    config = admin_config()
    cluster = config["clusters"][0]["cluster"]
    authority = base64.b64decode(cluster["certificate-authority-data"]).decode()
    connection = HTTPSConnection(
        cluster["server"].removeprefix("https://"),
        context=ssl.create_default_context(cadata=authority),
        timeout=PATIENCE_S,
    )
    return connection, {"Authorization": f"Bearer {config['users'][0]['user']['token']}"}


def get(path):
    """Returns the object, or None if it is absent. Polls use this, as kubectl costs more."""
    connection, headers = _connection(threading.get_ident())

    def fetch():
        try:
            connection.request("GET", path, headers=headers)
            response = connection.getresponse()
            return response.status, response.read()
        except BaseException:
            connection.close()
            raise

    try:
        status, body = fetch()
    except OSError:  # The server may have closed the connection since the last request.
        status, body = fetch()
    if status not in (200, 404):
        raise OSError(f"{path}: {status} {body}")
    return json.loads(body) if status == 200 else None


def pods(namespace, selector=""):
    return get(f"/api/v1/namespaces/{namespace}/pods?labelSelector={selector}")["items"]


def name_of(thing):
    return thing["metadata"]["name"]


def condition(thing, kind):
    conditions = thing.get("status", {}).get("conditions", [])
    return next((one for one in conditions if one["type"] == kind), {})


def create_namespace(name, security="privileged"):
    namespace = manifest("v1", "Namespace", name)
    namespace["metadata"]["labels"] = {"pod-security.kubernetes.io/enforce": security}
    apply(namespace)
