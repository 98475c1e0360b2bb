"""A release's life, from `helm install` to `helm uninstall`."""

import contextlib
import json
import re
import urllib.error

import pytest

from tests.cluster.installation import Pool, Release, at_pod, claim_models, small_spec
from tests.cluster.kube import (
    FOLDER,
    Refused,
    apply,
    create_namespace,
    get,
    kubectl,
    manifest,
    name_of,
    pods,
)
from tests.harness.certificates import make_certificate
from tests.harness.waiting import wait_for

ASSIGNED_ID = 1000800000


def everything(*namespaces):
    """Returns the objects in the namespaces, and the cluster's roles and their bindings.

    It leaves out events, which expire by themselves, and the roles of other tests' releases.
    """
    kinds = wait_for(listable_kinds, "every API group to answer")
    kinds = ",".join(kind for kind in kinds if not kind.startswith("events"))
    found = {(space, one) for space in namespaces for one in names(kinds, "-n", space)}
    of_others = re.compile(rf"/rekindle:(?!({'|'.join(namespaces)}):)")
    return found | {
        one for one in names("clusterroles,clusterrolebindings") if not of_others.search(one)
    }


def listable_kinds():
    # This fails for a moment while another test registers or removes the API for external metrics.
    with contextlib.suppress(Refused):
        return kubectl("api-resources", "--namespaced", "--verbs=list", "-o", "name").split()


def names(*query):
    return kubectl("get", *query, "-o", "name").split()


def test_install_scale_upgrade_and_uninstall():
    for namespace in ("strict", "tenant"):
        create_namespace(namespace, security="restricted")
    spec, guest_spec = (small_spec(model=claim_models(space)) for space in ("strict", "tenant"))
    certificate, key = make_certificate(FOLDER, "api")
    release = Release("strict", "my-llm")
    release.kubectl("create", "secret", "tls", "tls", f"--cert={certificate}", f"--key={key}")
    release.kubectl(
        "create",
        "secret",
        "generic",
        "keys",
        "--from-literal=api-keys.yaml=ada: sk-ada-0123456789abcdef",
    )
    wait_for(
        lambda: all(
            get(f"/api/v1/namespaces/{space}/{one}")
            for space in ("strict", "tenant")
            for one in ("serviceaccounts/default", "configmaps/kube-root-ca.crt")
        ),
        "what Kubernetes puts in every namespace",
    )
    before = everything("strict", "tenant")

    values = {"pools": {"chat": spec}, "watchNamespaces": ["tenant"]}
    values |= {"apiKeys": {"existingSecret": "keys"}, "tls": {"existingSecret": "tls"}}
    notes = release.upgrade("--wait", **values)
    assert '"model":"chat"' in notes
    chat = Pool("strict", "chat")
    assert chat.read()["status"]["readyReplicas"] == 1  # Helm has waited for the pool too.
    guest = Pool("tenant", "chat").create(guest_spec | {"servedModelNames": ["-a $(HOME)"]})

    endpoint = release.endpoint(key="sk-ada-0123456789abcdef", authority=certificate)
    assert endpoint.chat("chat").usage["completion_tokens"] == 16
    assert guest.settle(1).pod_names().pop() in endpoint.chat("-a $(HOME)").engine
    with pytest.raises(urllib.error.HTTPError, match="401"):
        release.endpoint(key=None, authority=certificate).chat("chat")
    for pod in chat.pods() + guest.pods() + release.controllers():
        assert 'tenant="ada"' in at_pod(pod, key=release.metrics_token()).text("/metrics")
        assert '"ada"' not in at_pod(pod).text("/metrics")
    listed = kubectl("-n", "tenant", "get", "endpointslices", "-o", "wide").split()
    assert "8001" in listed and guest.pods()[0]["status"]["podIP"] in listed
    release.helm("test")
    with pytest.raises(Refused, match="rekindle-operator"):
        Release("strict", "second").upgrade()

    account = "--as=system:serviceaccount:strict:my-llm-controller"
    with pytest.raises(Refused, match="cannot get"):
        release.kubectl("get", "secret", "keys", account)
    with pytest.raises(Refused, match="cannot create"):
        release.kubectl("create", "secret", "generic", "other", account)

    chat.scale(2)
    old_pods = chat.settle(2).pod_names()
    release.upgrade(**values | {"pools": {"chat": spec | {"maxWait": "1m"}}})
    assert chat.read()["spec"]["maxWait"] == "1m"
    assert chat.settle(2).pod_names() == old_pods

    guest.kubectl("delete")
    wait_for(lambda: not pods("tenant"), "the guest's pod to go")
    # A watched namespace that shuts the controllers out keeps none of them from starting.
    kubectl("-n", "tenant", "delete", "rolebinding", "rekindle-operator")
    old = name_of(release.controllers()[0])
    release.kubectl("delete", "pod", old)
    assert old not in map(name_of, release.settle().controllers())
    assert endpoint.chat("chat").usage["completion_tokens"] == 16

    release.helm("uninstall")
    wait_for(lambda: not pods("strict") and not pods("tenant"), "the pods to go")
    wait_for(lambda: everything("strict", "tenant") == before, "the rest to go")
    assert names("crd", "modelpools.rekindle.dev")


def assert_closed(release):
    with pytest.raises(urllib.error.HTTPError, match="401"):
        release.endpoint(key=None).text("/v1/models")


