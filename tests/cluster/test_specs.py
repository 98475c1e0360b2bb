"""What the API server makes of ModelPools, and of all that the chart can render."""

import json
import os
import re
from pathlib import Path

import pytest
import yaml

from tests.cluster.kube import (
    CHART,
    Refused,
    apply,
    create_namespace,
    helm,
    kubectl,
    manifest,
    manual_text,
)
from tests.harness.program import ROOT

pytestmark = [pytest.mark.usefixtures("release"), pytest.mark.oldest]

CRD = ROOT / "crds/modelpools.yaml"
AUTOSCALED = {"model": {"id": "a/b"}, "replicas": 2, "autoscaling": {"maxReplicas": 4}}
EVERYTHING = {
    "pools": {"chat": AUTOSCALED},
    "autoscaler": "keda",
    "keda": {
        "prometheusUrl": "http://prometheus:9090",
        "authenticationRef": {"name": "auth"},
        "triggerMetadata": {"authModes": "bearer"},
    },
    "image": {"pullSecrets": ["registry"]},
    "controller": {"tolerations": [{"operator": "Exists"}], "podLabels": {"team": "123"}},
    "networkPolicy": {"enabled": True, "apiFrom": [{"podSelector": {}}]},
    "podMonitor": {"enabled": True, "labels": {"release": "monitoring"}},
    "prometheusRule": {"enabled": True},
    "dashboards": {"enabled": True},
    "commonLabels": {"owner": "platform"},
    "serviceAccount": {"name": "ours", "annotations": {"role": "a"}},
    "ingress": {
        "enabled": True,
        "className": "nginx",
        "hosts": [{"host": "llm.example.com", "paths": [{"path": "/v1"}]}, {"host": "example.com"}],
        "tls": [{"secretName": "tls", "hosts": ["llm.example.com"]}],
    },
}


def submit(spec, name="chat"):
    pool = manifest("rekindle.dev/v1alpha1", "ModelPool", name, "default", spec=spec)
    return json.loads(apply(pool, "--dry-run=server", "-o", "json"))


def render(values):
    return helm("template", "other", CHART, "-n", "default", "-f", "-", stdin=values)


def rendered(values, kind):
    return [one for one in yaml.safe_load_all(render(values)) if one and one["kind"] == kind]


def test_only_the_model_is_required():
    spec = submit({"model": {"id": "a/b"}})["spec"]
    assert (spec["replicas"], spec["drainTimeout"], spec["slo"]["ttft"]) == (1, "5m", "2s")


def test_sizes_are_numbers_or_have_units():
    sizes = {"host": {"size": 0}, "nvme": {"size": "1.5 TiB"}}
    sizes["shared"] = {"size": "2P", "volume": {"emptyDir": {}}}
    submit({"model": {"id": "a/b"}, "cache": sizes, "engine": {"deviceCache": "512Mi"}})


def test_the_pools_in_the_docs_are_accepted():
    create_namespace("llm")
    examples = re.findall(r"^apiVersion: rekindle.dev/.*?(?=^```|^END)", manual_text(), re.M | re.S)
    assert examples
    for example in examples:
        apply(example, "--dry-run=server")


