"""The C++ client, and the controller when it runs outside the cluster."""

import os
import subprocess

import pytest
import yaml

from tests.cluster.kube import FOLDER, admin_config, create_namespace, kubectl
from tests.harness.certificates import make_certificate
from tests.harness.program import BUILD, run_rekindle


def write_kubeconfig(name, user=None, cluster=None):
    config = admin_config()
    config["contexts"][0]["context"]["namespace"] = "client"
    config["users"][0]["user"] = user or config["users"][0]["user"]
    if cluster:
        server = config["clusters"][0]["cluster"]["server"]
        config["clusters"][0]["cluster"] = {"server": server} | cluster
    (FOLDER / name).write_text(yaml.safe_dump(config))
    return FOLDER / name


def run_client_tests(kubeconfig, *flags):
    return subprocess.run(
        [BUILD / "tests/cluster/kube_client_test", *flags],
        env=os.environ | {"KUBECONFIG": str(kubeconfig)},
        capture_output=True,
        text=True,
        timeout=300,
    )


@pytest.mark.usefixtures("release")  # One of the C++ tests needs the CRD.
def test_the_client_with_a_client_certificate():
    create_namespace("client")
    kubectl(
        "-n", "client", "create", "rolebinding", "a", "--clusterrole=cluster-admin", "--user=ada"
    )
    signer = ["-CA", FOLDER / "client-ca.crt", "-CAkey", FOLDER / "client-ca.key"]
    certificate, key = make_certificate(FOLDER, "ada", *signer)
    user = {"client-certificate": certificate.name, "client-key": key.name}
    done = run_client_tests(write_kubeconfig("ada.yaml", user))
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_server_that_another_authority_signed_is_refused():
    authority, _ = make_certificate(FOLDER, "stranger")
    config = write_kubeconfig("stranger.yaml", cluster={"certificate-authority": str(authority)})
    done = run_client_tests(config, "--gtest_filter=*ListsInPages")
    assert "the given authority may not have signed" in done.stdout


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--kubernetes"], "refuses our credentials"),
        (["--kubernetes", "--release=a,b"], "is not a name"),
        (["--kubernetes", "--agent=http://127.0.0.1:1"], "--agent"),
        (["--agent=http://127.0.0.1:1"], "--kubernetes is not"),
    ],
)
def test_a_controller_that_cannot_work_says_why(flags, message):
    config = write_kubeconfig(f"wrong-{os.getpid()}.yaml", {"token": "wrong"})
    done = run_rekindle("controller", "--port=0", f"--kubeconfig={config}", *flags)
    assert done.returncode != 0
    assert message in done.stderr.splitlines()[-1]
