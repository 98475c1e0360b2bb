"""With 8-bit KV a hit is still exact, from every tier, and never a block of the other type."""

import pytest

from tests.harness.completions import Stream, ask, random_prompt
from tests.harness.waiting import wait_for

COMPACT = ("--kv-type", "8bit")
# A block has 64 tokens, 30 layers, 3 KV heads, and keys and values of 64 bytes with a 2-byte scale.
BLOCK_BYTES = 64 * 30 * 3 * 2 * (64 + 2)
DOCUMENT = random_prompt(140, 1)


def test_hits_from_every_local_tier_are_exact(start_server, tmp_path):
    flags = (*COMPACT, "--device-cache", 3 * BLOCK_BYTES, "--shared-dir", tmp_path / "shared")
    server = start_server(*flags)
    cold = ask(server.client, DOCUMENT)
    assert cold.cached == 0
    assert server.metric("rekindle_cache_capacity_bytes", tier="device") == 3 * BLOCK_BYTES

    def expect_hit(source):
        assert ask(server.client, DOCUMENT).content == cold.content
        assert server.prompt_tokens_from(source) == 128

    expect_hit("device")
    ask(server.client, random_prompt(140, 2))
    expect_hit("host")
    for source, more in (("nvme", ()), ("shared", ("--nvme-cache", 0))):
        server.stop()
        server = start_server(*flags, *more)
        expect_hit(source)


def test_the_real_model_predicts_nearly_the_same(start_server, server):
    def predict(client):
        prompt = "The lighthouse keeper logs the weather, the tide and each passing ship. " * 6
        reply = client.completions.create(
            model="smol", prompt=prompt, max_tokens=8, temperature=0, logprobs=1
        )
        return reply.choices[0].text, reply.choices[0].logprobs.token_logprobs

    text, logprobs = predict(server.client)
    compact_text, compact_logprobs = predict(start_server(*COMPACT).client)
    assert compact_text == text
    assert compact_logprobs != logprobs
    assert compact_logprobs == pytest.approx(logprobs, abs=0.1)


def test_the_two_types_share_folders_but_no_blocks(start_server, tiny_model, tmp_path):
    cached = []
    for kv_type in ("16bit", "8bit", "16bit", "8bit"):
        flags = ("--kv-type", kv_type, "--shared-dir", tmp_path / "shared")
        server = start_server(*flags, model=tiny_model)
        cached.append(ask(server.client, DOCUMENT).cached)
        server.stop()
    assert cached == [0, 0, 128, 128]


@pytest.mark.parametrize(("holder", "cached"), [("8bit", 128), ("16bit", 0)])
def test_a_peer_gives_only_blocks_of_the_same_type(cluster, trained_model, holder, cached):
    flags = ("--slo-ttft", "20s", "--max-num-seqs", 1, "--max-queue", 1)
    first = cluster.agent(trained_model, *flags, "--kv-type", holder)
    second = cluster.agent(trained_model, *flags, "--kv-type", "8bit")
    cold = ask(second.client, DOCUMENT, cache_salt="cold")
    ask(first.client, DOCUMENT)
    wait_for(
        lambda: first.metric("rekindle_cache_used_bytes", tier="host") >= 2 * BLOCK_BYTES,
        "the blocks",
    )
    _busy = [Stream(first.client, "Once", 4000) for _ in range(2)]
    answer = ask(cluster.controller([first, second]).client, DOCUMENT)
    assert (answer.agent, answer.cached, answer.content) == (second.name, cached, cold.content)
    second.wait_for_count("rekindle_prompt_tokens_total", 2 * len(DOCUMENT))
    assert second.prompt_tokens_from("peer") == cached
