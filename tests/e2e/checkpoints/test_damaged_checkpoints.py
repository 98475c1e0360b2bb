"""A missing or damaged page of a checkpoint is a counted, shorter hit, and the same answer."""

import os

import pytest

from tests.harness.cache_files import BLOCK_TOKENS, HEADER_BYTES, flip_a_bit
from tests.harness.page_files import block_keys, forge, wait_for_scan
from tests.harness.program import run_rekindle
from tests.harness.two_turns import ANSWER_POINT, PROMPT_POINT, ask_greedily

SHORTENED = "rekindle_shortened_hits_total"
LOST_TOKENS = "rekindle_shortened_hit_tokens_total"
DAMAGES = {
    "deleted": lambda file: file.unlink(),
    "truncated": lambda file: os.truncate(file, HEADER_BYTES + 100),
    "flipped": lambda file: flip_a_bit(file, HEADER_BYTES + 100),
}


def tier_flags(tier, folder):
    return ("--nvme-dir", folder) if tier == "nvme" else ("--shared-dir", folder, "--nvme-cache", 0)


def fill(start_agent, turns, flags, salts):
    agent = start_agent(turns.model, *flags)
    for salt in salts:
        turns.first(agent, salt)
    agent.stop()


@pytest.mark.parametrize("tier", ["nvme", "shared"])
@pytest.mark.parametrize("while_running", [False, True], ids=["stopped", "running"])
def test_the_hit_ends_at_the_earlier_checkpoint(start_agent, turns, tmp_path, tier, while_running):
    folder = tmp_path / "kv"
    fill(start_agent, turns, tier_flags(tier, folder), DAMAGES)

    def damage():
        for salt, harm in DAMAGES.items():
            pages = turns.files_only_for(ANSWER_POINT, folder, salt)
            harm(pages[len(pages) // 2])

    if not while_running:
        damage()
        assert run_rekindle("cache", "verify", folder).returncode == 3
    agent = start_agent(turns.model, *tier_flags(tier, folder))
    if while_running:
        wait_for_scan(agent, folder, tier)
        damage()
    for count, salt in enumerate(DAMAGES, 1):
        assert turns.second(agent, salt).cached == PROMPT_POINT, salt
        agent.wait_for_count(SHORTENED, count)
        agent.wait_for_count(LOST_TOKENS, count * (ANSWER_POINT - PROMPT_POINT))
        # The request has left a checkpoint in place of the damaged one.
        assert turns.second(agent, salt).cached == ANSWER_POINT
    assert agent.metric(SHORTENED, reason="load_failed") >= 1
    assert agent.cache_errors(tier=tier, reason="corrupt") == 2


@pytest.mark.parametrize("family", ["qwen3_5", "gemma4"])
def test_a_checkpoint_is_useless_without_the_full_blocks_before_it(
    start_agent, record_turns, tmp_path, family
):
    turns = record_turns(family)
    flags = tier_flags("nvme", tmp_path / "kv")
    expected = {"7": PROMPT_POINT, "2": 0}
    fill(start_agent, turns, flags, expected)
    for salt in expected:
        key = block_keys(turns.second_tokens, salt)[int(salt) - 1]
        flip_a_bit(next((tmp_path / "kv").rglob(f"{key.hex()}.kv")), HEADER_BYTES + 100)
    agent = start_agent(turns.model, *flags)
    assert {salt: turns.second(agent, salt).cached for salt in expected} == expected
    agent.wait_for_count(SHORTENED, 2, reason="load_failed")


@pytest.mark.parametrize("family", ["qwen3_5", "nemotron_h", "gemma4", "gpt_oss", "mistral"])
def test_pages_from_another_position_would_change_the_answer(
    start_agent, record_turns, tmp_path, family
):
    """This shows that the other tests would notice such a mistake."""
    turns = record_turns(family)
    folder = tmp_path / "kv"
    fill(start_agent, turns, tier_flags("nvme", folder), ["forged", "misplaced"])
    for salt, replace in {"forged": forge, "misplaced": lambda to, of: of.replace(to)}.items():
        later, earlier = (
            turns.files_only_for(at, folder, salt) for at in (ANSWER_POINT, PROMPT_POINT)
        )
        replace(later[-1], earlier[-1])

    agent = start_agent(turns.model, *tier_flags("nvme", folder))
    answer = ask_greedily(agent, turns.second_prompt, salt="forged")
    assert answer.cached == ANSWER_POINT
    assert answer.logprobs != turns.second_answer.logprobs
    # Without forged checksums, the file's header gives it away.
    assert turns.second(agent, "misplaced").cached <= PROMPT_POINT - 2 * BLOCK_TOKENS