@pytest.mark.parametrize(
    "change, message",
    [
        ("model: {}", "give either id"),
        ("model: {id: a/b, path: c, volume: {emptyDir: {}}}", "give either id"),
        ("model: {id: /models/llama}", "for a folder, use path"),
        ("model: {path: llama}", "needs the volume that holds it"),
        ("model: {path: llama, volume: {}}", "needs the volume that holds it"),
        ("model: {path: a/../../b, volume: {emptyDir: {}}}", "must stay inside the volume"),
        ("cache: {host: {size: 512m}}", "must be a size such as"),
        ("cache: {host: {size: -1}}", "must be a size such as"),
        ("cache: {host: {size: 1000000000000000000}}", "must be a size such as"),
        ("cache: {nvme: {size: 1000Pi}}", "must be a size such as"),
        ("engine: {deviceCache: 1Gi more}", "must be a size such as"),
        ("cache: {maxAge: never}", "or none"),
        ("engine: {kvType: fp8}", "engine.kvType"),
        ("engine: {quantization: awq}", "engine.quantization"),
        ("model: {path: a, volume: {emptyDir: {}}, refresh: b}", "only to a model with an id"),
        ("cache: {shared: {size: 1Ti}}", "spec.cache.shared.volume: Required"),
        ("cache: {shared: {size: 1Ti, volume: {}}}", "every node can mount"),
        ("slo: {ttft: fast}", "must be a time above zero"),
        ("drainTimeout: 0s", "must be a time above zero"),
        ("autoscaling: {minReplicas: 3, maxReplicas: 2}", "must not exceed maxReplicas"),
        ("gpusPerAgent: -1", "spec.gpusPerAgent"),
        ("{gpusPerAgent: 1, engine: {engines: 2}}", "one engine for each GPU"),
        ("engine: {maxModelLength: 1}", "engine.maxModelLength"),
        ("strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 0%}}", "cannot both be 0"),
        ("prices: {gpuHour: $2}", "must be a decimal number"),
        ('servedModelNames: ["a\\nb"]', "control characters"),
    ],
)
def test_a_bad_spec_is_refused(change, message):
    with pytest.raises(Refused, match=re.escape(message)):
        submit({"model": {"id": "a/b"}} | yaml.safe_load(change))


def test_a_name_that_no_pod_could_carry_is_refused():
    with pytest.raises(Refused, match="40 characters at most"):
        submit({"model": {"id": "a/b"}}, name="a" * 41)


