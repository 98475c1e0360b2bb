"""A cache that a released program wrote must still be a hit, and give the same answer.

scripts/goldens/released_cache.py stored one block for each KV type and each SIMD target of x86-64.
If this fails, an upgrade would discard every user's cache, or read it wrongly.
"""

import json
import platform
import shutil
from pathlib import Path

import pytest

from tests.harness.cache_files import BLOCK_TOKENS
from tests.harness.completions import random_prompt
from tests.harness.models import write_tiny_mistral

RELEASED = Path(__file__).with_name("released")


pytestmark = [
    pytest.mark.skipif(platform.machine() != "x86_64", reason="the stored caches are for x86-64"),
    pytest.mark.parametrize("kv_type", ["16bit", "8bit"]),
]


def check_hit(start_server, model, stored, tmp_path, kv_type):
    """Returns a server that has had the hit, and the request."""
    expected = json.loads((stored / "expected.json").read_text())
    folder = shutil.copytree(stored / "kv", tmp_path / "kv")
    flags = ("--kv-type", kv_type, "--nvme-dir", folder, "--cache-max-age", "none")
    server = start_server(*flags, model=model)

    hit = server.post("/v1/completions", expected["request"])
    assert hit["usage"]["prompt_cache_hit_tokens"] == BLOCK_TOKENS
    assert server.prompt_tokens_from("nvme") == BLOCK_TOKENS
    (choice,), answer = hit["choices"], expected["answers"][kv_type]
    assert choice["text"] == answer["text"]
    # The recorded numbers are those of one SIMD target, and the others differ in their last bits.
    assert choice["logprobs"]["token_logprobs"] == pytest.approx(answer["logprobs"], abs=1e-3)

    # On the same machine, the stored KV must give exactly what computing it now gives.
    miss = server.post("/v1/completions", expected["request"] | {"cache_salt": "other"})
    assert miss["usage"]["prompt_cache_hit_tokens"] == 0
    assert miss["choices"] == hit["choices"]
    return server, expected["request"]


def test_a_released_cache_hits_and_gives_the_same_text(start_server, tiny_model, tmp_path, kv_type):
    check_hit(start_server, tiny_model, RELEASED, tmp_path, kv_type)


def test_a_mistral_goes_on_from_it_past_its_window(start_server, trained_model, tmp_path, kv_type):
    """The released program served such a model only up to the size of its window."""
    model = write_tiny_mistral(tmp_path / "mistral", trained_model)
    server, request = check_hit(start_server, model, RELEASED / "mistral", tmp_path, kv_type)
    longer = request | {"prompt": request["prompt"] + random_prompt(300, seed=2)}
    hit = server.post("/v1/completions", longer)
    assert hit["usage"]["prompt_cache_hit_tokens"] == BLOCK_TOKENS
    assert (
        hit["choices"] == server.post("/v1/completions", longer | {"cache_salt": "new"})["choices"]
    )
