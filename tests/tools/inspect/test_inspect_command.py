"""`rekindle inspect`, on real models' configs, on folders and on a hub."""

import json
import os
from pathlib import Path

import pytest

from tests.harness.mock_hub import HUB_MODEL, WEIGHTS, MockHub
from tests.harness.models import edit_json, experts_model_folder, tools_model_folder
from tests.harness.program import run_rekindle

KIB, MIB, GIB = 2**10, 2**20, 2**30
# The shape of Llama 3.1 8B.
LLAMA = {
    "model_type": "llama",
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "vocab_size": 128256,
    "max_position_embeddings": 131072,
    "rms_norm_eps": 1e-5,
}
# For each real config that is served: its family, its checkpoint's parameters, the billions that
# its name says are active, its KiB of KV a token, and the H100s that it needs.
SERVED = {
    "meta-llama--Meta-Llama-3.1-8B": ("llama", 8_030_261_248, 8, 128, 1),
    "meta-llama--Meta-Llama-3.1-70B": ("llama", 70_553_706_496, 70, 320, 4),
    "Qwen--Qwen3-32B": ("qwen3", 32_762_123_264, 32, 256, 1),
    "Qwen--Qwen3-32B-FP8": ("qwen3", 32_762_123_264, 32, 256, 1),
    "Qwen--Qwen3-30B-A3B": ("qwen3_moe", 30_532_122_624, 3, 96, 1),
    "Qwen--Qwen3-30B-A3B-FP8": ("qwen3_moe", 30_532_122_624, 3, 96, 1),
    "Qwen--Qwen3-235B-A22B-FP8": ("qwen3_moe", 235_093_634_560, 22, 188, 4),
}
# The same for those with a window or a state, whose parameters are what transformers counts in the
# text model. The last figures are the MiB of a window, and of a state.
SERVED_WITH_CHECKPOINTS = {
    "Qwen--Qwen3.5-27B": ("qwen3_5", 26_895_998_464, 26, 64, 1, 0, 150),
    "Qwen--Qwen3.5-35B-A3B": ("qwen3_5_moe", 34_660_610_688, 3, 20, 1, 0, 63.75),
    "Qwen--Qwen3.5-397B-A17B": ("qwen3_5_moe", 396_346_350_336, 17, 30, 16, 0, 188.4375),
    "openai--gpt-oss-120b": ("gpt_oss", 116_829_156_672, 5, 36, 1, 4.5, 0),
    "openai--gpt-oss-20b": ("gpt_oss", 20_914_757_184, 4, 24, 1, 3, 0),
    "google--gemma-4-26B-A4B": ("gemma4", 25_233_141_790, 3, 20, 1, 200, 0),
    # These two declare their quantisation in another file, so the configs alone are of 16 bits.
    "nvidia--NVIDIA-Nemotron-3-Super-120B-A12B-FP8": (
        ("nemotron_h", 120_668_707_840, 12, 8, 4, 0, 165)
    ),
    "nvidia--NVIDIA-Nemotron-3.5-Lightning-30B-A3B-NVFP4": (
        ("nemotron_h", 31_577_940_288, 3, 6, 1, 0, 48.15625)
    ),
}
GEMMA_31B_NVFP4 = "nvidia--Gemma-4-31B-IT-NVFP4"


def inspect(model, *flags):
    """Returns the JSON report, after checking that the exit code and the error agree with it."""
    done = run_rekindle("inspect", model, "--json", *flags)
    report = json.loads(done.stdout)
    expected = (0, "") if report["served"] else (1, f"rekindle: {report['reason']}\n")
    assert (done.returncode, done.stderr) == expected
    return report


@pytest.fixture
def config(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA))
    return tmp_path / "config.json"


@pytest.fixture
def real_configs():
    folder = os.environ.get("REKINDLE_TEST_DATA")
    if not folder or not (configs := sorted(Path(folder, "configs").glob("*.json"))):
        pytest.skip("REKINDLE_TEST_DATA does not name a folder with configs/")
    return {file.stem: file for file in configs}


