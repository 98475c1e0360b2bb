"""Models with windows or recurrent states resume from every tier, and no bit of an answer changes.

Each answer is compared with a cold one by its log-probabilities. test_damaged_checkpoints.py shows
that a state or a window from another position fails that comparison.
"""

import functools

import pytest

from tests.harness.cache_files import BLOCK_TOKENS, HEADER_BYTES, block_files
from tests.harness.page_files import wait_for_scan
from tests.harness.processes import MODEL
from tests.harness.two_turns import (
    ANSWER_POINT,
    KINDS,
    PROMPT_POINT,
    ask_cold,
    ask_greedily,
    random_text,
    stream_greedily,
)
from tests.harness.waiting import wait_for

SMALL_DEVICE = ("--device-cache", "1536Ki", "--eviction", "lru")
HITS = "rekindle_prompt_tokens_total"


def push_out_of_the_device(server):
    for seed in range(10, 30):
        ask_greedily(server, random_text(400, seed), 1)


def check_hit(turns, agent, tier, through=None):
    """Each tier gets a conversation of its own, whose salt is the tier's name."""
    assert turns.second(through or agent, salt=tier).cached == ANSWER_POINT
    agent.wait_for_count(HITS, ANSWER_POINT, source=tier)
    assert agent.cache_errors() == 0


def check_hits_after_a_stop(cluster, turns, start, home, shared):
    """`home` is that of an agent that has run the first turns, and has stopped."""
    check_hit(turns, start(*shared), "shared")

    holder = start("--max-num-seqs", 1, "--max-queue", 1, home=home)
    other = start()
    wait_for_scan(holder)
    check_hit(turns, holder, "nvme")
    # These take the holder's only place and fill its queue, so the turn must go elsewhere.
    _blockers = [stream_greedily(holder, "Once", 30_000) for _ in range(2)]
    controller = cluster.controller([holder, other])
    controller.wait_for_engines(2)
    check_hit(turns, other, "peer", through=controller)
    holder.kill()
    # A restored prefix is hit again as it was.
    assert turns.second(other, salt="peer").cached == ANSWER_POINT


@pytest.mark.parametrize("kv_type", ["16bit", "8bit"])
@pytest.mark.parametrize("family", [*KINDS, "nemotron_h", "gpt_oss"])
def test_every_tier_gives_the_cold_answer(
    cluster, start_agent, record_turns, tmp_path, family, kv_type
):
    turns = record_turns(family, kv_type)
    start = functools.partial(start_agent, turns.model, "--kv-type", kv_type)
    shared = ("--shared-dir", tmp_path / "shared")
    first = start(*SMALL_DEVICE, *shared)
    for tier in ("nvme", "shared", "peer", "host", "device"):
        assert turns.first(first, salt=tier).cached == 0
    check_hit(turns, first, "device")
    push_out_of_the_device(first)
    check_hit(turns, first, "host")
    first.stop()
    check_hits_after_a_stop(cluster, turns, start, first.home, shared)


def test_a_snapshot_of_many_pages_gets_through_the_staging_area(
    cluster, start_agent, record_turns, tmp_path
):
    turns = record_turns("nemotron_h", mamba_num_heads=256)
    start = functools.partial(start_agent, turns.model, "--host-cache", 0)
    shared = ("--shared-dir", tmp_path / "shared")
    first = start(*shared)
    for tier in ("nvme", "shared", "peer"):
        turns.first(first, salt=tier)
    first.stop()
    assert len(turns.files_only_for(ANSWER_POINT, first.home, "nvme")) > 128
    check_hits_after_a_stop(cluster, turns, start, first.home, shared)


def test_after_a_crash_a_regenerated_or_edited_turn_hits_up_to_its_checkpoint(start_agent, turns):
    agent = start_agent(turns.model)
    turns.first(agent)
    agent.wait_until_idle()

    def is_written():
        held = agent.metric("rekindle_cache_used_bytes", tier="host")
        return agent.transferred_bytes("host", "nvme") == held

    wait_for(is_written, "the writes")
    agent.kill()

    agent = start_agent(turns.model, home=agent.home)
    assert turns.first(agent).cached == PROMPT_POINT
    edited = turns.second_prompt[: PROMPT_POINT + 30] + random_text(100, seed=3)
    answer = ask_greedily(agent, edited)
    assert (answer.cached, answer.content) == (PROMPT_POINT, ask_cold(agent, edited).content)
    # A prompt that ends at a checkpoint must compute its last token from an earlier one.
    exact = turns.second_prompt[:ANSWER_POINT]
    answer = ask_greedily(agent, exact)
    assert PROMPT_POINT <= answer.cached < ANSWER_POINT
    assert answer.content == ask_cold(agent, exact).content


