"""Several servers use one shared folder, as the nodes of a cluster use one volume."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.cache_files import (
    BLOCK_BYTES,
    BLOCK_TOKENS,
    FILE_BYTES,
    block_files,
    flip_a_bit,
    make_older,
)
from tests.harness.completions import cached_tokens, complete, random_prompt
from tests.harness.processes import MODEL, NO_LOWER_TIERS, serve_words
from tests.harness.program import run_rekindle
from tests.harness.waiting import wait_for

PROMPT = random_prompt(2 * BLOCK_TOKENS + 5, seed=1)


@pytest.fixture
def volume(tmp_path):
    return tmp_path / "volume"


@pytest.fixture
def start_node(start_server, volume):
    """Starts a server that has only the volume in common with the others."""
    return lambda *flags: start_server("--shared-dir", volume, *(flags or ("--nvme-cache", 0)))


def written(server):
    """Returns how many blocks the server has written to the volume."""
    return server.transferred_bytes("host", "shared") / BLOCK_BYTES


@pytest.mark.model("light_model")
def test_a_second_turn_on_another_node_hits_and_is_the_same(start_node, volume):
    first, second = start_node(), start_node(*NO_LOWER_TIERS)
    assert cached_tokens(first, PROMPT) == 0
    wait_for(lambda: written(first) == 2, "the background writes")

    turn = PROMPT + random_prompt(BLOCK_TOKENS, seed=2)
    answer, hits = complete(second, turn, 4)
    assert hits == second.prompt_tokens_from("shared") == 128
    wait_for(lambda: len(block_files(volume)) == 3, "the second turn's block")
    assert cached_tokens(second, PROMPT[:70], salt="other") == 0
    second.stop()
    assert written(first) == 2

    # The oldest file holds the turn's last block, which the first node has in no other tier.
    flip_a_bit(block_files(volume)[0])
    assert run_rekindle("cache", "verify", volume).returncode == 3
    assert complete(first, turn, 4) == (answer, 128)
    assert first.cache_errors() == first.cache_errors(tier="shared", reason="corrupt") == 1
    first.stop()
    assert "whole: 4 " in run_rekindle("cache", "verify", volume).stdout
    assert "blocks in all: 4 " in run_rekindle("cache", "ls", volume).stdout
    assert run_rekindle("cache", "gc", volume, "--shared-cache", FILE_BYTES).returncode == 0
    assert len(block_files(volume)) == 1


def test_many_writers_keep_the_quota_though_the_leases_holder_dies_in_mid_write(start_node, volume):
    quota = 3
    flags = ("--nvme-cache", 0, "--shared-cache", quota * FILE_BYTES)
    holder = start_node(*flags)
    wait_for(lambda: holder.metric("rekindle_cache_capacity_bytes", tier="shared"), "the lease")
    others = [start_node(*flags) for _ in range(2)]

    with ThreadPoolExecutor() as pool:
        work = pool.submit(
            lambda: [cached_tokens(holder, random_prompt(65, seed)) for seed in range(100)]
        )
        try:
            while True:
                assert not work.done()
                holder.process.send_signal(signal.SIGSTOP)
                os.waitid(os.P_PID, holder.process.pid, os.WSTOPPED)
                if any(volume.rglob("*.partial")):
                    break
                holder.process.send_signal(signal.SIGCONT)
                time.sleep(0.0005)
        finally:
            holder.kill()

        prompts = [[random_prompt(129, 100 + 10 * node + i) for i in range(2)] for node in range(2)]
        list(pool.map(lambda node, own: [cached_tokens(node, one) for one in own], others, prompts))

    def settled():
        used = sum(node.metric("rekindle_cache_used_bytes", tier="shared") for node in others)
        within = len(list(volume.rglob("*.kv"))) <= quota and 0 < used <= quota * FILE_BYTES
        return sum(map(written, others)) == 8 and within

    wait_for(lambda: not any(volume.rglob("*.partial")), "the partial file to go")
    wait_for(settled, "another node to collect")
    assert block_files(volume)
    assert run_rekindle("cache", "verify", volume).returncode == 0


@pytest.mark.model("light_model")
def test_a_node_that_stops_saves_what_the_volume_lacks(start_node, volume):
    volume.write_text("not mounted yet")
    leaving = start_node()
    cold, _ = complete(leaving, PROMPT, 4)
    wait_for(lambda: leaving.cache_errors(tier="shared") == 2, "the refused write")
    volume.unlink()
    leaving.stop()
    assert leaving.log().count("Not a directory") == 1
    assert "saved 2 blocks" in leaving.log()
    assert complete(start_node(), PROMPT, 4) == (cold, 128)


@pytest.mark.parametrize("other_tiers", [NO_LOWER_TIERS, ("--host-cache", "64Mi")])
def test_a_stop_saves_a_running_streams_blocks_before_a_kill(start_node, volume, other_tiers):
    leaving = start_node(*other_tiers, "--drain-timeout", "1h")
    prompt = random_prompt(3 * BLOCK_TOKENS - 8, seed=1)
    with leaving.client.completions.create(
        model=MODEL, prompt=prompt, max_tokens=7000, stream=True, extra_body={"ignore_eos": True}
    ) as stream:
        next(stream)
        assert not block_files(volume)
        leaving.process.terminate()
        wait_for(lambda: len(block_files(volume)) >= 4, "the prompt's blocks and the answer's")
        assert "saved" not in leaving.log(), "the stream has ended"
        leaving.kill()
    assert cached_tokens(start_node(), prompt) == 2 * BLOCK_TOKENS


def test_a_stop_saves_everything_though_the_leases_holder_was_killed(
    start_server, tiny_model, volume
):
    flags = ("--shared-dir", volume, "--shared-cache", "1Mi", *NO_LOWER_TIERS)
    holder = start_server(*flags, model=tiny_model)
    wait_for(lambda: holder.metric("rekindle_cache_capacity_bytes", tier="shared"), "the lease")
    leaving = start_server(*flags, "--device-cache", "1Mi", model=tiny_model)
    holder.kill()
    for seed in range(3):
        cached_tokens(leaving, random_prompt(30 * BLOCK_TOKENS + 1, seed))
    leaving.stop()
    assert len(block_files(volume)) == 90
    assert "unsaved" not in leaving.log()


def test_a_pools_maximum_age_holds_for_it_alone_while_another_has_the_lease(
    start_server, tiny_model, volume
):
    def start(*flags):
        return start_server("--shared-dir", volume, *NO_LOWER_TIERS, *flags, model=tiny_model)

    lenient = start("--pool", "lenient")
    cached_tokens(lenient, PROMPT)
    wait_for(lambda: len(block_files(volume)) == 2, "the lenient pool's blocks")
    kept = block_files(volume)
    strict = start("--pool", "strict", "--cache-max-age", "1s")
    cached_tokens(strict, PROMPT, salt="other")
    wait_for(lambda: strict.transferred_bytes("host", "shared") == 2 * 4096, "the writes")
    strict.stop()
    wait_for(lambda: len(list(volume.rglob("*.kv"))) <= 2, "the strict pool's blocks to go")
    assert block_files(volume) == kept


@pytest.mark.parametrize("flag", ["--nvme-dir", "--shared-dir"])
def test_blocks_last_a_week_unless_there_is_no_limit(start_server, tiny_model, tmp_path, flag):
    folder = tmp_path / "lasting"
    config = tmp_path / "config.yaml"
    config.write_text("cache-max-age: none\n")

    def start(*flags):
        no_disk = ("--nvme-cache", 0) if flag == "--shared-dir" else ()
        return start_server(flag, folder, *no_disk, *flags, model=tiny_model)

    def hits_at_these_ages(*flags):
        last, first = block_files(folder)
        make_older(last, hours=7 * 24 + 1)
        make_older(first, hours=7 * 24 - 1)
        server = start(*flags)
        if not flags:
            wait_for(lambda: not last.exists(), "the old file to go")
        hits = cached_tokens(server, PROMPT)
        server.stop()
        return hits // BLOCK_TOKENS

    server = start()
    cached_tokens(server, PROMPT)
    server.stop()
    assert hits_at_these_ages("--config", config) == 2
    assert hits_at_these_ages() == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--shared-cache", "1Gi"), "--shared-cache needs --shared-dir"),
        (("--shared-dir", "kv/", "--nvme-dir", "./kv"), "both --shared-dir and --nvme-dir"),
    ],
)
def test_wrong_flags_are_named(trained_model, tmp_path, flags, message):
    result = run_rekindle(*serve_words(trained_model, *flags), cwd=tmp_path)
    assert result.returncode != 0
    assert message in result.stderr
