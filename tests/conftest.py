"""Fixtures for every Python test: models, and the processes that serve them."""

import contextlib
import json
import os
from pathlib import Path

import jsonschema
import pytest

pytest.register_assert_rewrite("tests.harness")

from tests.harness.models import (  # noqa: E402
    trained_model_folder,
    write_tiny_model,
)
from tests.harness.processes import SMALL_FOOTPRINT, LocalCluster, Server  # noqa: E402
from tests.harness.program import EMULATED_CUDA  # noqa: E402


@pytest.fixture(scope="session")
def trained_model():
    """The folder of SmolLM2-135M-Instruct.

    Use it where an answer must make sense, or must take long enough for a test to interrupt it.
    """
    return trained_model_folder()


@pytest.fixture(scope="session")
def tiny_model(trained_model, tmp_path_factory):
    """A model with random weights and the trained one's tokenizer. It answers in milliseconds."""
    return write_tiny_model(tmp_path_factory.mktemp("tiny"), trained_model)


@pytest.fixture(scope="session")
def server(trained_model, tmp_path_factory):
    """A server of the trained model with default settings, which tests share."""
    running = Server(trained_model, tmp_path_factory.mktemp("home"))
    yield running
    running.stop()


@pytest.fixture(scope="session")
def light_model(trained_model, tmp_path_factory):
    """A model with random weights whose KV is as large as the trained one's, at little compute."""
    shape = {"context_tokens": 8192, "layers": 30, "heads": 3, "head_size": 64}
    return write_tiny_model(tmp_path_factory.mktemp("light"), trained_model, **shape)


@pytest.fixture
def default_model(request):
    """What `start_server` serves by default: the trained model, or the one in a `model` marker."""
    marker = request.node.get_closest_marker("model")
    return request.getfixturevalue(marker.args[0] if marker else "trained_model")


@pytest.fixture
def start_server(default_model, tmp_path):
    """Starts a server with the given flags. The servers of one test share their NVMe cache.

    Tests run side by side, so a server gets one thread and small caches. Its loose target for the
    first token makes it load a stored prefix whole however busy the machine is, instead of
    computing a part of it again.
    """
    with contextlib.ExitStack() as stack:

        def start(*flags, model=default_model, launcher=()):
            flags = (*SMALL_FOOTPRINT, "--slo-ttft", "2m", *flags)
            running = Server(model, tmp_path, *flags, launcher=launcher)
            stack.callback(running.kill)
            return running

        yield start


@pytest.fixture
def cluster(tmp_path):
    """Starts agents and controllers on this machine, each with caches of its own."""
    with LocalCluster(tmp_path) as processes:
        yield processes


@pytest.fixture
def emulate_gpus(monkeypatch):
    """Gives the program emulated GPUs. Call it with the value for CUDA_VISIBLE_DEVICES."""

    def install(visible):
        monkeypatch.setenv("REKINDLE_CUDA_MODULE", str(EMULATED_CUDA))
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)

    return install


def pytest_runtest_setup(item):
    if item.get_closest_marker("needs_cuda_toolkit") and not EMULATED_CUDA.exists():
        pytest.skip("built without the CUDA Toolkit")


def with_nullable(node):
    """Rewrites OpenAPI's `nullable`, which JSON Schema lacks, as an `anyOf` with null."""
    if isinstance(node, list):
        return [with_nullable(item) for item in node]
    if not isinstance(node, dict):
        return node
    rest = {key: with_nullable(value) for key, value in node.items() if key != "nullable"}
    return {"anyOf": [rest, {"type": "null"}]} if node.get("nullable") else rest


@pytest.fixture(scope="session")
def validate():
    """Checks a value against one of the schemas in OpenAI's specification."""
    folder = os.environ.get("REKINDLE_TEST_DATA")
    if not folder or not (path := Path(folder, "schemas/openai.json")).exists():
        pytest.skip("REKINDLE_TEST_DATA does not name a folder with schemas/openai.json")
    components = with_nullable(json.loads(path.read_bytes())["components"])

    def check(name, value):
        schema = {"$ref": f"#/components/schemas/{name}", "components": components}
        jsonschema.Draft202012Validator(schema).validate(value)

    return check
