"""Whatever happens to the storage, no request fails and no token changes."""

import functools
import itertools
import os
import shlex
import shutil
import signal
import subprocess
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
from tests.harness.models import edit_json
from tests.harness.processes import NO_LOWER_TIERS, SMALL_FOOTPRINT, Server
from tests.harness.program import run_rekindle
from tests.harness.waiting import wait_for

# Tests that must interrupt a server in the middle of its work ask for the slower, trained model.
pytestmark = pytest.mark.model("light_model")

PROMPT = random_prompt(3 * BLOCK_TOKENS + 5, seed=1)
OTHER = random_prompt(3 * BLOCK_TOKENS + 5, seed=2)
LONG = random_prompt(12 * BLOCK_TOKENS + 5, seed=3)
# The device holds only one of the short prompts, so a second one pushes the first out.
ONE_PROMPT = ("--device-cache", 4 * BLOCK_BYTES)


@pytest.fixture(scope="module")
def baseline_of(tmp_path_factory):
    """A function from a model to its answers with an empty cache, and a folder of PROMPT's KV."""

    @functools.cache
    def measure(model):
        with Server(
            model, tmp_path_factory.mktemp("cold"), *SMALL_FOOTPRINT, *NO_LOWER_TIERS
        ) as server:
            answers = {tuple(one): complete(server, one)[0] for one in (PROMPT, OTHER, LONG)}
        with Server(model, tmp_path_factory.mktemp("saved"), *SMALL_FOOTPRINT) as server:
            complete(server, PROMPT)
        return answers, server.home / "rekindle/kv"

    return measure


@pytest.fixture
def cold(baseline_of, default_model):
    """A function that returns a prompt's answer as computed with an empty cache."""
    answers, _ = baseline_of(default_model)
    return lambda prompt: answers[tuple(prompt)]


@pytest.fixture
def folder(baseline_of, default_model, tmp_path):
    """The NVMe folder of this test's servers. It holds PROMPT's three blocks."""
    _, saved = baseline_of(default_model)
    return shutil.copytree(saved, tmp_path / "rekindle/kv")


def bytes_in(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def wait_until_held(server, tier, size):
    wait_for(
        lambda: server.metric("rekindle_cache_used_bytes", tier=tier) == size,
        f"{tier} to hold {size} bytes",
    )


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (os.remove, "missing"),
        (lambda file: os.truncate(file, FILE_BYTES - 1), "corrupt"),
        (flip_a_bit, "corrupt"),
        (lambda file: flip_a_bit(file, offset=33), "corrupt"),
    ],
    ids=["deleted", "cut", "flipped", "flipped-header"],
)
def test_a_file_damaged_under_a_server_is_a_counted_miss_and_is_written_again(
    start_server, folder, cold, damage, reason
):
    server = start_server()
    wait_until_held(server, "nvme", 3 * FILE_BYTES)
    damage(block_files(folder)[0])
    assert complete(server, PROMPT) == (cold(PROMPT), 128)
    assert server.cache_errors() == server.cache_errors(reason=reason) == 1
    server.stop()
    assert "whole: 3 " in run_rekindle("cache", "verify", folder).stdout


@pytest.mark.model("trained_model")
def test_after_kill_9_in_mid_write_whole_files_hit_and_the_quota_holds(start_server, folder, cold):
    quota = 8 * FILE_BYTES
    server = start_server("--nvme-cache", quota)
    sent = [PROMPT]

    def keep_asking():
        for seed in range(100, 1000):
            sent.append(random_prompt(4 * BLOCK_TOKENS + 1, seed))
            complete(server, sent[-1], 1)

    with ThreadPoolExecutor() as pool:
        pool.submit(keep_asking)
        try:
            while True:
                server.process.send_signal(signal.SIGSTOP)
                os.waitid(os.P_PID, server.process.pid, os.WSTOPPED)
                assert bytes_in(folder) <= quota
                if any(file.stat().st_size for file in folder.rglob("*.partial")):
                    break
                server.process.send_signal(signal.SIGCONT)
                time.sleep(0.0005)
        finally:
            server.kill()
    whole = block_files(folder)

    server = start_server("--nvme-cache", quota)
    wait_until_held(server, "nvme", len(whole) * FILE_BYTES)
    wait_for(lambda: not list(folder.rglob("*.partial")), "the partial file to go")
    assert run_rekindle("cache", "verify", folder).returncode == 0
    assert sum(complete(server, prompt[: BLOCK_TOKENS + 1], 1)[1] for prompt in sent[-3:]) > 0
    assert complete(server, PROMPT)[0] == cold(PROMPT)
    assert complete(server, LONG)[0] == cold(LONG)
    server.stop()
    assert bytes_in(folder) == quota


def after_mounting(*arguments):
    """Returns a launcher that runs a command with a mount that only that command sees."""
    script = f'{shlex.join(["mount", *map(str, arguments)])} && exec "$@"'
    launcher = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    if subprocess.run([*launcher, "true"], capture_output=True).returncode:
        pytest.skip("this system does not let a test mount anything")
    return launcher


def test_a_full_disk_is_counted_and_logged_once(start_server, folder, cold):
    server = start_server(
        *ONE_PROMPT,
        *("--host-cache", 0, "--nvme-cache", "1Gi"),
        launcher=after_mounting("-ttmpfs", f"-osize={2 * FILE_BYTES + 100_000}", "tmpfs", folder),
    )
    for prompt in (PROMPT, OTHER, PROMPT, OTHER):
        assert complete(server, prompt)[0] == cold(prompt)
    wait_for(lambda: server.cache_errors(reason="full"), "a refused write")
    assert server.cache_errors_other_than(reason="full") == 0
    server.stop()
    assert server.log().count("No space left") == 1


