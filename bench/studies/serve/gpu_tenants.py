"""The part of scripts/check-gpu that shares a GPU between tenants, and reads its energy."""

import json
import statistics
import subprocess
import time
from pathlib import Path

import torch

from bench.studies.serve.isolation import FLOODS, SMALL_OBJECT, constrained, flooding, probe
from bench.studies.serve.require import require
from tests.harness.completions import random_prompt
from tests.harness.metrics import series_values
from tests.harness.processes import Process
from tests.harness.waiting import wait_for
from tests.harness.web import http

PROBES = 9
PROPERTIES = {
    "name": {"type": "string", "maxLength": 24},
    "size": {"enum": ["small", "large"]},
    "sold": {"type": "boolean"},
}


def tenant_flags(folder: Path) -> list[str]:
    """Returns the flags of a server for check_tenants(), and writes the files that they name."""
    (folder / "keys.yaml").write_text("flood: key-of-flood\nother: key-of-other\n")
    (folder / "metrics-token").write_text("key-of-scraper")
    free_bytes = torch.cuda.mem_get_info()[0]
    return [
        f"--api-keys={folder}/keys.yaml",
        f"--metrics-token-file={folder}/metrics-token",
        f"--device-cache={free_bytes // 2}",  # This leaves room for check_neighbour().
        "--host-cache=1Gi",
        "--nvme-cache=0",
    ]


def check_constraint(server: Process) -> None:
    """Checks a constrained answer. Random weights give valid JSON only if every mask held."""
    schema = {"type": "object", "properties": PROPERTIES, "required": list(PROPERTIES)}
    fields = constrained(schema | {"additionalProperties": False})
    for temperature in (0, 1):
        body = {"prompt": random_prompt(20), "max_tokens": 400, "temperature": temperature}
        status, _, text = http(f"{server.url}/v1/completions", body | fields, "key-of-other")
        require(status == 200, f"a constrained request failed: {text!r}")
        (choice,) = json.loads(text)["choices"]
        require(choice["finish_reason"] == "stop", f"a constrained answer did not end: {choice}")
        value = json.loads(choice["text"])
        require(
            list(value) == list(PROPERTIES)
            and len(value["name"]) <= 24
            and value["size"] in ("small", "large")
            and isinstance(value["sold"], bool),
            f"an answer breaks its schema: {value}",
        )


def gpu_joules(server: Process, method: str) -> float:
    page = http(f"{server.url}/metrics", key="key-of-scraper")[2].decode()
    return sum(series_values(page, "rekindle_energy_joules_total", component="gpu", method=method))


def nvidia_smi(field: str) -> float:
    gpu = f"--id=GPU-{torch.cuda.get_device_properties(0).uuid}"
    words = ["nvidia-smi", gpu, f"--query-gpu={field}", "--format=csv,noheader,nounits"]
    return float(subprocess.check_output(words))


def check_watts(server: Process, method: str, share: float, label: str) -> None:
    """Checks that the server counts `share` of the power that nvidia-smi shows, under `method`."""

    def next_reading() -> tuple[float, float]:
        before = gpu_joules(server, method)
        wait_for(lambda: gpu_joules(server, method) > before, f"{method} energy to grow", 10, 0.02)
        return gpu_joules(server, method), time.monotonic()

    first_joules, start = next_reading()
    shown = [nvidia_smi("power.draw")]
    while time.monotonic() < start + 2.5:
        time.sleep(0.2)
        shown.append(nvidia_smi("power.draw"))
    last_joules, end = next_reading()
    counted, card = (last_joules - first_joules) / (end - start), statistics.mean(shown)
    print(f"  {label}: {counted:.0f} W {method}; nvidia-smi shows {card:.0f} W")
    require(abs(counted / card - share) < 0.1, f"the server's share should be {share:.2f}")


def check_neighbour(server: Process) -> None:
    """Takes GPU memory in this process, after which the server must count only its own share."""
    alone_mib = nvidia_smi("memory.used")
    memory = torch.empty(int(alone_mib) << 18, dtype=torch.uint8, device="cuda")
    share = alone_mib / nvidia_smi("memory.used")
    label = f"power beside a process that leaves it {share:.0%} of the memory in use"
    check_watts(server, "estimated", share, label)
    del memory
    torch.cuda.empty_cache()


def check_tenants(server: Process) -> None:
    """Checks that small requests get through a flood. Their times are printed, and not judged."""
    kinds = {"plain": {}, "JSON": constrained(SMALL_OBJECT)}
    check_constraint(server)
    alone = {kind: statistics.median(probe(server, kinds[kind], PROBES)) for kind in kinds}
    print("  ten tokens alone, ms:", *(f"{1e3 * alone[kind]:.1f} {kind}" for kind in kinds))
    for flood, flood_fields in list(FLOODS.items())[:2]:
        with flooding(server, flood_fields):
            print(f"  flood: {flood}")
            for kind, fields in kinds.items():
                ratios = [seconds / alone[kind] for seconds in probe(server, fields, PROBES)]
                median, slowest = statistics.median(ratios), max(ratios)
                print(f"    {kind}: {median:.1f} times as long; the slowest {slowest:.1f}")
            check_constraint(server)
            if not flood_fields:
                check_watts(server, "measured", 1, "power in the flood")
                check_neighbour(server)
