"""Checks Rekindle on a GPU with both types of KV: its kernels with `rekindle doctor`, its answers
from every cache tier against transformers, and its sharing among tenants."""

import argparse
import contextlib
import io
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from bench.studies.serve.gpu_families import check_families
from bench.studies.serve.gpu_tenants import check_tenants, tenant_flags
from bench.studies.serve.require import require
from tests.harness.completions import open_completion, random_prompt, time_completion
from tests.harness.processes import NO_REQUEST_LOG, Process, Server
from tests.harness.program import BINARY, reported_runs
from tests.harness.random_checkpoint import (
    EXPERT_AND_PACKED_MODELS,
    LLAMA_8B,
    SMALL_MODELS,
    RandomCheckpoint,
    Scored,
)

BLOCK = 64
QUESTION = 17  # A long prompt has this many tokens after its last whole block.
SOURCES = ("computed", "device", "host", "nvme")
LARGE = "llama-8b"
PARTS = ("doctor", "answers", "tenants", "families")
TIMED_PARTS = ("attention", "products")  # Each has a flag that names its reference times.
# The server's worst error may be this many times that of transformers in BF16. Rounding KV to 8
# bits adds about as much error as BF16 does.
ALLOWED_ERROR = {"16bit": 2, "8bit": 3}


def ask(server: Process, prompt: list[int], tokens: int = 8, **sampling: object) -> Scored:
    fields = {"temperature": 0, "logprobs": 5, "skip_special_tokens": False, **sampling}
    with open_completion(server, prompt=prompt, max_tokens=tokens, **fields) as reply:
        scores = json.load(reply)["choices"][0]["logprobs"]
    drawn = [int(token) for token in scores["tokens"]]
    require(len(drawn) == tokens, f"an answer has {len(drawn)} tokens, not {tokens}")
    logprobs = [{int(token): p for token, p in top.items()} for top in scores["top_logprobs"]]
    for given, token, logprob in zip(logprobs, drawn, scores["token_logprobs"], strict=True):
        given[token] = logprob
        require(bool(sampling) or logprob == max(given.values()), "greedy missed the likeliest")
    return Scored(prompt, drawn, logprobs)


def prompt_tokens(server: Process) -> dict[str, float]:
    return {s: server.prompt_tokens_from(s) for s in SOURCES}


def first_token(server: Process, prompt: list[int], source: str) -> float:
    """Returns the seconds to a first token, and checks that every block came from `source`."""
    before = prompt_tokens(server)[source]
    answer = time_completion(server, prompt)
    blocks = len(prompt) - QUESTION
    cached, counted = (0, len(prompt)) if source == "computed" else (blocks, blocks)
    require(answer.cached_tokens == cached, f"{source}: {answer.cached_tokens} tokens were cached")
    after = prompt_tokens(server)
    require(after[source] - before == counted, f"not all tokens came from {source}: {after}")
    return answer.seconds


