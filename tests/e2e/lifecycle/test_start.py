"""Model files that change or hang while a server starts."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.completions import ask, random_prompt
from tests.harness.processes import serve_words
from tests.harness.program import run_rekindle

SMALL = ("--host-cache", "16Mi", "--device-cache", "16Mi")
PROMPT = random_prompt(200, 1)


def rename(model, other):
    os.rename(other / "model.safetensors", model / "model.safetensors")


def overwrite(model, other):
    weights = model / "model.safetensors"
    times = weights.stat()
    weights.write_bytes((other / weights.name).read_bytes())
    os.utime(weights, ns=(times.st_atime_ns, times.st_mtime_ns))


def swap_folder(model, other):
    model.rename(model.with_name("retired"))
    other.rename(model)


@pytest.mark.parametrize(
    ("replace", "serves_new"), [(rename, False), (swap_folder, False), (overwrite, True)]
)
def test_kv_is_stored_under_the_weights_that_made_it(
    start_server, tiny_model, tmp_path, replace, serves_new
):
    model, other = (shutil.copytree(tiny_model, tmp_path / name) for name in ("model", "other"))
    weights = bytearray((other / "model.safetensors").read_bytes())
    # This flips the sign of the first weight after the file's header.
    weights[8 + int.from_bytes(weights[:8], "little") + 1] ^= 0x80
    (other / "model.safetensors").write_bytes(weights)
    start_server(*SMALL, model=model).stop()

    # After it has loaded the weights, a server reads a file that remembers their hash. Making that
    # file a pipe holds the server at that point while the weights are replaced.
    (memo,) = (tmp_path / "rekindle/digests").iterdir()
    memo.unlink()
    os.mkfifo(memo)

    def replace_after_loading():
        with memo.open("w"):
            memo.unlink()
            replace(model, other)

    with ThreadPoolExecutor() as pool:
        replaced = pool.submit(replace_after_loading)
        try:
            first = start_server(*SMALL, model=model)
        finally:
            if memo.is_fifo():  # The server never opened the pipe, so the thread still waits.
                os.close(os.open(memo, os.O_RDWR))
        replaced.result()
    assert ("changed while it was being loaded" in first.log()) == serves_new
    ask(first.client, PROMPT)
    first.stop()

    for folder, is_new in ((model, True), (tiny_model, False)):
        later = start_server(*SMALL, model=folder)
        assert ask(later.client, PROMPT).cached == (192 if is_new == serves_new else 0)
        later.stop()


def test_a_file_that_never_opens_ends_the_start(tiny_model, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    (model / "model.safetensors").unlink()
    os.mkfifo(model / "model.safetensors")
    result = run_rekindle(*serve_words(model, "--stall-timeout", "3s"))
    assert result.returncode == 1
    assert result.stderr.endswith(f"without progress while opening {model}/model.safetensors\n")