def test_a_read_only_disk_still_gives_hits(start_server, folder, cold):
    server = start_server(launcher=after_mounting("-obind,ro", folder, folder))
    assert complete(server, PROMPT) == (cold(PROMPT), 192)
    assert complete(server, LONG) == (cold(LONG), 0)
    wait_for(lambda: server.cache_errors(reason="read_only") == 12, "the refused writes")
    server.stop()
    assert server.log().count("Read-only file system") == 1


def test_a_stalled_read_is_computed_and_holds_up_nothing_else(start_server, folder, cold):
    server = start_server(*ONE_PROMPT)
    wait_until_held(server, "nvme", 3 * FILE_BYTES)
    # Opening a pipe that has no writer blocks, as opening a file on a hung mount does.
    hung = block_files(folder)[0]
    hung.unlink()
    os.mkfifo(hung)
    assert complete(server, PROMPT) == (cold(PROMPT), 128)
    assert server.cache_errors(reason="timeout") > 0

    assert complete(server, OTHER) == (cold(OTHER), 0)
    assert complete(server, PROMPT) == (cold(PROMPT), 192)
    assert server.prompt_tokens_from("host") == 192
    server.stop()
    assert server.log().count("did not answer") == 1


def change_rope(model):
    edit_json(model / "config.json", rope_theta=12_345)


def change_a_weight(model):
    weights = model / "model.safetensors"
    flip_a_bit(weights, offset=weights.stat().st_size // 4 * 2)


@pytest.mark.parametrize("change", [change_rope, change_a_weight])
def test_another_model_under_the_same_name_and_path_gets_no_hits(
    start_server, folder, cold, default_model, tmp_path, change
):
    model = shutil.copytree(default_model, tmp_path / "model")
    server = start_server(model=model)
    assert complete(server, PROMPT) == (cold(PROMPT), 192)
    server.stop()

    change(model)
    assert complete(start_server(model=model), PROMPT) == complete(
        start_server(*NO_LOWER_TIERS, model=model), PROMPT
    )


def test_no_tier_gives_a_block_to_another_salt(start_server):
    def cached(server, salt):
        return cached_tokens(server, PROMPT, salt)

    server = start_server(*ONE_PROMPT)
    assert [cached(server, salt) for salt in ("ab", "ab", "a", None, "ab")] == [0, 192, 0, 0, 192]
    assert server.prompt_tokens_from("device") == server.prompt_tokens_from("host") == 192
    server.stop()
    server = start_server()
    assert [cached(server, salt) for salt in ("b", "abc", "ab")] == [0, 0, 192]
    assert server.prompt_tokens_from("nvme") == 192


def test_two_servers_and_gc_share_a_folder(start_server, folder, cold):
    flags = (*ONE_PROMPT, "--host-cache", 0, "--nvme-cache", 4 * FILE_BYTES)
    collections = 0

    def work(server):
        for turn, prompt in enumerate(itertools.cycle((OTHER, PROMPT))):
            if turn >= 6 and collections >= 20:
                break
            assert complete(server, prompt)[0] == cold(prompt)
        assert server.cache_errors_other_than(reason="missing") == 0

    with ThreadPoolExecutor() as pool:
        workers = [pool.submit(work, server) for server in [start_server(*flags) for _ in "ab"]]
        statuses = set()
        while not all(worker.done() for worker in workers):
            for words in (["verify"], ["gc", "--nvme-cache", 3 * FILE_BYTES]):
                statuses.add(run_rekindle("cache", *words, folder).returncode)
            collections += 1
        assert statuses == {0}
        for worker in workers:
            worker.result()


def test_blocks_are_striped_over_the_folders(start_server, tmp_path, cold):
    flags = ("--nvme-dir", tmp_path / "a", "--nvme-dir", tmp_path / "b")
    server = start_server(*flags)
    complete(server, LONG)
    server.stop()
    assert 0 < len(block_files(tmp_path / "a")) == 12 - len(block_files(tmp_path / "b")) < 12
    assert complete(start_server(*flags), LONG) == (cold(LONG), 12 * BLOCK_TOKENS)


@pytest.mark.model("trained_model")
@pytest.mark.parametrize("host_cache", [0, "64Mi"])
def test_on_sigterm_a_running_request_finishes_and_its_blocks_are_written(
    start_server, cold, host_cache
):
    server = start_server("--host-cache", host_cache, "--max-batch-tokens", 256)
    with ThreadPoolExecutor() as pool:
        # Its last blocks are computed in the very step that ends it.
        request = pool.submit(complete, server, LONG[: 12 * BLOCK_TOKENS], 1)
        wait_for(lambda: server.metric("rekindle_requests_running"), "the request to start")
        server.stop()
        assert request.result()[0]["finish_reason"] == "length"
    assert complete(start_server(), LONG) == (cold(LONG), 12 * BLOCK_TOKENS)


def test_an_idle_server_drops_blocks_at_their_maximum_age(start_server, cold, tmp_path):
    server = start_server("--cache-max-age", "3s")
    assert complete(server, PROMPT) == (cold(PROMPT), 0)
    wait_for(lambda: server.transferred_bytes("host", "nvme") >= 3 * BLOCK_BYTES, "the writes")
    wait_for(lambda: not list(tmp_path.rglob("*.kv")), "the files to go")
    wait_until_held(server, "host", 0)


def test_the_maximum_age_counts_the_time_before_a_restart(start_server, folder, cold):
    last, middle, _ = block_files(folder)
    make_older(last, hours=25)
    make_older(middle, hours=23)
    server = start_server("--cache-max-age", "24h")
    wait_for(lambda: not last.exists(), "the old file to go")
    assert complete(server, PROMPT) == (cold(PROMPT), 128)
