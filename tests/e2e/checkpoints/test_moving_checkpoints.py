"""A controller routes by resume points, and moves the streams of models with windows or states."""

import pytest

from tests.harness.cache_files import BLOCK_TOKENS, block_files
from tests.harness.completions import placements
from tests.harness.family_checkpoints import write_family_checkpoint
from tests.harness.page_files import wait_for_scan
from tests.harness.processes import NO_LOWER_TIERS, named_first
from tests.harness.two_turns import (
    KINDS,
    ask_cold,
    ask_greedily,
    random_text,
    stream_greedily,
)
from tests.harness.waiting import wait_for

PROMPT = random_text(300, seed=4)
# No test waits for the end of an answer of this length.
ENDLESS = 7500


@pytest.fixture(scope="module", params=KINDS)
def slow_model(request, tmp_path_factory):
    """Its wide MLPs take milliseconds a token, so that a stream can be interrupted."""
    folder = tmp_path_factory.mktemp("slow")
    return write_family_checkpoint(folder, request.param, hidden_size=512, intermediate_size=8192)


def test_a_turn_goes_by_resume_points_and_not_by_blocks(cluster, start_agent, turns):
    """One agent has more of the prompt's blocks, but only the other has a checkpoint among them."""
    text = random_text(60 * BLOCK_TOKENS, seed=5)
    longer = start_agent(turns.model)
    ask_greedily(longer, text, 1)
    longer.stop()
    longer = start_agent(turns.model, home=longer.home)
    wait_for_scan(longer)
    # With no lower tiers, it cannot give its checkpoint to a peer.
    shorter = start_agent(turns.model, *NO_LOWER_TIERS)
    ask_greedily(shorter, text[: 50 * BLOCK_TOKENS + 1], 1)
    controller = cluster.controller([longer, shorter])
    controller.wait_for_engines(2)

    prompt = text[: 51 * BLOCK_TOKENS + 1]
    answer = ask_greedily(controller, prompt)
    (placed,) = placements(controller, answer)
    held = {
        one["engine"].rpartition("/")[0]: sum(one["cached_tokens"].values())
        for one in placed["candidates"]
    }
    if turns.family == "mistral":  # It stores every block, so it can resume after any.
        assert held == {longer.name: 51 * BLOCK_TOKENS, shorter.name: 50 * BLOCK_TOKENS}
    else:
        assert held == {longer.name: 0, shorter.name: 50 * BLOCK_TOKENS}
        assert answer.agent == shorter.name
    assert (answer.cached, answer.content) == (
        held[answer.agent],
        ask_cold(shorter, prompt).content,
    )


def resumed_tokens(controller, stream):
    wait_for(lambda: len(placements(controller, stream.answer)) == 2, "the stream to move")
    return placements(controller, stream.answer)[1]["resumed_tokens"]


def test_a_stream_fails_over_and_gives_the_same_answer(cluster, start_agent, slow_model):
    agents = [start_agent(slow_model) for _ in range(2)]
    controller = cluster.controller(agents)
    stream = stream_greedily(controller, PROMPT, ENDLESS)
    first, second = named_first(agents, stream.read(until_tokens=BLOCK_TOKENS).agent)
    first.kill()
    answer = stream.read(until_tokens=resumed_tokens(controller, stream) + BLOCK_TOKENS)
    stream.chunks.close()
    cold = ask_cold(second, PROMPT, len(answer.logprobs))
    assert (answer.text, answer.logprobs) == (cold.text, cold.logprobs)


def test_a_drain_saves_the_latest_checkpoint_of_a_running_stream(
    cluster, start_agent, slow_model, tmp_path
):
    shared = ("--shared-dir", tmp_path / "shared")
    first = start_agent(slow_model, *shared, "--drain-timeout", "1h")
    # The second agent has no volume, so all that the volume gets comes from the drain.
    second = start_agent(slow_model)
    second.kill()
    controller = cluster.controller([first, second])
    stream = stream_greedily(controller, PROMPT, ENDLESS)
    stream.read(until_tokens=BLOCK_TOKENS)
    second = start_agent(slow_model, "--cluster-port", second.cluster_port)
    controller.wait_for_engines(2)
    first.stop()

    moved_at = resumed_tokens(controller, stream)
    # The first agent may have gone on for a moment, but not past the files that it wrote.
    saved_at_most = len(block_files(tmp_path / "shared")) * BLOCK_TOKENS - len(PROMPT)
    answer = stream.read(until_tokens=max(moved_at, saved_at_most) + 10)
    stream.chunks.close()

    third = start_agent(slow_model, *shared)
    next_turn = ask_greedily(third, PROMPT + answer.text[:-5], 5)
    assert next_turn.cached >= (len(PROMPT) + moved_at - 1) // BLOCK_TOKENS * BLOCK_TOKENS
    assert next_turn.logprobs == answer.logprobs[-5:]