def test_every_field_is_explained():
    def unexplained(schema, path):
        for name, field in schema.get("properties", {}).items():
            if "description" not in field and name not in ("apiVersion", "kind", "metadata"):
                yield f"{path}.{name}"
            yield from unexplained(field.get("items", field), f"{path}.{name}")

    crd = json.loads(kubectl("get", "-f", CRD, "-o", "json"))
    assert not list(unexplained(crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"], ""))


def test_two_renders_are_identical():
    assert render(EVERYTHING) == render(EVERYTHING)


def test_values_from_before_the_newer_ones_existed_render_as_the_defaults_do():
    """`helm upgrade --reuse-values` adds no new defaults. A null imitates that, by removing one."""
    newer = "fullnameOverride commonLabels serviceAccount ingress httpRoute metricsToken"
    values = dict.fromkeys(newer.split())
    values |= {"image": {"digest": None}, "apiKeys": {"open": None}}
    values |= {"controller": {"podTemplate": None}}
    shared = {"podMonitor": {"enabled": True}}
    assert render(values | shared) == render(shared)


def test_every_object_has_the_common_labels_and_the_chosen_name():
    route = {"enabled": True, "parentRefs": [{"name": "public"}]}
    text = render(EVERYTHING | {"fullnameOverride": "models", "httpRoute": route})
    for one in filter(None, yaml.safe_load_all(text)):
        assert one["metadata"]["labels"]["owner"] == "platform", one["kind"]
        assert not one["metadata"]["name"].startswith("other"), one["kind"]


def test_a_digest_decides_the_image_of_controllers_and_agents():
    digest = "sha256:" + "a" * 64
    image = {"repository": "r", "tag": "1@sha256:" + "b" * 64, "digest": digest}
    (deployment,) = rendered({"image": image}, "Deployment")
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    assert container["image"] == f"r:1@{digest}"
    assert f"--agent-image=r:1@{digest}" in container["args"]


def test_the_controllers_pod_template_merges_as_a_pools_does():
    controller = {"name": "controller", "resources": {"limits": {"memory": "1Gi"}}}
    controller["volumeMounts"] = [{"name": "tls", "mountPath": "/more"}]
    spec = {"containers": [{"name": "sidecar", "image": "a"}, controller]}
    spec["volumes"] = [{"name": "tls", "emptyDir": {}}]
    labels = {"team": "a", "app.kubernetes.io/component": "other"}
    template = {"metadata": {"labels": labels}, "spec": spec}
    values = {"controller": {"podTemplate": template}, "tls": {"existingSecret": "tls"}}
    (deployment,) = rendered(values, "Deployment")
    apply(deployment, "--dry-run=server")
    pod = deployment["spec"]["template"]
    ours, sidecar = pod["spec"]["containers"]
    assert (sidecar, pod["spec"]["volumes"]) == (spec["containers"][0], spec["volumes"])
    assert set(ours["resources"]) == {"requests", "limits"} and "--kubernetes" in ours["args"]
    assert [mount["mountPath"] for mount in ours["volumeMounts"]] == ["/etc/rekindle/tls", "/more"]
    assert (
        pod["metadata"]["labels"] == {"team": "a"} | deployment["spec"]["selector"]["matchLabels"]
    )


def test_an_ingress_and_a_route_lead_to_the_service():
    rules = [{"matches": [{"path": {"value": "/v1"}}]}, {"timeouts": {"request": "1h"}}]
    route = {"enabled": True, "parentRefs": [{"name": "public"}], "rules": rules}
    values = {"service": {"port": 80}, "ingress": {"enabled": True}, "httpRoute": route}
    (ingress,) = rendered(values, "Ingress")
    (path,) = ingress["spec"]["rules"][0]["http"]["paths"]
    assert path["backend"]["service"] == {"name": "other", "port": {"number": 80}}
    backend = {"backendRefs": [{"name": "other", "port": 80}]}
    assert rendered(values, "HTTPRoute")[0]["spec"]["rules"] == [
        rules[0] | backend | {"timeouts": {"request": "0s"}},
        rules[1] | backend,
    ]


@pytest.mark.parametrize("autoscaler", ["builtin", "hpa", "keda"])
def test_just_one_thing_scales_a_pool(autoscaler):
    objects = [
        one for one in yaml.safe_load_all(render(EVERYTHING | {"autoscaler": autoscaler})) if one
    ]
    kinds = {one["kind"]: one for one in objects}
    assert "replicas" not in kinds["ModelPool"]["spec"]
    assert {
        "builtin": "autoscaling" in kinds["ModelPool"]["spec"],
        "hpa": "HorizontalPodAutoscaler" in kinds,
        "keda": "ScaledObject" in kinds,
    } == {name: name == autoscaler for name in ("builtin", "hpa", "keda")}


@pytest.mark.parametrize(
    "values, message",
    [
        ({"imgae": {}}, "imgae"),
        ({"image": {"digest": "abc"}}, "digest"),
        ({"serviceAccount": {"create": False}}, "must name an account"),
        ({"httpRoute": {"enabled": True}}, "must name a Gateway"),
        ({"pools": {"Chat": AUTOSCALED}}, "Chat"),
        ({"pools": {"chat": {"replicas": 1}}}, "model"),
        ({"pools": {"chat": AUTOSCALED}, "autoscaler": "keda"}, "needs keda.prometheusUrl"),
        (
            {
                "pools": {"a": AUTOSCALED | {"autoscaling": {"minReplicas": 0, "maxReplicas": 1}}},
                "autoscaler": "hpa",
            },
            "an HPA cannot scale to zero",
        ),
    ],
)
def test_bad_values_are_refused(values, message):
    with pytest.raises(Refused, match=message):
        render(values)


def test_all_that_the_chart_renders_fits_the_real_crds():
    if "REKINDLE_TEST_DATA" not in os.environ:
        pytest.skip("needs the CRDs of KEDA and the Prometheus Operator in REKINDLE_TEST_DATA")
    crds = sorted(Path(os.environ["REKINDLE_TEST_DATA"], "schemas").glob("*.crd.yaml"))
    files = [f"--filename={crd}" for crd in crds]
    kubectl("apply", "--server-side", *files)
    kubectl("wait", "--for=condition=Established", *files)
    accepted = apply(render(EVERYTHING), "--dry-run=server", "--validate=strict")
    for kind in ("scaledobject", "podmonitor", "prometheusrule", "networkpolicy", "ingress"):
        assert f"{kind}." in accepted
