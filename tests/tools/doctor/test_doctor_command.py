"""`rekindle doctor`, on the CPU and on emulated GPUs."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.harness.family_checkpoints import write_family_checkpoint
from tests.harness.models import FAMILY_CHECKPOINTS
from tests.harness.program import ROOT, run_rekindle
from tests.harness.waiting import PATIENCE_S


def doctor(home, *flags):
    return run_rekindle("doctor", "--shapes", "small", *flags, home=home)


def assert_whole_report(result):
    assert result.returncode == 0, result.stderr
    for line in (
        r"prefill attention +ok",
        r"sampling +ok",
        r"routing +ok",
        r"INT4 matrix product +ok",
        r"MXFP4 experts +ok",
        r"decode window attention +ok",
        r"prefill delta rule +ok",
        r"decode state space +ok",
        r"16 heads of 512 over 2 KV heads\n +prefill 32 +[\d.]+ ms\n +decode 4 x 256 +[\d.]+ ms",
        r"delta rule, 32 heads of 128 x 128\n +prefill 32 +[\d.]+ ms",
        r"block FP8, product of 32 x 128\n +1 tokens +[\d.]+ ms\n +64 tokens .*\n +2048 tokens ",
        r"INT4, 2 of 4 experts of 32 x 128\n +1 tokens +[\d.]+ ms\n",
        r"memory read +[\d.]+ GB/s",
        r"prefill attention, prefill 96 +[\d.]+ GFLOP/s +\d+% of the ceiling",
        r"decode attention, decode 4 x 256 +[\d.]+ GB/s +\d+% of the ceiling",
        r"prefill 64 +[\d.]+ ms",
        r"host to device +[\d.]+ GB/s",
        r"read from \S+ +[\d.]+ GB/s",
    ):
        assert re.search(line, result.stdout), result.stdout


@pytest.mark.needs_cuda_toolkit
def test_doctor_checks_and_measures_a_gpu(emulate_gpus, tmp_path):
    emulate_gpus("0")
    result = doctor(tmp_path)
    assert_whole_report(result)
    assert "Kernels on GPU 0 (emulated GPU" in result.stdout
    assert "BF16 matrix product" in result.stdout


def test_doctor_measures_a_model_on_the_cpu_and_compares_with_files(tmp_path):
    times = tmp_path / "times"
    times.mkdir()
    files = {
        "a.csv": '\ufeff"tokens",linear_ms,lm_head_ms_if_all_sampled\r\n'
        "1,5,0.5\r\n64,7,9\r\n,,\r\n",
        "b.csv": "context,batch_size,attention_ms\n64,1,0.25\n",
        "c.csv": "tokens,attention_ms\n64,2",
        "d.csv": "isl,osl,batch_size,silicon_ttft_ms,silicon_tpot_ms\n64,8,2,100,11\n",
    }
    for name, text in files.items():
        (times / name).write_bytes(text.encode())
    result = doctor(tmp_path, FAMILY_CHECKPOINTS / "llama3", "--device", "cpu", "--compare", times)
    assert_whole_report(result)
    assert re.findall(r"reference's ([\d.]+) ms", result.stdout) == ["5.75", "9.50", "11.00"]
    assert re.search(r"decode 4 x 128 .* no reference", result.stdout)
    assert not list((tmp_path / "rekindle").iterdir())


@pytest.mark.parametrize(
    ("model", "flags", "quantization"),
    [
        ([FAMILY_CHECKPOINTS / "granitemoe"], [], "none"),
        ([FAMILY_CHECKPOINTS / "qwen3_moe"], ["--quantization=int4"], "INT4"),
        ([], ["--quantization=fp8"], "FP8"),
    ],
)
def test_doctor_measures_experts_and_packed_weights(tmp_path, model, flags, quantization):
    result = doctor(tmp_path, *model, "--device", "cpu", *flags)
    assert_whole_report(result)
    assert f"(quantisation: {quantization}" in result.stdout
    assert ("experts with their router, prefill 32" in result.stdout) == bool(model)


def test_doctor_sets_products_beside_the_fastest_backend(tmp_path):
    (tmp_path / "gemm_a.csv").write_text(
        "model,layer,n,k,m,bf16_one_ms,bf16_two_ms\n"
        "tiny,qkv,96,256,1,0.5,0.25\ntiny,qkv,96,256,1024,1,\ntiny,qkv,96,256,4096,7,4\n"
    )
    (tmp_path / "attention.csv").write_text("This file is not about products.")
    flags = ["--device=cpu", "--measure=products", "--compare-products", tmp_path]
    result = doctor(tmp_path, *flags)
    assert result.returncode == 0, result.stderr
    assert "Step times" not in result.stdout
    section = result.stdout.split("INT4, product of 96 x 256, tiny qkv\n")[1].split("  MXFP4")[0]
    lines = re.findall(r"(\d+) tokens +([\d.]+) ms  ([\d.]+) x the ([\d.]+) ms of (\w+)", section)
    assert [(int(tokens), float(theirs), source) for tokens, _, _, theirs, source in lines] == [
        (1, 0.25, "bf16_two"),
        (64, 0.2962, "interpolation"),
        (1024, 1, "bf16_one"),
        (2048, 2, "interpolation"),
        (4096, 4, "bf16_two"),
    ]
    for _, ours, ratio, theirs, _ in lines:
        assert float(ratio) == pytest.approx(float(ours) / float(theirs), rel=0.001, abs=0.006)
    assert re.search(r"INT4 products +2048 tokens( +[\d.]+){3}  over 1 shapes", result.stdout)

    result = doctor(tmp_path, *flags, "--profile", tmp_path / "here.yaml")
    assert (result.returncode, "times no model" in result.stderr) == (1, True)


@pytest.mark.parametrize(
    ("family", "kernel", "in_profile"),
    [
        ("qwen3_5", "decode delta rule", "state-bytes"),
        ("nemotron_h", "prefill state space", "state-bytes"),
        ("gemma4_moe", "decode window attention", "window-tokens: 100"),
    ],
)
def test_doctor_measures_windows_and_states(tmp_path, family, kernel, in_profile):
    write_family_checkpoint(tmp_path / "model", family)
    profile = tmp_path / "here.yaml"
    result = doctor(tmp_path, tmp_path / "model", "--device=cpu", "--profile", profile)
    assert_whole_report(result)
    assert re.search(rf"{kernel}, .* \d+% of the ceiling", result.stdout)
    assert in_profile in profile.read_text()


def test_doctor_sets_attention_beside_the_fastest_backend(tmp_path):
    sizes = "num_heads,num_key_value_heads,head_dim,window_size"
    files = {
        "attention_a.csv": f"{sizes},tokens,bf16_kv_ms,fp8_kv_ms\n8,2,256,100,512,0.5,0.25\n",
        "attention_b.csv": f"{sizes},batch_size,context,bf16_kv_ms\n"
        "8,2,64,0,4,99,2\n8,2,64,0,4,7,\n",
        "gdn_a.csv": "model,phase,kernel,batch_size,seq_len,one_ms,two_ms\n"
        "qwen3.5-27b,context,delta_rule,1,64,4,3\nqwen3.5-27b,context,delta_rule,8,64,9,9\n",
        "gemm_a.csv": "This file is not about attention.",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    flags = ["--device=cpu", "--measure=attention", "--compare-attention", tmp_path]
    result = doctor(tmp_path, *flags)
    assert result.returncode == 0, result.stderr
    assert "Products and experts" not in result.stdout
    pattern = r"  (.*)\n +(\w+ [\d x]*\d) +[\d.]+ ms .* reference's ([\d.]+) ms"
    assert re.findall(pattern, result.stdout) == [
        ("attention, 8 heads of 256 over 2 KV heads, window 100", "prefill 512", "0.5000"),
        ("attention, 8 heads of 64 over 2 KV heads", "decode 4 x 99", "2.0000"),
        ("delta rule, 48 heads of 128 x 128", "prefill 64", "3.0000"),
    ]

    (tmp_path / "attention_a.csv").write_text(f"{sizes},tokens,bf16_kv_ms\n8,3,256,0,512,1\n")
    result = doctor(tmp_path, *flags)
    assert result.returncode == 1
    assert "attention_a.csv:2: num_key_value_heads must divide" in result.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "times.csv: the first line is not a header"),
        ("tokens;attention_ms\n1;2,5", "times.csv: the first line is not a header"),
        ("tokens,attention_ms\n1,2\n2,fast", 'times.csv:3: attention_ms is "fast"'),
        ("tokens,attention_ms\n1", "times.csv:2: 1 fields"),
    ],
)
def test_doctor_names_the_fault_in_a_file_of_times(tmp_path, text, message):
    (tmp_path / "times.csv").write_text(text)
    result = doctor(tmp_path, "--device", "cpu", "--compare", tmp_path / "times.csv")
    assert (result.returncode, message in result.stderr) == (1, True), result.stderr


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.needs_cuda_toolkit)]
)
def test_doctor_writes_a_profile_that_simulate_runs(emulate_gpus, tmp_path, device):
    emulate_gpus("0,1")
    profile, report = tmp_path / "here.yaml", tmp_path / "report.json"
    assert_whole_report(doctor(tmp_path, "--device", device, "--profile", profile))
    assert f"gpus-per-node: {2 if device == 'cuda' else 1}\n" in profile.read_text()
    flags = ["--hardware", profile, "--host-cache", "1Gi", "--json", report]
    result = run_rekindle("simulate", *flags)
    assert result.returncode == 0, result.stderr
    [simulated] = json.loads(report.read_text())["runs"]
    assert (simulated["requests"], simulated["failed"]) == (10, 0)


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.needs_cuda_toolkit)]
)
def test_a_profile_of_compact_kv_is_simulated_as_measured(emulate_gpus, tmp_path, device):
    emulate_gpus("0")
    profile = tmp_path / "here.yaml"
    flags = ("--device", device, "--kv-type", "8bit", "--profile", profile)
    assert_whole_report(doctor(tmp_path, *flags))
    assert f"kv-bytes-per-token: {2 * 2 * 2 * 66}\nkv-bits: 8\n" in profile.read_text()
    simulate = ["simulate", "--hardware", profile, "--host-cache", "16Mi"]
    plain, compact, wide = (
        run_rekindle(*simulate, *more) for more in ([], ["--kv-type=8bit"], ["--kv-type=16bit"])
    )
    assert (compact.returncode, compact.stdout) == (0, plain.stdout)
    assert (wide.returncode, "for 8-bit KV" in wide.stderr) == (1, True)


def test_doctor_refuses_a_profile_that_it_cannot_write_before_it_measures(tmp_path):
    result = doctor(tmp_path, "--device", "cpu", "--profile", tmp_path / "absent/here.yaml")
    assert (result.returncode, result.stdout) == (1, "")
    assert "absent/here.yaml: No such file" in result.stderr


def test_doctor_fails_on_a_bad_disk_and_still_measures_the_others(tmp_path):
    (tmp_path / "file").touch()
    bad, good = tmp_path / "file/kv", tmp_path / "good"
    result = doctor(tmp_path, "--device", "cpu", "--nvme-dir", bad, "--nvme-dir", good)
    assert result.returncode == 1
    assert f"FAILED: {bad}" in result.stdout
    assert f"read from {good}" in result.stdout


@pytest.mark.needs_cuda_toolkit
def test_the_bundle_takes_only_cublaslt_from_its_host(tmp_path, monkeypatch):
    subprocess.run([ROOT / "scripts/build-doctor", tmp_path / "bundle.tar.gz"], check=True)
    subprocess.run(["tar", "-xf", "bundle.tar.gz"], cwd=tmp_path, check=True)
    monkeypatch.setenv("LD_DEBUG", "libs")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    words = [tmp_path / "rekindle-doctor/doctor", "--shapes", "small"]
    result = subprocess.run(words, capture_output=True, text=True, timeout=PATIENCE_S)
    assert_whole_report(result)
    assert result.stdout.startswith("No GPU: ")
    after_the_shell = result.stderr.split(f"calling init: {tmp_path}", 1)[1]
    loaded = re.findall(r"calling init: (\S+)", after_the_shell)
    outside = {Path(name).name.split(".")[0] for name in loaded if str(tmp_path) not in name}
    assert outside - {"libcuda"} == {"libcublasLt"}
