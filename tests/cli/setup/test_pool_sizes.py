"""How a server sizes its device pool for a model with a window or a recurrent state."""

import json

import openai
import pytest

from tests.harness.family_checkpoints import family_config, write_family_checkpoint
from tests.harness.mock_hub import HUB_MODEL, MockHub
from tests.harness.processes import MODEL
from tests.harness.program import run_rekindle


def complete(server, tokens):
    return server.client.completions.create(model=MODEL, prompt=[5] * tokens, max_tokens=1)


@pytest.mark.parametrize("family", ["qwen3_5", "gemma4"])
def test_the_log_names_the_longest_prompt_and_the_pool_for_a_whole_context(
    start_server, tmp_path, family
):
    model = write_family_checkpoint(tmp_path / "model", family)
    small = start_server("--max-model-len=2048", "--device-cache=1Mi", model=model)
    warning = small.wait_for_log(r"prompts of (\d+) or more .* --device-cache of (.+) would")
    refused_from = int(warning[1])
    assert complete(small, refused_from - 1).usage.completion_tokens == 1
    with pytest.raises(openai.BadRequestError, match="KV memory"):
        complete(small, refused_from)
    small.stop()

    enough = start_server("--max-model-len=2048", f"--device-cache={warning[2]}", model=model)
    assert complete(enough, 2047).usage.completion_tokens == 1
    assert "would hold it" not in enough.log()


def test_a_window_alone_serves_its_whole_context_from_a_small_pool(start_server, tmp_path):
    model = write_family_checkpoint(tmp_path / "model", "mistral")
    server = start_server("--device-cache=256Ki", model=model)  # That is the KV of 512 tokens.
    assert complete(server, 8000).usage.completion_tokens == 1
    assert "would hold it" not in server.log()


def test_a_pool_that_cannot_hold_a_state_is_refused(tmp_path):
    model = write_family_checkpoint(tmp_path / "model", "qwen3_5")
    done = run_rekindle("serve", model, "--device=cpu", "--port=0", "--device-cache=64Ki")
    assert (done.returncode, "KV and its state" in done.stderr) == (1, True)


@pytest.mark.parametrize("family", ["mistral", "qwen3_5", "gpt_oss", "gemma4", "nemotron_h"])
def test_an_unknown_layer_type_is_refused_before_the_weights_are_fetched(tmp_path, family):
    types = ["full_attention", "sparse_attention"]
    config = family_config(family, layer_types=types, hybrid_override_pattern=None)
    with MockHub(tmp_path) as hub:
        hub.files["config.json"] = json.dumps(config).encode()
        assert "sparse_attention" in hub.refusal(
            HUB_MODEL, "--port=0", "--device=cpu", verb="serve"
        )
        assert not hub.transfers()
