"""One tenant's costly requests must not keep another tenant from being served."""

import json
import subprocess

import pytest

from tests.harness.completions import Stream, ask, random_prompt, schema_format
from tests.harness.processes import MODEL
from tests.harness.web import http

STRINGS = [{"type": "string", "minLength": 50, "maxLength": 100 + i} for i in range(128)]


@pytest.fixture
def keys(tmp_path):
    (tmp_path / "keys.yaml").write_text("flood: key-1\nother: key-2\n")
    return "--api-keys", tmp_path / "keys.yaml"


def complete(server, key=None, **fields):
    status, _, body = http(f"{server.url}/v1/completions", {"model": MODEL, **fields}, key)
    return status, json.loads(body)


def test_a_flood_that_has_every_place_makes_room_for_another_tenant(start_server, keys):
    """Each of the flood's answers would take minutes, so only a preemption frees a place."""
    server = start_server(*keys, "--max-num-seqs", 8, "--device-cache", "1Gi")
    other = server.client_with("key-2")
    alone = ask(other, random_prompt(130, 1), cache_salt="alone")
    flood = [Stream(server.client_with("key-1"), random_prompt(10, i), 7000) for i in range(8)]
    for stream in flood:
        stream.read(until_tokens=1)
    assert ask(other, random_prompt(130, 1)).content == alone.content
    assert server.metric("rekindle_preemptions_total") == 1
    assert server.metric("rekindle_requests_total", tenant="flood") == 0


def test_a_costly_schema_kills_no_agent(cluster, tiny_model, keys):
    agents = [cluster.agent(tiny_model) for _ in range(2)]
    controller = cluster.controller(agents, *keys)
    for agent in agents:
        at_rest = agent.memory_bytes("VmData")
        limit = ["--pid", str(agent.process.pid), f"--data={at_rest + (1 << 30)}", "--core=0"]
        subprocess.run(["prlimit", *limit], check=True)

    def flood(shape, max_tokens):
        fields = {"prompt": [5, 6, 7], "n": 128, "seed": 1, "max_tokens": max_tokens}
        return complete(controller, "key-1", response_format=shape, **fields)

    status, body = flood(schema_format({"anyOf": STRINGS}), max_tokens=12)
    assert status == 200 and all(c["text"].lstrip()[:1] in ('"', "") for c in body["choices"])

    arrays = [
        {
            "anyOf": [
                {"items": {"maxLength": 300 + (2 * i + j) % 256}, "minItems": 1, "maxItems": 5 + j}
                for j in range(100)
            ]
        }
        for i in range(128)
    ]
    too_costly = schema_format({"properties": {"a": {"anyOf": arrays}}, "required": ["a"]})
    status, body = flood(too_costly, max_tokens=200)
    assert status == 400 and "too costly" in body["error"]["message"]
    assert complete(controller, "key-2", prompt=[5, 6, 7])[0] == 200
    assert [agent.process.poll() for agent in agents] == [None, None]
    assert controller.metric("rekindle_failovers_total") == 0


def test_an_idle_cluster_serves_more_choices_than_it_has_places(cluster, tiny_model):
    roomy = cluster.agent(tiny_model)
    agent = cluster.agent(tiny_model, "--max-queue", 2, "--max-num-seqs", 2)
    controller = cluster.controller([agent])
    large = schema_format({"enum": [f"{i * 7919**5:024x}"[::-1] for i in range(4000)]})
    for fields in (
        {"prompt": random_prompt(20, 1), "n": 32},
        {"prompt": random_prompt(500, 2), "n": 32},
        {"prompt": [random_prompt(70, i) for i in range(16)], "n": 2},
        {"prompt": random_prompt(20, 3), "n": 128, "response_format": large},
    ):
        answers = [complete(s, max_tokens=4, seed=1, **fields) for s in (controller, agent, roomy)]
        assert [status for status, _ in answers] == [200] * 3, answers[0]
        assert answers[0][1]["choices"] == answers[1][1]["choices"] == answers[2][1]["choices"]
    agent.wait_until_idle()
