"""Runs the manual's commands for a first installation, with default values and a trained model."""

import json
import re
import urllib.error

import pytest

from tests.cluster.installation import Endpoint, Pool, Release, at_pod, hub_with
from tests.cluster.kube import manual_text, run
from tests.harness.models import TRAINED_MODEL_ID
from tests.harness.program import ROOT

pytestmark = pytest.mark.oldest

FACTS = (
    "You answer questions about Ada, a lighthouse keeper on a small island in the north. Ada gets "
    "up before dawn, cleans the great lamp, writes the weather in her book, and then walks down to "
    "the harbour to buy bread and fish. Ada has one pet, a cat. The name of her cat is Pepper."
)


def documented_commands(hub):
    """Returns the manual's script, adapted to this cluster.

    The nodes have the image already and cannot reach the real hub, and the test gets a namespace of
    its own.
    """
    blocks = re.findall(r"```sh\n(.*?)```", manual_text(), re.S)
    (script,) = (block for block in blocks if "helm install" in block and "port-forward" in block)
    script = re.sub(r"--set image\.\S+", "", script).replace(" llm ", " quick ")
    mirror = json.dumps({"spec": {"containers": [hub.container]}})
    return script.replace("\nEND\n", f"\n  podTemplate: {mirror}\nEND\n")


def test_the_second_turn_comes_from_the_cache_closed_and_encrypted(trained_model):
    release, pool = Release("quick", "rekindle"), Pool("quick", "chat")
    with hub_with(TRAINED_MODEL_ID, trained_model) as hub:
        script = f"cd {ROOT}\ntrap 'kill $(jobs -p)' EXIT\n{documented_commands(hub)}"
        printed = run("timeout", "600", "bash", "-ec", script)
    assert json.loads(printed[printed.index('{"id"') :].splitlines()[0])["choices"][0]["message"]

    endpoint = release.endpoint()
    greedy = {"temperature": 0, "ignore_eos": False, "max_tokens": 24}
    talk = [{"role": "system", "content": FACTS}, {"role": "user", "content": "What is Ada's job?"}]
    first = endpoint.chat("chat", talk, **greedy)
    talk += [{"role": "assistant", "content": first.text}]
    talk += [{"role": "user", "content": "What is the name of her cat?"}]
    second = endpoint.chat("chat", talk, **greedy)
    print(first.text, second.text, second.usage, sep="\n")
    assert "lighthouse" in first.text and "Pepper" in second.text
    assert (first.cached, second.cached) == (0, 64)

    (agent,) = pool.pods()
    for stranger in (release.endpoint(key=None), at_pod(agent, 8000)):
        with pytest.raises(urllib.error.HTTPError, match="401"):
            stranger.chat("chat")
    for pod in (agent, *release.controllers()):
        assert "tenant=" not in at_pod(pod).text("/metrics")
    assert 'tenant="default"' in at_pod(agent, key=release.metrics_token()).text("/metrics")
    # The agent has just served the controller, yet it refuses plain HTTP that has the token.
    plain = Endpoint(f"http://{agent['status']['podIP']}:8001", key=release.token())
    with pytest.raises(urllib.error.HTTPError, match="400"):
        plain.text("/cluster")

    pool.kubectl("delete")
    release.helm("uninstall")
