"""Runs the `documents` scenario with room on the device for all sessions, and for a quarter."""

import json
from pathlib import Path

from bench.studies.runs import print_row, report
from bench.studies.serve.served import serve

# These are an eighth of the scenario's usual lengths, and of its time between questions.
DOCUMENT, QUESTION, ANSWER = 2880, 32, 16
PACED = "--think-time=2500ms"


def block_bytes(model: Path) -> int:
    config = json.loads((model / "config.json").read_bytes())
    heads = config["num_attention_heads"]
    head_size = config.get("head_dim") or config["hidden_size"] // heads
    kv_heads = config.get("num_key_value_heads") or heads
    return 64 * 4 * config["num_hidden_layers"] * kv_heads * head_size


def measure_documents(model: Path, disk: Path, users: int) -> None:
    whole = users * -(-(DOCUMENT + QUESTION + ANSWER) // 64) * block_bytes(model)
    quarter = f"--device-cache={whole // 4}"
    setups = {
        "all resident": [f"--device-cache={2 * whole}", "--host-cache=0"],
        "a quarter, host memory": [quarter, f"--host-cache={2 * whole}"],
        "a quarter, NVMe only": [quarter, "--host-cache=0"],
        "a quarter, no tiers": [quarter, "--host-cache=0", "--nvme-cache=0"],
    }
    scenario = ["--scenario=documents", "--route=token-ids", "--seed=1"]
    scenario += [f"--document-tokens={DOCUMENT}", f"--input-tokens={QUESTION}"]
    scenario += [f"--output-tokens={ANSWER}"]
    loads = {"paced": [f"--users={users}", PACED], "no pause": [f"--concurrency={users}"]}

    print_row("device cache", "load", "tokens/s", "of resident", "median TTFT", "cached", "failed")
    resident: dict[str, float] = {}
    for name, flags in setups.items():
        with serve(model, disk / "documents", *flags) as server:
            if "--nvme-cache=0" not in flags:
                report("bench", server.url, *scenario, *loads["no pause"], f"--requests={users}")
            for load, load_flags in loads.items():
                (run,) = report("bench", server.url, *scenario, *load_flags, "--duration=15s")
                rate = run["output_tokens_per_s"]
                print_row(
                    name,
                    load,
                    f"{rate:.1f}",
                    f"{rate / resident.setdefault(load, rate):.0%}",
                    f"{run['ttft_s']['p50']:.2f} s",
                    f"{run['cached_fraction']:.0%}",
                    run["failed"],
                )
