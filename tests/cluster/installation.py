"""A release of the chart and its pools, as their owner and their clients see them."""

import base64
import contextlib
import json
import ssl
import urllib.request

from tests.cluster.kube import (
    CHART,
    CONTROL_IP,
    FOLDER,
    apply,
    condition,
    get,
    helm,
    kubectl,
    manifest,
    name_of,
    pods,
)
from tests.harness.metrics import series_values
from tests.harness.mock_hub import MockHub
from tests.harness.models import files_of
from tests.harness.waiting import PATIENCE_S, wait_for

MODELS = FOLDER / "models"
WIDE_MODEL = {"path": "wide", "volume": {"hostPath": {"path": str(MODELS)}}}


def small_spec(**fields):
    """Returns the spec of a pool of the tiny model, many of whose agents fit on a node."""
    agent = {"name": "agent", "resources": {"requests": {"cpu": "20m"}}}
    engine = {"deviceCache": "16Mi", "threads": 1} | fields.pop("engine", {})
    return {
        "model": {"path": "first", "volume": {"hostPath": {"path": str(MODELS)}}},
        "cache": {"host": {"size": "16Mi"}} | fields.pop("cache", {}),
        "engine": {name: value for name, value in engine.items() if value is not None},
        "drainTimeout": "20s",
        "podTemplate": {"spec": {"containers": [agent]} | fields.pop("pod", {})},
    } | fields


def lasting_caches(name):
    """Returns cache tiers in folders that do not exist yet: one on each node, and one shared."""
    return {
        "nvme": {"size": "256Mi", "volume": {"hostPath": {"path": f"/var/lib/nvme-{name}"}}},
        "shared": {"size": "256Mi", "volume": {"hostPath": {"path": str(FOLDER / f"kv-{name}")}}},
    }


def claim_models(namespace):
    """Returns a spec's `model` that finds the tiny model through a new volume claim.

    Pod Security's restricted level allows no hostPath in a pod, but allows one behind a claim.
    """
    size, modes = {"storage": "1Gi"}, {"accessModes": ["ReadOnlyMany"], "storageClassName": ""}
    volume = modes | {"capacity": size, "hostPath": {"path": str(MODELS)}}
    volume |= {"claimRef": {"namespace": namespace, "name": "models"}}
    claim = modes | {"resources": {"requests": size}, "volumeName": namespace}
    apply(manifest("v1", "PersistentVolume", namespace, spec=volume))
    apply(manifest("v1", "PersistentVolumeClaim", "models", namespace, spec=claim))
    return {"path": "first", "volume": {"persistentVolumeClaim": {"claimName": "models"}}}


@contextlib.contextmanager
def hub_with(model_id, folder):
    """Yields a mock hub that pods can reach. Its `container`, in a spec, points an agent at it."""
    with MockHub(FOLDER, host=CONTROL_IP, model=model_id) as hub:
        hub.files = files_of(folder)
        hub.container = {"name": "agent", "env": [{"name": "HF_ENDPOINT", "value": hub.api.url}]}
        yield hub


class Endpoint:
    """A client of a Service or a pod. Each request has its own connection, and none is retried."""

    def __init__(self, url, key=None, authority=None):
        self.url = url
        self._headers = {"Content-Type": "application/json"}
        if key:
            self._headers["Authorization"] = f"Bearer {key}"
        self._context = None
        if authority:
            self._context = ssl.create_default_context(cafile=authority)
            self._context.check_hostname = False

    def open(self, path, body=None):
        data = body and json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, self._headers)
        return urllib.request.urlopen(request, context=self._context, timeout=PATIENCE_S)

    def stream(self, model, messages="Hello", **fields):
        """Starts a streamed chat, and returns the response once its headers have come."""
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        body = {"model": model, "messages": messages, "max_tokens": 16, "ignore_eos": True}
        body |= {"seed": 1, "stream": True, "stream_options": {"include_usage": True}}
        return self.open("/v1/chat/completions", body | fields)

    def chat(self, *arguments, **fields):
        return Answer(self.stream(*arguments, **fields))

    def text(self, path):
        with self.open(path) as response:
            return response.read().decode()

    def metric(self, name, **labels):
        """Returns the sum of the series that have these labels, which is 0 if there are none."""
        return sum(series_values(self.text("/metrics"), name, **labels))


class Answer:
    """Reads a stream, and checks that it ends with [DONE] and has no error."""

    def __init__(self, response):
        with response:
            self.engine = response.headers["x-rekindle-engine"]
            lines = [line[6:].strip() for line in response if line.startswith(b"data: ")]
        assert lines[-1] == b"[DONE]", lines[-1]
        events = [json.loads(line) for line in lines[:-1]]
        assert not any("error" in event for event in events), events[-1]
        deltas = [choice["delta"] for event in events for choice in event["choices"]]
        self.text = "".join(delta.get("content") or "" for delta in deltas)
        self.usage = events[-1]["usage"]
        self.cached = self.usage["prompt_tokens_details"]["cached_tokens"]


def at_pod(pod, port=9090, **access):
    return Endpoint(f"http://{pod['status']['podIP']}:{port}", **access)


