"""Blocks reach a nearer tier before their request comes, and the answer is the same."""

import json

import pytest

from tests.harness.cache_files import BLOCK_BYTES, BLOCK_TOKENS
from tests.harness.completions import complete, random_prompt
from tests.harness.processes import MODEL
from tests.harness.waiting import wait_for
from tests.harness.web import http

BRIEF = "The lighthouse keeper logs the weather, the tide and each passing ship. " * 12
TEXTS = {
    "bread": "Knead the dough with flour, yeast and salt, then bake the loaf in a hot oven. ",
    "cake": "Whisk butter, sugar and eggs, fold in the flour, and bake the cake in the oven. ",
    "stars": "The telescope tracks a distant galaxy, whose stars orbit a massive black hole. ",
    "planets": "Astronomers saw planets orbit a nearby star, at the edge of our spiral galaxy. ",
    "court": "The judge dismissed the appeal, as the defendant had breached the signed contract. ",
    "code": "def parse(line): return [int(x) for x in line.split()]  # raises ValueError\n",
}


def prefetch(server, **body):
    return server.post("/v1/cache/prefetch", body)


@pytest.mark.model("light_model")
def test_the_route_brings_a_prefix_to_the_device_and_computes_nothing(start_server):
    messages = [{"role": "user", "content": BRIEF}]
    prompt = random_prompt(3 * BLOCK_TOKENS + 5, seed=1)
    server = start_server()
    server.client.chat.completions.create(model=MODEL, messages=messages, max_tokens=1)
    cold, _ = complete(server, prompt)
    server.stop()

    server = start_server()
    assert prefetch(server, prompt=prompt, cache_salt="other")["cached_tokens"] == 0
    reply = prefetch(server, model=MODEL, prompt=prompt)
    assert (reply["prompt_tokens"], reply["cached_tokens"]) == (len(prompt), 3 * BLOCK_TOKENS)
    assert prefetch(server, messages=messages)["cached_tokens"] >= 2 * BLOCK_TOKENS
    assert server.prompt_tokens_from("computed") == server.prompt_tokens_from("nvme") == 0
    assert complete(server, prompt) == (cold, 3 * BLOCK_TOKENS)
    assert server.prompt_tokens_from("device") == 3 * BLOCK_TOKENS

    status, _, refusal = http(f"{server.url}/v1/cache/prefetch", {"model": MODEL})
    assert status == 400
    assert "prompt" in json.loads(refusal)["error"]["message"]


def test_the_route_works_through_a_controller(cluster, tiny_model):
    controller = cluster.controller([cluster.agent(tiny_model)])
    controller.wait_for_engines(1)
    prompt = random_prompt(2 * BLOCK_TOKENS + 5, seed=1)
    complete(controller, prompt, 1)
    assert prefetch(controller, prompt=prompt)["cached_tokens"] == 2 * BLOCK_TOKENS


def test_the_models_embeddings_lead_to_a_related_text(start_server):
    server = start_server(
        *("--prefetch", "similar", "--eviction", "lru"),
        *("--device-cache", 4 * BLOCK_BYTES, "--host-cache", 6 * BLOCK_BYTES),
    )

    def read(name):
        return complete(server, TEXTS[name] * 8, 1)

    cold, _ = read("bread")
    for name in ("stars", "planets", "court", "code"):
        read(name)
    assert server.transferred_bytes("nvme", "host") == 0
    read("cake")
    wait_for(lambda: server.transferred_bytes("nvme", "host") > 0, "the prefetch")
    answer, cached = read("bread")
    assert answer == cold
    assert cached >= BLOCK_TOKENS
    assert server.metric("rekindle_prefetch_bytes_total", source="similar", outcome="used") > 0
