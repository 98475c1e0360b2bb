"""A conversation's KV is computed once, and no tier or schedule changes a bit of the answer."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.cache_files import BLOCK_BYTES, BLOCK_TOKENS, flip_a_bit
from tests.harness.completions import complete, random_prompt
from tests.harness.processes import MODEL, NO_LOWER_TIERS
from tests.harness.waiting import wait_for

BRIEF = "The lighthouse keeper logs the weather, the tide and each passing ship. " * 12


def say(server, messages, text):
    """Streams one turn, appends its question and answer to `messages`, and returns its usage."""
    messages.append({"role": "user", "content": text})
    chunks = list(
        server.client.chat.completions.create(
            model=MODEL,
            messages=messages,
            temperature=0,
            max_tokens=24,
            stream=True,
            stream_options={"include_usage": True},
        )
    )
    answer = "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)
    messages.append({"role": "assistant", "content": answer})
    return chunks[-1].usage


def whole_blocks(count):
    return count // BLOCK_TOKENS * BLOCK_TOKENS


def test_later_turns_reuse_earlier_ones_even_after_a_restart(start_server):
    server = start_server()
    messages = [{"role": "system", "content": BRIEF}]
    first = say(server, messages, "What is the capital of France?")
    assert "Paris" in messages[-1]["content"]
    assert first.prompt_tokens_details.cached_tokens == 0

    second = say(server, messages, BRIEF + "And the capital of Italy?")
    assert second.prompt_tokens_details.cached_tokens >= whole_blocks(first.prompt_tokens) > 0
    server.stop()

    server = start_server()
    third = say(server, messages, "And of Spain?")
    cached = third.prompt_tokens_details.cached_tokens
    assert cached >= whole_blocks(second.prompt_tokens)
    assert server.prompt_tokens_from("nvme") == cached == third.prompt_cache_hit_tokens
    assert server.prompt_tokens_from("computed") == third.prompt_cache_miss_tokens


def test_every_tier_gives_the_cold_answer(start_server):
    prompt = random_prompt(3 * BLOCK_TOKENS + 5, seed=1)
    server = start_server("--device-cache", 4 * BLOCK_BYTES)
    cold, cached = complete(server, prompt)
    assert cached == 0

    assert complete(server, prompt) == (cold, 192)
    assert server.prompt_tokens_from("device") == 192

    server.wait_until_idle()
    complete(server, random_prompt(len(prompt), seed=2))
    assert complete(server, prompt) == (cold, 192)
    assert server.prompt_tokens_from("host") == 192

    wait_for(lambda: server.transferred_bytes("host", "nvme") >= 6 * BLOCK_BYTES, "the writes")
    server.kill()
    server = start_server("--host-cache", 0)
    assert complete(server, prompt) == (cold, 192)
    assert server.prompt_tokens_from("nvme") == 192


@pytest.mark.model("light_model")
def test_a_damaged_file_is_a_counted_miss(start_server):
    prompt = random_prompt(3 * BLOCK_TOKENS + 5, seed=1)
    server = start_server()
    cold, _ = complete(server, prompt)
    server.stop()
    flip_a_bit(next(server.home.rglob("*.kv")))

    server = start_server()
    assert complete(server, prompt) == (cold, 128)
    assert server.cache_errors(tier="nvme") == 1


def test_batched_sliced_and_preempted_answers_are_the_cold_ones(start_server):
    prompts = [random_prompt(100 + 7 * seed, seed) for seed in range(2)]
    alone = start_server(*NO_LOWER_TIERS)
    cold = [complete(alone, prompt, 110) for prompt in prompts]

    crowded = start_server(
        *NO_LOWER_TIERS, "--device-cache", 6 * BLOCK_BYTES, "--max-batch-tokens", 63
    )
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda prompt: complete(crowded, prompt, 110), prompts)) == cold
    assert crowded.metric("rekindle_preemptions_total") > 0


def test_sessions_spread_over_engines_and_stay_where_they_are_warm(start_server):
    server = start_server(
        *NO_LOWER_TIERS, "--engines", 2, "--threads", 2, "--device-cache", "128Mi"
    )

    def engine_for(prompt):
        reply = server.client.completions.with_raw_response.create(
            model=MODEL, prompt=prompt, max_tokens=4
        )
        return reply.headers["x-rekindle-engine"]

    prompts = [random_prompt(5 * BLOCK_TOKENS + 1, seed) for seed in range(8)]
    with ThreadPoolExecutor(len(prompts)) as pool:
        first = list(pool.map(engine_for, prompts))
    assert set(first) == {"engine-0", "engine-1"}
    assert [engine_for([*prompt, 5, 6]) for prompt in reversed(prompts)] == first[::-1]
    assert server.prompt_tokens_from("device") == 40 * BLOCK_TOKENS


@pytest.mark.parametrize("host_blocks", [0, 2])
def test_what_a_full_disk_declined_is_saved_at_a_stop(start_server, tiny_model, host_blocks):
    def start(*flags):
        return start_server("--device-cache", "1Mi", *flags, model=tiny_model)

    def written():
        return server.transferred_bytes("host", "nvme")

    server = start()
    complete(server, random_prompt(BLOCK_TOKENS + 1, seed=0), 1)
    block_bytes = int(wait_for(written, "a write"))
    server.stop()

    server = start(
        *("--device-cache", 7 * block_bytes, "--host-cache", host_blocks * block_bytes),
        *("--nvme-cache", 24 * (block_bytes + 4096)),
    )
    # A disk skips writes only as far as its credit goes, which grows with the tokens requested.
    for batch in range(10, 30):
        prompts = [random_prompt(3 * BLOCK_TOKENS + 1, 100 * batch + one) for one in range(100)]
        server.post("/v1/completions", {"model": MODEL, "prompt": prompts, "max_tokens": 1})
    before = written()
    for seed in range(1, 151):
        complete(server, random_prompt(3 * BLOCK_TOKENS + 1, seed), 1)
    assert written() - before < 300 * block_bytes, "prompts that never come back are still written"
    server.stop()
    assert complete(start(), random_prompt(3 * BLOCK_TOKENS + 1, 150), 1)[1] == 3 * BLOCK_TOKENS