@pytest.mark.parametrize("name", SERVED)
def test_a_real_config_gives_its_checkpoints_size(real_configs, name):
    family, parameters, active_billions, kv_kib, h100s = SERVED[name]
    report = inspect(real_configs[name], "--device", "cuda")
    assert report["served"]
    assert (report["family"], report["parameters"]) == (family, parameters)
    assert report["active_parameters"] // 10**9 == active_billions
    assert (report["kv_bytes_per_token"], report["state_bytes"]) == (kv_kib * KIB, 0)
    assert report["gpus"]["h100"]["count"] == h100s
    if not name.endswith("FP8"):
        assert report["weight_bytes"] == 2 * parameters
        return
    # Such a checkpoint has a byte for each parameter, and two for those of its two tables. In
    # memory, every row has its own copy of its blocks' scales, which adds a 32nd.
    shape = json.loads(real_configs[name].read_bytes())
    stored = parameters + 2 * shape["vocab_size"] * shape["hidden_size"]
    assert stored < report["weight_bytes"] < stored * 1.035


@pytest.mark.parametrize("name", SERVED_WITH_CHECKPOINTS)
def test_a_real_config_gives_its_window_and_state(real_configs, name):
    family, parameters, active_billions, kv_kib, h100s, *checkpoint = SERVED_WITH_CHECKPOINTS[name]
    report = inspect(real_configs[name], "--device", "cuda")
    assert report["served"]
    assert (report["family"], report["parameters"]) == (family, parameters)
    assert report["active_parameters"] // 10**9 == active_billions
    assert report["kv_bytes_per_token"] == kv_kib * KIB
    assert [report["window_bytes"] / MIB, report["state_bytes"] / MIB] == checkpoint
    assert report["gpus"]["h100"]["count"] == h100s


@pytest.mark.parametrize(
    ("name", "gib"),
    [
        ("Qwen--Qwen3-32B", 8.0),
        ("Qwen--Qwen3.5-27B", 2.1),
        ("Qwen--Qwen3.5-35B-A3B", 0.7),
        ("openai--gpt-oss-120b", 1.1),
        (GEMMA_31B_NVFP4, 3.3),
    ],
)
def test_a_session_takes_its_kv_and_one_checkpoint(real_configs, config, name, gib):
    fields = json.loads(real_configs[name].read_bytes())
    fields.pop("quantization_config", None)
    config.write_text(json.dumps(fields))
    assert round(inspect(config, "--max-model-len", 32768)["session_bytes"] / GIB, 1) == gib


def test_a_window_in_every_layer_bounds_a_session(config):
    edit_json(config, model_type="mistral", sliding_window=4096)
    report = inspect(config)
    assert (report["context_tokens"], report["kv_bytes_per_token"]) == (131072, 128 * KIB)
    # A window that does not start at a block's edge reaches into one more block.
    assert (report["window_bytes"], report["session_bytes"]) == (512 * MIB, 520 * MIB)
    assert "512 MiB a sequence, for its last 4096 tokens" in run_rekindle("inspect", config).stdout


def test_every_other_real_config_is_refused_by_name(real_configs):
    assert '"NVFP4" is not supported' in inspect(real_configs[GEMMA_31B_NVFP4])["reason"]
    known = {*SERVED, *SERVED_WITH_CHECKPOINTS, GEMMA_31B_NVFP4}
    others = [file for name, file in real_configs.items() if name not in known]
    assert others
    for file in others:
        family = json.loads(file.read_bytes())["model_type"]
        assert f'model_type = "{family}" is not supported' in inspect(file)["reason"]


def test_the_weights_are_as_large_as_a_trained_checkpoints_tensors(trained_model):
    for folder in (trained_model, experts_model_folder(), tools_model_folder()):
        with (folder / WEIGHTS).open("rb") as file:
            start = 8 + int.from_bytes(file.read(8), "little")
        assert inspect(folder)["weight_bytes"] == (folder / WEIGHTS).stat().st_size - start