@dataclass
class Check:
    checkpoint: RandomCheckpoint
    blocks: int  # A long prompt has this many whole blocks.
    kv_type: str

    @contextlib.contextmanager
    def serve(self, *flags: str) -> Iterator[Process]:
        folder = self.checkpoint.folder
        on_gpu = ("--device=cuda", "--engines=1", f"--nvme-dir={folder}/kv", NO_REQUEST_LOG)
        with Server(folder, folder, *on_gpu, f"--kv-type={self.kv_type}", *flags) as server:
            yield server

    def prompts(self, count: int) -> list[list[int]]:
        return [random_prompt(self.blocks * BLOCK + QUESTION) for _ in range(count)]

    def tight(self, host_prompts: int) -> list[str]:
        """Returns flags with which the device barely holds one long prompt, and always loads."""
        block_bytes = self.checkpoint.block_bytes(self.kv_type)
        size = (self.blocks + 1) * block_bytes
        return [
            f"--device-cache={size + block_bytes}",
            f"--host-cache={host_prompts * size}",
            "--nvme-cache=16Gi",
            "--slo-ttft=1h",
        ]

    def batches(self, server: Process) -> list[Scored]:
        """Sends prompts of very different lengths at once. Every other answer is sampled."""
        lengths = [1, 2, 63, 64, 65, 129, self.blocks * BLOCK // 3, self.blocks * BLOCK + 1]
        sampled = {"temperature": 0.8, "top_p": 0.9, "top_k": 500, "repetition_penalty": 1.1}
        with ThreadPoolExecutor(len(lengths)) as pool:
            asked = [
                pool.submit(ask, server, random_prompt(length), 24, **(sampled if i % 2 else {}))
                for i, length in enumerate(lengths)
            ]
            return [answer.result() for answer in asked]

    def tiers(self, rounds: int) -> list[Scored]:
        """Asks for the same prompts from every tier, and checks that the answers are identical.

        They must be, because the steps after a hit have the same shape whatever the tier.
        """
        prompts = self.prompts(rounds)
        seconds: dict[str, list[float]] = {source: [] for source in SOURCES}
        answers: list[Scored] = []

        def restore(server: Process, source: str) -> None:
            for prompt, answer in zip(prompts, answers, strict=True):
                seconds[source].append(first_token(server, prompt, source))
                require(ask(server, prompt) == answer, f"an answer from {source} differs")

        with self.serve(*self.tight(rounds + 3)) as server:
            for prompt in prompts:
                seconds["computed"].append(first_token(server, prompt, "computed"))
                seconds["device"].append(first_token(server, prompt, "device"))
                answers.append(ask(server, prompt))
            restore(server, "host")
        with self.serve(*self.tight(rounds + 3)) as server:
            restore(server, "nvme")
        print(f"  first token of {len(prompts[0])}, ms (median, then each):")
        for source, times in seconds.items():
            each = " ".join(f"{1e3 * one:.1f}" for one in times)
            print(f"    {source:10}{1e3 * statistics.median(times):8.1f}   {each}")
        return answers

    def churn(self) -> list[Scored]:
        """Runs more conversations than device and host hold, so that blocks move during steps."""
        documents = [prompt[: len(prompt) // 3] for prompt in self.prompts(12)]

        def converse(server: Process, prompt: list[int]) -> Scored:
            for _ in range(3):
                answer = ask(server, prompt, 24)
                prompt = prompt + answer.tokens + random_prompt(9)
            return answer

        with self.serve(*self.tight(2)) as server, ThreadPoolExecutor(len(documents)) as pool:
            answers = list(pool.map(lambda prompt: converse(server, prompt), documents))
            counts = prompt_tokens(server)
        require(counts["host"] + counts["nvme"] > 0, f"nothing was restored: {counts}")
        print("  12 conversations' prompt tokens:", *(f"{n:.0f} {s}" for s, n in counts.items()))
        return answers


def load(server: Process, clients: int, tokens_in: int, tokens_out: int) -> None:
    flags = [f"--concurrency={clients}", f"--requests={3 * clients}", "--route=token-ids"]
    flags += [f"--input-tokens={tokens_in}", f"--output-tokens={tokens_out}"]
    (run,) = reported_runs("bench", server.url, *flags)
    require(run["failed"] == 0, f"requests failed under load: {run['failures']}")
    print(
        f"  {clients} clients, {tokens_in} in, {tokens_out} out: "
        f"{run['output_tokens_per_s']:.0f} tokens/s; median {1e3 * run['itl_s']['p50']:.2f} ms "
        f"between tokens and {1e3 * run['ttft_s']['p50']:.0f} ms to the first"
    )


def collect_answers(check: Check, is_large: bool) -> list[Scored]:
    """Runs every load on one model with one type of KV, and returns answers to be scored."""
    blocks = check.blocks
    if is_large:
        flags = ["--host-cache=4Gi"]
        loads = [(1, 1024, 128), (8, 1024, 128), (32, 2048, 128), (64, 2048, 128)]
    else:
        flags = ["--host-cache=256Mi", "--device-cache=256Mi"]
        loads = [(4 * blocks // 5, 4 * blocks, blocks)]
    with check.serve(*flags, "--nvme-cache=0") as server:
        prompt_tokens(server)  # Python's own first request takes 30 ms.
        times = [time_completion(server, random_prompt(8 * blocks)).seconds for _ in range(3)]
        print(f"  first three prompts of {8 * blocks}, ms:", *(f"{1e3 * t:.1f}" for t in times))
        answers = check.batches(server)
        for clients, tokens_in, tokens_out in loads:
            load(server, clients, tokens_in, tokens_out)
    return answers + check.tiers(rounds=5) + check.churn()


def check_model(name: str, folder: Path, args: argparse.Namespace, parts: set[str]) -> None:
    if name == LARGE:
        checkpoint = RandomCheckpoint(folder, LLAMA_8B, sharpness=1)
    else:
        checkpoint = RandomCheckpoint(folder, SMALL_MODELS[name], sharpness=3)
    # Experts and packed weights have nothing to do with the type of KV.
    kv_types = args.kv_type[:1] if name in EXPERT_AND_PACKED_MODELS else args.kv_type
    checks = [Check(checkpoint, args.blocks, kv_type) for kv_type in kv_types]
    answers = {}
    for check in checks if "answers" in parts else []:
        print(f"{name}, with {check.kv_type} KV")
        answers[check.kv_type] = collect_answers(check, name == LARGE)
    errors = checkpoint.worst_errors(answers)
    which = "nine tenths of the" if checkpoint.has_experts else "all"
    for kv_type, (ours, theirs) in errors.items():
        print(
            f"{name}, with {kv_type} KV: {which} log-probabilities are within {ours:.3f}, "
            f"and transformers' in BF16 within {theirs:.3f}"
        )
    for kv_type, (ours, theirs) in errors.items():
        most = ALLOWED_ERROR[kv_type]
        require(ours <= most * theirs, f"{kv_type}: the error is over {most} times transformers'")
    if "tenants" in parts:
        print(f"{name}, with {checks[0].kv_type} KV and two tenants")
        checkpoint.use_text_tokens()
        with checks[0].serve(*tenant_flags(folder)) as server:
            check_tenants(server)


def run_doctor(kv_type: str, args: argparse.Namespace) -> None:
    print(f"rekindle doctor, with {kv_type} KV")
    flags = ["--device=cuda", f"--kv-type={kv_type}", f"--nvme-dir={args.disk}"]
    flags += [f"--compare={args.compare}"] if args.compare else []
    require(subprocess.call([BINARY, "doctor", *flags]) == 0, "rekindle doctor")


def time_kernels(part: str, references: list[Path]) -> None:
    print(f"rekindle doctor, for {part}")
    flags = ["--device=cuda", f"--measure={part}"]
    flags += [f"--compare-{part}={path}" for path in references]
    require(subprocess.call([BINARY, "doctor", *flags]) == 0, "rekindle doctor")


def main() -> None:
    parser = argparse.ArgumentParser("scripts/check-gpu", description=__doc__)
    add = parser.add_argument
    add(
        "--model",
        action="append",
        choices=[*SMALL_MODELS, LARGE],
        help=f"repeatable; by default all but {LARGE}, which needs a GPU of 80 GB",
    )
    add("--kv-type", action="append", choices=ALLOWED_ERROR, help="repeatable; by default both")
    add(
        "--part",
        action="append",
        choices=PARTS + TIMED_PARTS,
        help="repeatable; by default all, but attention and products only with their reference "
        "times. The tenants share the last model, with the first KV type",
    )
    add("--blocks", type=int, default=40, help="length of a long prompt, in blocks of 64 tokens")
    add("--disk", type=Path, default="/var/tmp", help="a folder for checkpoints and the NVMe tier")
    add("--compare", type=Path, help="reference step times, as for rekindle doctor")
    for part in TIMED_PARTS:
        about = f"repeatable; reference times of {part}, as for rekindle doctor"
        add(f"--compare-{part}", type=Path, action="append", default=[], help=about)
    args = parser.parse_args()
    # A run that is cut short then keeps its results, in order with those of rekindle doctor.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    if args.blocks < 6:
        parser.error("--blocks must be at least 6")
    args.kv_type = args.kv_type or list(ALLOWED_ERROR)
    references = {part: getattr(args, f"compare_{part}") for part in TIMED_PARTS}
    parts = set(args.part or [*PARTS, *(part for part in TIMED_PARTS if references[part])])
    for kv_type in args.kv_type if "doctor" in parts else []:
        run_doctor(kv_type, args)
    models = args.model or list(SMALL_MODELS)
    for name in models:
        wanted = parts & ({"answers", "tenants"} if name == models[-1] else {"answers"})
        if wanted:
            with tempfile.TemporaryDirectory(dir=args.disk) as folder:
                check_model(name, Path(folder), args, wanted)
    if "families" in parts:
        with tempfile.TemporaryDirectory(dir=args.disk) as folder:
            check_families(Path(folder), args.kv_type, args.blocks)
    for part in TIMED_PARTS:
        if part in parts:
            time_kernels(part, references[part])
    print("All checks passed.")


if __name__ == "__main__":
    main()
