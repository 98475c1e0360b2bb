"""Several servers on one shared folder, as nodes on one volume."""

import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from server import MODEL, command, wait_for
from test_cache import BLOCK_BYTES, BLOCK_TOKENS, OFF, complete, prompt_tokens_from, tokens
from test_storage_faults import FILE_BYTES, blocks, cache_command, errors, flip_a_bit, make_older

PROMPT = tokens(2 * BLOCK_TOKENS + 5, seed=1)


@pytest.fixture
def volume(tmp_path):
    return tmp_path / "volume"


@pytest.fixture
def start_node(start_server, volume):
    """Starts a server that has only the volume in common with the others."""
    return lambda *flags: start_server("--shared-dir", volume, *(flags or ("--nvme-cache", 0)))


def written(server):
    way = {"from": "host", "to": "shared"}
    return server.metric("rekindle_transfer_bytes_total", **way) / BLOCK_BYTES


def cached(server, prompt, salt=None):
    reply = server.client.completions.create(
        model=MODEL, prompt=prompt, max_tokens=1, extra_body={"cache_salt": salt}
    )
    return reply.usage.prompt_tokens_details.cached_tokens


def test_a_second_turn_on_another_node_hits_and_is_the_same(start_node, volume):
    first, second = start_node(), start_node(*OFF)
    assert cached(first, PROMPT) == 0
    wait_for(lambda: written(first) == 2, "the background writes")

    turn = PROMPT + tokens(BLOCK_TOKENS, seed=2)
    answer, hits = complete(second, turn, 4)
    assert hits == prompt_tokens_from(second, "shared") == 128
    wait_for(lambda: len(blocks(volume)) == 3, "the second turn's block")
    assert cached(second, PROMPT[:70], salt="other") == 0
    second.stop()
    assert written(first) == 2

    # The turn's last block is the oldest, so the first node must compute it.
    flip_a_bit(blocks(volume)[0])
    assert cache_command("verify", volume).returncode == 3
    assert complete(first, turn, 4) == (answer, 128)
    assert errors(first) == errors(first, tier="shared", reason="corrupt") == 1
    first.stop()
    assert "whole: 4 " in cache_command("verify", volume).stdout
    assert "blocks in all: 4 " in cache_command("ls", volume).stdout
    assert cache_command("gc", volume, "--shared-cache", FILE_BYTES).returncode == 0
    assert len(blocks(volume)) == 1


def test_many_writers_keep_the_quota_though_the_leases_holder_dies_in_mid_write(start_node, volume):
    quota = 3
    flags = ("--nvme-cache", 0, "--shared-cache", quota * FILE_BYTES, "--threads", 1)
    holder = start_node(*flags)
    wait_for(lambda: holder.metric("rekindle_cache_capacity_bytes", tier="shared"), "the lease")
    others = [start_node(*flags) for _ in range(2)]

    with ThreadPoolExecutor() as pool:
        work = pool.submit(lambda: [cached(holder, tokens(65, seed)) for seed in range(100)])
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

        prompts = [[tokens(129, 100 + 10 * node + i) for i in range(2)] for node in range(2)]
        list(pool.map(lambda node, own: [cached(node, one) for one in own], others, prompts))

    def settled():
        used = sum(node.metric("rekindle_cache_used_bytes", tier="shared") for node in others)
        within = len(list(volume.rglob("*.kv"))) <= quota and 0 < used <= quota * FILE_BYTES
        return sum(map(written, others)) == 8 and within

    wait_for(lambda: not any(volume.rglob("*.partial")), "the partial file to go")
    wait_for(settled, "another node to collect")
    assert blocks(volume)
    assert cache_command("verify", volume).returncode == 0


def test_a_node_that_stops_saves_what_the_volume_lacks(start_node, volume):
    volume.write_text("not mounted yet")
    leaving = start_node()
    cold, _ = complete(leaving, PROMPT, 4)
    wait_for(lambda: errors(leaving, tier="shared") == 2, "the refused write")
    volume.unlink()
    leaving.stop()
    assert leaving.log().count("Not a directory") == 1
    assert "saved 2 blocks" in leaving.log()
    assert complete(start_node(), PROMPT, 4) == (cold, 128)