def test_flags_change_the_figures(config):
    plain = inspect(config)
    assert plain | {"model": ""} == inspect(config.parent) | {"model": ""}
    assert plain["kv_bytes_per_context"] == 16 * GIB
    assert inspect(config, "--kv-type", "8bit")["kv_bytes_per_token"] == 65 * KIB
    assert inspect(config, "--max-model-len", 8192)["kv_bytes_per_context"] == GIB
    assert "context is 131072 tokens" in inspect(config, "--max-model-len", 131073)["reason"]
    for quantization, least, most in (("fp8", 0.5, 0.6), ("int4", 0.25, 0.37)):
        packed = inspect(config, "--quantization", quantization)
        assert least < packed["weight_bytes"] / plain["weight_bytes"] < most
        assert sum(packed["weight_bytes_by_format"].values()) == packed["weight_bytes"]
        assert packed["parameters"] == plain["parameters"]


def test_it_says_when_one_gpu_is_not_enough(config):
    assert "only one GPU" not in run_rekindle("inspect", config).stdout
    edit_json(config, num_hidden_layers=128)  # The weights take 54 GiB, and a context 64 GiB.
    gpus = inspect(config)["gpus"]
    counts = {name: gpu["count"] for name, gpu in gpus.items()}
    assert counts == {"h100": 2, "h200": 1, "a100": 2, "l40s": 4}
    longest = gpus["h100"]["kv_tokens_on_one"]
    text = run_rekindle("inspect", config).stdout
    assert f"2; one holds a context of only {longest} tokens" in text
    assert "4; one cannot hold the weights" in text and "An engine has only one GPU" in text
    for context, count in ((longest, 1), (longest + 64, 2)):
        assert inspect(config, "--max-model-len", context)["gpus"]["h100"]["count"] == count


def test_a_model_for_the_cpu_alone_is_refused_only_for_cuda(config):
    edit_json(config, head_dim=48)
    report = inspect(config)
    assert report["served"] and not report["runs_on_gpus"]
    assert "--device cpu can run it" in inspect(config, "--device", "cuda")["reason"]


@pytest.mark.needs_cuda_toolkit
def test_this_machines_gpus_count_only_on_request(config, emulate_gpus):
    emulate_gpus("0")
    assert inspect(config, "--device", "cuda")["served"]
    assert "emulated GPU has 1 GiB" in inspect(config, "--check-gpus")["reason"]
    edit_json(config, num_hidden_layers=1, vocab_size=256)
    assert inspect(config, "--check-gpus")["served"]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "not valid JSON"),
        ("[]", "not a JSON object"),
        (json.dumps(LLAMA | {"hidden_size": -1}), "hidden_size"),
        (json.dumps(LLAMA | {"quantization_config": {"quant_method": "hqq"}}), "hqq"),
    ],
)
def test_a_bad_config_is_named(config, text, reason):
    config.write_text(text)
    assert reason in inspect(config)["reason"]
    done = run_rekindle("inspect", config)
    assert (done.returncode, done.stdout, reason in done.stderr) == (1, "", True)


def test_the_operator_gets_sizes_or_a_refusal_and_retries_anything_else(config, tmp_path):
    def answer():
        file = tmp_path / "answer"
        file.write_text("")
        code = run_rekindle("inspect", tmp_path, "--sizes-to", file).returncode
        return code, file.read_text()

    assert answer() == (0, f"{2 * 8_030_261_248} {128 * KIB}\n")
    edit_json(config, model_type="bert")
    code, text = answer()
    assert code == 0 and text.startswith("refused: ") and '"bert"' in text
    config.unlink()
    assert answer() == (1, "")


def test_from_the_hub_only_the_configs_are_fetched(tmp_path):
    with MockHub(tmp_path) as hub:
        declared = {"bits": 4, "group_size": 128, "sym": True, "quant_method": "gptq"}
        hub.files["config.json"] = json.dumps(LLAMA).encode()
        hub.files["quantize_config.json"] = json.dumps(declared).encode()
        code, out = hub.run(HUB_MODEL, "--json", verb="inspect")
        assert code == 0, hub.log
        assert "GPTQ" in json.loads(out)["quantization"]
        fetched = {name for name in hub.files if hub.transfers(name)}
        assert fetched == {"config.json", "generation_config.json", "quantize_config.json"}

        # Those files must not pass for a whole download.
        assert "unset HF_HUB_OFFLINE" in hub.refusal(HF_HUB_OFFLINE="1")
        del hub.files[WEIGHTS]
        assert "only safetensors" in hub.refusal(HUB_MODEL, verb="inspect")
