import json
import os
import runpy
import struct
from pathlib import Path

import pytest
from installation import MODELS, Pool, Release, small_spec
from kube import CHART, ROOT, Refused, create_namespace, helm, kubectl, name_of, pods, wait_for


def pytest_configure(config):
    config.addinivalue_line("markers", "oldest: also runs on the oldest Kubernetes and Helm")


def edit_json(file, **fields):
    file.write_text(json.dumps(json.loads(file.read_text()) | fields))


@pytest.fixture(scope="session", autouse=True)
def cluster(tmp_path_factory):
    """Checks that this is the throwaway cluster, packages the chart, and writes two tiny models."""
    if "TESTCLUSTER_DIR" not in os.environ:
        pytest.skip("needs the cluster that scripts/test-cluster starts")
    folder = tmp_path_factory.mktemp("chart")
    helm("package", ROOT / "charts/rekindle", "--destination", folder)
    (package,) = folder.iterdir()
    CHART.write_bytes(package.read_bytes())
    write = runpy.run_path(str(ROOT / "bench/serve/tiny_model.py"))["write_tiny_model"]
    for name in ("first", "second"):
        write(MODELS / name, Path(os.environ["REKINDLE_TEST_MODEL"]))
        edit_json(MODELS / name / "config.json", max_position_embeddings=16384)
    # The second has another template and another final norm, which is the file's last tensor.
    template = "{% for message in messages %}{{ message.content }}{% endfor %}"
    edit_json(MODELS / "second/tokenizer_config.json", chat_template=template)
    weights = MODELS / "second/model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-32] + struct.pack("<16e", *[2] * 16))


@pytest.fixture(scope="session")
def release():
    """The release that most tests share. Installing it installs the CRD."""
    create_namespace("llm")
    installed = Release("llm", "rekindle")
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
    """Shows the cluster as a failed test left it."""
    report = yield
    if report.failed and "TESTCLUSTER_DIR" in os.environ:
        try:
            state = kubectl("get", "modelpools,pods", "-A", "-o", "wide")
            for space in ("llm", "strict", "quick", "named", "assigned"):
                for pod in map(name_of, pods(space)):
                    logs = kubectl("-n", space, "logs", pod, "--tail=25", "--ignore-errors")
                    state += f"--- {pod}\n{logs}"
        except (Refused, OSError) as error:
            state = str(error)
        report.sections.append(("the cluster", state))
    return report