class Pool:
    def __init__(self, namespace, name):
        self.namespace, self.name = namespace, name

    def kubectl(self, verb, *arguments):
        return kubectl("-n", self.namespace, verb, "modelpool", self.name, *arguments)

    def create(self, spec):
        metadata = {"name": self.name, "namespace": self.namespace}
        kind = {"apiVersion": "rekindle.dev/v1alpha1", "kind": "ModelPool"}
        apply(kind | {"metadata": metadata, "spec": spec})
        return self

    def read(self):
        return get(
            f"/apis/rekindle.dev/v1alpha1/namespaces/{self.namespace}/modelpools/{self.name}"
        )

    def replicas(self):
        return self.read()["spec"]["replicas"]

    def patch(self, **spec):
        self.kubectl("patch", "--type=merge", "-p", json.dumps({"spec": spec}))

    def scale(self, replicas):
        self.kubectl("scale", f"--replicas={replicas}")

    def restart(self):
        self.patch(podTemplate={"metadata": {"labels": {"after": str(self.generation())}}})

    def generation(self):
        return self.read()["metadata"]["generation"]

    def pods(self):
        return pods(self.namespace, f"rekindle.dev/pool={self.name}")

    def pod_names(self):
        return set(map(name_of, self.pods()))

    def nodes(self):
        return {pod["spec"].get("nodeName") for pod in self.pods()}

    def wait_for_reason(self, reason, kind="Ready"):
        """Waits until a condition gives this reason for the present spec. Returns its message."""

        def reached():
            pool = self.read()
            found = condition(pool, kind)
            current = pool["status"]["observedGeneration"] == pool["metadata"]["generation"]
            return current and found.get("reason") == reason and found

        return wait_for(reached, f"{self.name} to say {reason}").get("message")

    def settle(self, replicas):
        """Waits until it has just that many pods, all of them ready and of the present spec."""

        def settled():
            pool = self.read()
            return (
                pool["status"]["observedGeneration"] == pool["metadata"]["generation"]
                and condition(pool, "Ready")["status"] == "True"
                and pool["spec"]["replicas"] == len(found := self.pods()) == replicas
                and not any("deletionTimestamp" in pod["metadata"] for pod in found)
            )

        wait_for(settled, f"{self.name} to settle at {replicas}")
        return self


class Release:
    """A Helm release. Its objects' names begin with `prefix`, and every upgrade gives `values`."""

    def __init__(self, namespace, name, prefix=None, values=None):
        self._values = values or {}
        self.namespace, self.name, self.prefix = namespace, name, prefix or name

    def kubectl(self, *arguments):
        return kubectl("-n", self.namespace, *arguments)

    def helm(self, verb, *arguments, stdin=None):
        return helm(verb, "-n", self.namespace, self.name, *arguments, stdin=stdin)

    def upgrade(self, *flags, **values):
        values = self._values | values
        return self.helm("upgrade", CHART, "--install", "-f", "-", *flags, stdin=values)

    def endpoint(self, **access):
        """Returns a client of the Service, by default with the key that a controller generated."""
        if "key" not in access:
            access["key"] = self.key()
        service = get(f"/api/v1/namespaces/{self.namespace}/services/{self.prefix}")["spec"]
        url = f"{service['ports'][0]['name']}://{service['clusterIP']}:8000"
        endpoint = Endpoint(url, **access)

        def routed():
            try:
                with endpoint.open("/readyz"):
                    return True
            except OSError:
                return False

        wait_for(routed, "the Service to answer")
        return endpoint

    def secret(self, suffix, entry):
        path = f"/api/v1/namespaces/{self.namespace}/secrets/{self.prefix}-{suffix}"
        return base64.b64decode(wait_for(lambda: get(path), path)["data"][entry]).decode()

    def key(self):
        return self.secret("api-key", "key")

    def token(self):
        return self.secret("cluster-token", "token")

    def metrics_token(self):
        return self.secret("metrics-token", "token")

    def wait_for_model(self, name, key=None):
        """Waits until every controller lists the model. Each learns of it through its own watch."""
        key = key or self.key()

        def listed(pod):
            with contextlib.suppress(OSError):
                models = json.loads(at_pod(pod, 8000, key=key).text("/v1/models"))["data"]
                return name in (model["id"] for model in models)

        wait_for(
            lambda: all(map(listed, self.settle().controllers())), f"the controllers to list {name}"
        )

    def roll_out(self, *flags, **values):
        """Upgrades, and waits until only the new controllers are left."""
        self.upgrade(*flags, **values)
        self.kubectl("rollout", "status", f"deployment/{self.prefix}-controller")
        return self.settle()

    def controllers(self):
        return pods(self.namespace, "app.kubernetes.io/component=controller")

    def settle(self):
        def settled():
            found = self.controllers()
            return len(found) == 2 and all(
                condition(pod, "Ready").get("status") == "True"
                and "deletionTimestamp" not in pod["metadata"]
                for pod in found
            )

        wait_for(settled, "two ready controllers")
        return self

    def leader_and_follower(self):
        def elected():
            leases = f"/apis/coordination.k8s.io/v1/namespaces/{self.namespace}/leases"
            lease = get(f"{leases}/{self.prefix}-controller") or {}
            holder = lease.get("spec", {}).get("holderIdentity", "").split("_")[0]
            found = sorted(self.controllers(), key=lambda pod: name_of(pod) != holder)
            return name_of(found[0]) == holder and found

        self.settle()
        return wait_for(elected, "a leader")
