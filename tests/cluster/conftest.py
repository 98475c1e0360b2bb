"""Fixtures for the tests that run inside the cluster that scripts/test-cluster starts.

Several pytest workers use the cluster at once. Each has a release of the chart in a namespace of
its own. A test that would disturb the others, such as by draining a node, is marked `exclusive`.
"""

import fcntl
import os
import struct

import pytest

from tests.cluster.installation import MODELS, Pool, Release, small_spec
from tests.cluster.kube import (
    CHART,
    FOLDER,
    Refused,
    create_namespace,
    helm,
    kubectl,
    name_of,
    pods,
)
from tests.harness.models import edit_json, write_tiny_model
from tests.harness.program import ROOT
from tests.harness.waiting import wait_for

NAMESPACE = f"llm-{os.environ.get('PYTEST_XDIST_WORKER', 'gw0')}"


def write_models(tokenizer_from):
    """Writes two tiny models, which differ in their prompts' tokens and in their answers.

    It also writes a third, which is wide enough to be quantised and to run on a GPU.
    """
    write_tiny_model(MODELS / "wide", tokenizer_from, head_size=64, width=32)
    for name in ("first", "second"):
        write_tiny_model(MODELS / name, tokenizer_from, context_tokens=16384)
    template = "{% for message in messages %}{{ message.content }}{% endfor %}"
    edit_json(MODELS / "second/tokenizer_config.json", chat_template=template)
    # This replaces the final norm, which is the file's last tensor.
    weights = MODELS / "second/model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-32] + struct.pack("<16e", *[2] * 16))


@pytest.fixture(scope="session", autouse=True)
def chart_and_models(request):
    """Checks that this is the throwaway cluster. The first worker to come writes the files."""
    if "TESTCLUSTER_DIR" not in os.environ:
        pytest.skip("needs the cluster that scripts/test-cluster starts")
    with (FOLDER / "files.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not CHART.exists():
            write_models(request.getfixturevalue("trained_model"))
            helm("package", ROOT / "charts/rekindle", "--destination", FOLDER / "chart")
            (package,) = (FOLDER / "chart").iterdir()
            package.rename(CHART)


@pytest.fixture(scope="session")
def release():
    """The release that most of a worker's tests share. Installing it installs the CRD."""
    create_namespace(NAMESPACE)
    # With the default request, the workers' controllers would leave too little CPU for agents.
    small = {"controller": {"resources": {"requests": {"cpu": "20m"}}}}
    installed = Release(NAMESPACE, "rekindle", values=small)
    installed.upgrade()
    return installed.settle()


@pytest.fixture(scope="session")
def endpoint(release):
    return release.endpoint()


@pytest.fixture
def start_pool(release):
    """Applies a small pool with the given changes, and deletes it after the test."""
    started = []

    def start(name, **fields):
        started.append(Pool(release.namespace, name).create(small_spec(**fields)))
        release.wait_for_model(name)
        return started[-1]

    yield start
    for pool in started:
        pool.kubectl("delete", "--ignore-not-found")
    wait_for(lambda: not any(pool.pods() for pool in started), "the pools' pods to go")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Adds the state of the cluster, and the ends of its logs, to the report of a failed test."""
    report = yield
    if report.failed and "TESTCLUSTER_DIR" in os.environ:
        try:
            state = kubectl("get", "modelpools,pods", "-A", "-o", "wide")
            for space in (NAMESPACE, "strict", "quick", "named", "assigned"):
                for pod in map(name_of, pods(space)):
                    logs = kubectl("-n", space, "logs", pod, "--tail=25", "--ignore-errors")
                    state += f"--- {pod}\n{logs}"
        except (Refused, OSError) as error:
            state = str(error)
        report.sections.append(("the cluster", state))
    return report