def test_a_prefix_goes_on_from_the_device_in_a_lower_tier(start_agent, turns):
    agent = start_agent(turns.model)
    turns.first(agent)
    agent.stop()
    agent = start_agent(turns.model, home=agent.home)
    assert ask_greedily(agent, turns.first_prompt, 1).cached == PROMPT_POINT
    before = agent.prompt_tokens_from("nvme")
    assert [turns.second(agent).cached for _ in range(2)] == [ANSWER_POINT] * 2
    assert before < agent.prompt_tokens_from("nvme") <= before + ANSWER_POINT


def test_a_host_tier_smaller_than_a_checkpoint_passes_it_on(start_agent, turns):
    agent = start_agent(turns.model, "--host-cache", "32Ki")
    assert "the host cache is too small for this model" in agent.log()
    turns.first(agent)
    agent.stop()
    agent = start_agent(turns.model, "--host-cache", "32Ki", home=agent.home)
    assert turns.second(agent).cached == ANSWER_POINT


def test_a_stop_saves_the_checkpoints_that_only_the_device_holds(start_agent, turns, tmp_path):
    flags = ("--host-cache", 0, "--nvme-cache", 0, "--shared-dir", tmp_path / "shared")
    agent = start_agent(turns.model, *flags)
    turns.first(agent)
    wait_for(lambda: turns.files_only_for(ANSWER_POINT, tmp_path / "shared"), "the last checkpoint")
    for file in (tmp_path / "shared").glob("kv1-*/*/*"):
        file.unlink(missing_ok=True)
    agent.stop()
    assert turns.second(start_agent(turns.model, *flags)).cached == ANSWER_POINT


def test_only_the_windows_of_checkpoints_leave_the_device(start_agent, record_turns, tmp_path):
    turns = record_turns("gemma4")
    agent = start_agent(turns.model, "--shared-dir", tmp_path / "shared")
    turns.first(agent)
    agent.stop()
    window_pages = len(turns.files_only_for(ANSWER_POINT, agent.home))
    assert window_pages > 1
    # Each of the two checkpoints has two blocks of the window.
    pages = ANSWER_POINT // BLOCK_TOKENS + 4 * window_pages
    assert len(block_files(agent.home)) == len(block_files(tmp_path / "shared")) == pages


def test_a_prefetch_loads_the_run_and_only_its_latest_checkpoint(start_agent, turns):
    agent = start_agent(turns.model)
    turns.first(agent)
    agent.stop()

    agent = start_agent(turns.model, home=agent.home)
    reply = agent.post("/v1/cache/prefetch", {"prompt": turns.second_prompt})
    assert reply["cached_tokens"] == ANSWER_POINT
    assert agent.prompt_tokens_from("computed") == 0
    checkpoint_pages = len(turns.files_only_for(ANSWER_POINT, agent.home))
    if turns.family != "qwen3_5":
        checkpoint_pages *= 2
    run_pages = 0 if turns.family == "mistral" else ANSWER_POINT // BLOCK_TOKENS
    page_bytes = block_files(agent.home)[0].stat().st_size - HEADER_BYTES
    assert agent.transferred_bytes("nvme", "host") == (run_pages + checkpoint_pages) * page_bytes
    assert turns.second(agent).cached == agent.prompt_tokens_from("device") == ANSWER_POINT


def test_a_prediction_fetches_a_conversations_checkpoint(start_agent, turns):
    """Twelve conversations take turns, and only the disk can hold them all."""
    device, host = ("256Ki", "384Ki") if turns.family == "mistral" else ("1Mi", "1536Ki")
    flags = ("--device-cache", device, "--host-cache", host, "--eviction", "lru")
    agent = start_agent(turns.model, *flags, "--prefetch", "follows")
    prompts = [random_text(200, seed) for seed in range(12)]
    prompts = [prompt + ask_greedily(agent, prompt).text for prompt in prompts]

    def prefetched_bytes_are_used():
        for number, prompt in enumerate(prompts):
            answer = ask_greedily(agent, prompt, 2)
            assert answer.cached == (len(prompt) - 1) // BLOCK_TOKENS * BLOCK_TOKENS
            answers[prompt] = answer.content
            prompts[number] += answer.text
        return agent.metric("rekindle_prefetch_bytes_total", source="follows", outcome="used")

    answers = {}
    wait_for(prefetched_bytes_are_used, "a prefetch to be used")
    assert answers == {prompt: ask_cold(agent, prompt, 2).content for prompt in answers}


def test_crowded_sliced_and_preempted_answers_are_the_cold_ones(start_agent, turns):
    agent = start_agent(turns.model, "--device-cache", "1Mi", "--max-batch-tokens", 63)
    prompts = [random_text(70 + 9 * seed, seed) for seed in range(6)]
    cold = [ask_cold(agent, prompt, 500) for prompt in prompts]
    reply = agent.client.completions.create(
        model=MODEL, prompt=prompts, max_tokens=500, temperature=0, logprobs=1
    )
    crowded = [tuple(choice.logprobs.token_logprobs) for choice in reply.choices]
    assert crowded == [answer.logprobs for answer in cold]
    # A model with only a window has room for the whole window from its start.
    assert agent.metric("rekindle_preemptions_total") > 0 or turns.family == "mistral"