@pytest.mark.parametrize("other_tiers", [OFF, ("--host-cache", "64Mi")])
def test_a_stop_saves_a_running_streams_blocks_before_a_kill(start_node, volume, other_tiers):
    leaving = start_node(*other_tiers, "--drain-timeout", "1h")
    prompt = tokens(3 * BLOCK_TOKENS - 8, seed=1)
    with leaving.client.completions.create(
        model=MODEL, prompt=prompt, max_tokens=7000, stream=True, extra_body={"ignore_eos": True}
    ) as stream:
        next(stream)
        assert not blocks(volume)
        leaving.process.terminate()
        wait_for(lambda: len(blocks(volume)) >= 4, "the prompt's blocks and the answer's")
        assert "saved" not in leaving.log(), "the stream has ended"
        leaving.kill()
    assert cached(start_node(), prompt) == 2 * BLOCK_TOKENS


def test_a_stop_saves_everything_though_the_leases_holder_was_killed(
    start_server, tiny_model, volume
):
    flags = ("--shared-dir", volume, "--shared-cache", "1Mi", *OFF)
    holder = start_server(*flags, model=tiny_model)
    wait_for(lambda: holder.metric("rekindle_cache_capacity_bytes", tier="shared"), "the lease")
    leaving = start_server(*flags, "--device-cache", "1Mi", model=tiny_model)
    holder.kill()
    for seed in range(3):
        cached(leaving, tokens(30 * BLOCK_TOKENS + 1, seed))
    leaving.stop()
    assert len(blocks(volume)) == 90
    assert "unsaved" not in leaving.log()


def test_a_pools_maximum_age_holds_for_it_alone_while_another_has_the_lease(
    start_server, tiny_model, volume
):
    def start(*flags):
        return start_server("--shared-dir", volume, *OFF, *flags, model=tiny_model)

    lenient = start("--pool", "lenient")
    cached(lenient, PROMPT)
    wait_for(lambda: len(blocks(volume)) == 2, "the lenient pool's blocks")
    kept = blocks(volume)
    strict = start("--pool", "strict", "--cache-max-age", "1s")
    cached(strict, PROMPT, salt="other")
    way = {"from": "host", "to": "shared"}
    wait_for(lambda: strict.metric("rekindle_transfer_bytes_total", **way) == 2 * 4096, "writes")
    strict.stop()
    wait_for(lambda: len(list(volume.rglob("*.kv"))) <= 2, "the strict pool's blocks to go")
    assert blocks(volume) == kept


@pytest.mark.parametrize("flag", ["--nvme-dir", "--shared-dir"])
def test_blocks_last_a_week_unless_there_is_no_limit(start_server, tiny_model, tmp_path, flag):
    folder = tmp_path / "lasting"
    config = tmp_path / "config.yaml"
    config.write_text("cache-max-age: none\n")

    def start(*flags):
        no_disk = ("--nvme-cache", 0) if flag == "--shared-dir" else ()
        return start_server(flag, folder, *no_disk, *flags, model=tiny_model)

    def hits_at_these_ages(*flags):
        last, first = blocks(folder)
        make_older(last, hours=7 * 24 + 1)
        make_older(first, hours=7 * 24 - 1)
        server = start(*flags)
        if not flags:
            wait_for(lambda: not last.exists(), "the old file to go")
        hits = cached(server, PROMPT)
        server.stop()
        return hits // BLOCK_TOKENS

    server = start()
    cached(server, PROMPT)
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
def test_wrong_flags_are_named(model_folder, tmp_path, flags, message):
    words = command(model_folder, "--port", 0, *flags)
    result = subprocess.run(words, capture_output=True, text=True, cwd=tmp_path, timeout=120)
    assert result.returncode != 0
    assert message in result.stderr
