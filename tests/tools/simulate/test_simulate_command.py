"""The flags of `rekindle simulate`, on the shipped profiles."""

import json

import pytest

from tests.harness.program import reported_runs, run_rekindle

DOCUMENTS = (
    "--hardware=samsung --gpus-per-node=1 --device-cache=1GB --scenario=documents "
    "--document-tokens=2000 --output-tokens=8 --users=20 --warmup=40s --duration=100s"
)


def simulate(flags):
    return reported_runs("simulate", *flags.split())


def test_slower_storage_delays_the_first_token():
    [fast], [slow] = simulate(DOCUMENTS), simulate(f"{DOCUMENTS} --storage-rate=1GB")
    assert fast["kind"] == "simulated"
    assert fast["ttft_s"]["p50"] < 0.05
    # A request loads 31 blocks of 8 MiB.
    assert slow["ttft_s"]["p50"] == pytest.approx(0.26, abs=0.03)


def test_compact_kv_loads_in_about_half_the_time():
    [run] = simulate(f"{DOCUMENTS} --storage-rate=1GB --kv-type=8bit")
    # A request loads 31 blocks of 4.06 MiB.
    assert run["ttft_s"]["p50"] == pytest.approx(0.13, abs=0.02)


def test_a_models_config_gives_the_sizes(tmp_path):
    config = tmp_path / "config.json"
    shape = {"num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8}
    widths = {"hidden_size": 4096, "intermediate_size": 14336, "vocab_size": 32000}
    config.write_text(json.dumps({"model_type": "mistral", "sliding_window": 640} | shape | widths))
    [run] = simulate(f"{DOCUMENTS} --storage-rate=1GB --model={config}")
    # A request loads only its window, which is 10 blocks of 8 MiB.
    assert run["ttft_s"]["p50"] == pytest.approx(0.09, abs=0.02)
    config.write_text('{"model_type": "bert"}')
    refused = run_rekindle("simulate", f"--model={config}")
    assert (refused.returncode, '"bert"' in refused.stderr) == (1, True)


def test_faults_cancel_some_requests():
    [run] = simulate(f"{DOCUMENTS} --faults")
    assert list(run["failures"]) == ["cancelled"]


def test_a_tuned_baseline_runs_beside_another_policy():
    flags = "--policy=llm-d --policy=rekindle --policy-setting=prefix-weight=6"
    assert len(simulate(f"{DOCUMENTS} {flags}")) == 2
    refused = run_rekindle("simulate", "--policy-setting=x=1")
    assert (refused.returncode, 'setting "x"' in refused.stderr) == (1, True)


def test_a_disturbance_reaches_a_cluster_of_several_controllers():
    cluster = f"{DOCUMENTS} --nodes=2 --controllers=2 --policy=round-robin"
    [calm], [upset] = simulate(cluster), simulate(f"{cluster} --disturb=slow-gpus")
    assert upset["itl_s"]["mean"] > 1.3 * calm["itl_s"]["mean"]


def test_the_flags_of_a_search_need_one():
    refused = run_rekindle("simulate", "--seeds=1")
    assert (refused.returncode, "--find-capacity" in refused.stderr) == (1, True)


def test_capacity_is_just_below_what_prefill_allows():
    flags = "--gpus-per-node=1 --host-cache=0 --nvme-cache=0 --shared-cache=0 --output-tokens=1"
    [run] = simulate(f"{flags} --rate=20 --warmup=10s --duration=60s --find-capacity")
    # A prompt of 2,000 tokens takes 47 ms.
    assert 18 < run["capacity"] < 23


def test_a_rhythm_is_kept_and_fetched_ahead():
    spilling = f"{DOCUMENTS} --users=12 --warmup=300s --host-cache=2GB --storage-rate=1GB"
    [lru], [adaptive], [both] = (
        simulate(f"{spilling} {flags}")
        for flags in ("--eviction=lru --prefetch=none", "--prefetch=none", "")
    )
    assert adaptive["transfer_wait_s"] < 0.7 * lru["transfer_wait_s"]
    assert both["transfer_wait_s"] < 0.5 * adaptive["transfer_wait_s"]
    assert both["rhythm_prefetch_precision"] > 0.7


def test_larger_blocks_round_a_documents_hit_down():
    [usual], [large] = simulate(DOCUMENTS), simulate(f"{DOCUMENTS} --block-tokens=512")
    # A document of 2,000 tokens has 31 full blocks of 64 tokens, and 3 of 512.
    assert large["cached_fraction"] / usual["cached_fraction"] == pytest.approx(1536 / 1984, 0.01)


@pytest.mark.parametrize("value", ["0", "8", "100", "8192", "many"])
def test_a_bad_block_size_is_refused_by_name(value):
    refused = run_rekindle("simulate", f"--block-tokens={value}")
    assert refused.returncode != 0
    assert "--block-tokens" in refused.stderr