@pytest.mark.oldest
def test_a_renamed_release_is_open_only_while_it_is_asked_to_be():
    create_namespace("named")
    release = Release("named", "first", prefix="models")
    release.kubectl("create", "serviceaccount", "ours")
    release.kubectl(
        "create", "secret", "generic", "keys", "--from-literal=api-keys.yaml=ada: sk-ada"
    )
    values = {"fullnameOverride": "models", "serviceAccount": {"create": False, "name": "ours"}}
    values |= {"commonLabels": {"team": "search"}, "pools": {"chat": small_spec()}}
    try:
        release.roll_out(apiKeys={"open": True}, **values)
        (agent,) = Pool("named", "chat").settle(1).pods()
        assert agent["metadata"]["labels"]["team"] == "search"
        assert release.endpoint(key=None).chat("chat").usage["completion_tokens"] == 16

        release.roll_out("--reuse-values", apiKeys={"existingSecret": "keys"})
        assert_closed(release)
        assert release.endpoint(key="sk-ada").chat("chat").usage["completion_tokens"] == 16

        # Helm drops the values that an upgrade does not give again, here those of the keys.
        release.roll_out("--set=image.tag=dev", **values)
        assert_closed(release)
        assert release.endpoint().chat("chat").usage["completion_tokens"] == 16

        keys = [release.key(), "a-second-key"]
        patch = json.dumps({"stringData": {"key": "\n".join(keys)}})
        release.kubectl("patch", "secret", "models-api-key", "-p", patch)
        release.wait_for_model("chat", key=keys[1])
        release.helm("test")  # It sends the first key.
    finally:
        release.helm("uninstall")


@pytest.mark.exclusive
def test_pods_leave_their_ids_to_openshift():
    """OpenShift does not run here. The test imitates its API group and its refusal of other ids."""
    schema = {"openAPIV3Schema": {"type": "object"}}
    group = {"group": "security.openshift.io", "scope": "Cluster"}
    group["names"] = {"kind": "Imitation", "plural": "imitations"}
    group["versions"] = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    rule = " && ".join(
        f"c.?securityContext.?{field}.orValue({ASSIGNED_ID}) == {ASSIGNED_ID}"
        for field in ("runAsUser", "runAsGroup", "fsGroup")
    )
    on_pods = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    policy = {
        "matchConstraints": {
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "assigned"}},
            "resourceRules": [on_pods | {"resources": ["pods"]}],
        },
        "validations": [
            {"expression": f"([dyn(object.spec)] + object.spec.containers).all(c, {rule})"}
        ],
    }
    binding = {"policyName": "ids", "validationActions": ["Deny"]}
    crds, admission = "apiextensions.k8s.io/v1", "admissionregistration.k8s.io/v1"
    openshift = [
        manifest(crds, "CustomResourceDefinition", "imitations.security.openshift.io", spec=group),
        manifest(admission, "ValidatingAdmissionPolicy", "ids", spec=policy),
        manifest(admission, "ValidatingAdmissionPolicyBinding", "ids", spec=binding),
    ]
    create_namespace("assigned", security="restricted")
    release = Release("assigned", "rekindle")
    apply(openshift)
    try:
        wait_for(lambda: get("/apis/security.openshift.io"), "the API group")
        release.roll_out(pools={"chat": small_spec(model=claim_models("assigned"))})
        release.helm("test")

        pool = Pool("assigned", "chat")
        pool.patch(podTemplate={"spec": {"securityContext": {"runAsUser": 65532}}})
        assert "denied request" in pool.wait_for_reason("PodRefused")
        # OpenShift would add these itself.
        ids = {"runAsUser": ASSIGNED_ID, "fsGroup": ASSIGNED_ID}
        pool.patch(podTemplate={"spec": {"securityContext": ids}})
        pool.settle(1)
        assert release.endpoint().chat("chat").usage["completion_tokens"] == 16
    finally:
        kubectl("delete", "-f", "-", stdin=openshift)
        release.helm("uninstall")


def test_helm_test_asks_each_pool(release):
    try:
        release.upgrade(pools={"tested": small_spec()})
        release.helm("test")
        Pool(release.namespace, "tested").patch(servedModelNames=["renamed"], replicas=0)
        Pool(release.namespace, "tested").settle(0)
        with pytest.raises(Refused, match="rekindle-test"):
            release.helm("test")
    finally:
        release.kubectl("delete", "pod", "rekindle-test", "--ignore-not-found")
        release.upgrade(pools={})


def test_a_pools_settings_reach_its_agent(release, endpoint, start_pool):
    engine = {"threads": None, "chatTemplate": "{{ messages[0].content + word * 2 }}"}
    engine["defaultChatTemplateKwargs"] = {"word": " cat"}
    spec = {"engine": engine, "cache": {"maxAge": "none"}}
    (agent,) = start_pool("set", **spec).settle(1).pods()
    assert endpoint.chat("set").usage["prompt_tokens"] == 3
    assert "the CPU (1 thread" in release.kubectl("logs", name_of(agent))


def test_what_is_deleted_or_edited_comes_back(release, start_pool):
    pool = start_pool("kept", replicas=0).settle(0)
    secrets = (release.token(), release.metrics_token(), release.key())
    assert len(set(secrets)) == 3
    generated = [
        f"secret/rekindle-{name}" for name in ("cluster-token", "metrics-token", "api-key")
    ]
    release.kubectl("delete", *generated, "deployment/kept-agent")
    assert (release.token(), release.metrics_token(), release.key()) == secrets

    deployment = f"/apis/apps/v1/namespaces/{release.namespace}/deployments/kept-agent"
    wait_for(lambda: get(deployment), "the Deployment")
    release.kubectl("scale", "deployment/kept-agent", "--replicas=2")
    wait_for(lambda: get(deployment)["spec"]["replicas"] == 0, "the edit to be undone")
    pool.settle(0)

    for strategy in ({"type": "Recreate"}, None):
        pool.patch(strategy=strategy)
        pool.wait_for_reason("ScaledToZero")
        assert (get(deployment)["spec"]["strategy"] == {"type": "Recreate"}) == bool(strategy)
