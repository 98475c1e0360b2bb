"""Runs a controller and two agents for each model, under mixed load. One agent of each pair is
stopped or killed again and again, and cache files are damaged. Every token must equal that of a
server with an empty cache, no request may fail or hang, and the memory and descriptors of the
other processes must not grow."""

import argparse
import contextlib
import itertools
import os
import random
import statistics
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from tests.e2e.soak.load import Load, cases_of
from tests.harness.cache_files import FILE_BYTES
from tests.harness.completions import random_prompt
from tests.harness.models import trained_model_folder, write_tiny_model
from tests.harness.processes import LocalCluster, Server
from tests.harness.web import http

# In the last quarter of a run, a process may use this much more than it did in the second quarter.
MEMORY_GROWTH = 1.05
MORE_DESCRIPTORS = 8
# An agent remembers its last requests, for placements and for what the cache learns. The largest of
# those tables is full after 100,000.
REMEMBERED_REQUESTS = 110_000


@dataclass
class Pool:
    name: str
    model: Path
    block_bytes: int
    clients: int
    pause_s: float

    def flags(self, folder):
        """Returns an agent's flags. Every tier is too small for the load, so blocks keep moving."""
        blocks = {"device": 24, "host": 24, "nvme": 96, "shared": 192}
        sizes = [f"--{tier}-cache={count * self.block_bytes}" for tier, count in blocks.items()]
        shared = folder / f"{self.name}-shared"
        shared.mkdir(exist_ok=True)
        names = ["--served-model-name", self.name, f"--pool={self.name}"]
        return [*sizes, *names, f"--shared-dir={shared}", "--request-log=/dev/null"]


def footprint(running):
    """Returns a process's resident bytes and its number of open descriptors."""
    return running.memory_bytes("VmRSS"), len(os.listdir(f"/proc/{running.process.pid}/fd"))


def damage(file, draw):
    with contextlib.suppress(FileNotFoundError), file.open("r+b") as opened:
        at = draw.randrange(max(1, os.fstat(opened.fileno()).st_size))
        match draw.randrange(3):
            case 0:
                file.unlink()
            case 1:
                opened.truncate(at)
            case 2:
                byte = os.pread(opened.fileno(), 1, at) or b"\0"
                os.pwrite(opened.fileno(), bytes([byte[0] ^ 1 << draw.randrange(8)]), at)


class Soak:
    """Each pool has a steady agent, whose footprint is watched, and a victim that is restarted."""

    def __init__(self, pools, cluster):
        self.pools, self.cluster, self.folder = pools, cluster, cluster.folder
        self.draw = random.Random(0)
        self.cases = {pool.name: self._learn_answers(pool) for pool in pools}
        self.steady = {pool.name: self._agent(pool) for pool in pools}
        self.victims = {pool.name: self._agent(pool) for pool in pools}
        agents = [*self.steady.values(), *self.victims.values()]
        self.controller = cluster.controller(agents, "--request-log=/dev/null")
        self.controller.wait_for_engines(len(agents))
        self.load = Load(self.controller.url)
        self.watched = {"controller": self.controller, **self.steady}
        self.samples = {name: [] for name in self.watched}

    def _agent(self, pool, *flags, home=None):
        return self.cluster.agent(pool.model, *pool.flags(self.folder), *flags, home=home)

    def _learn_answers(self, pool):
        flags = ("--host-cache=0", "--nvme-cache=0", "--served-model-name", pool.name)
        with Server(pool.model, self.cluster.new_home(), *flags) as server:
            return cases_of(pool.name, server.url)

    def fill_tables(self, pool):
        """Fills an agent's bounded tables, whose growth would look like a leak or hide one."""
        agent, seeds = self.steady[pool.name], itertools.count()
        while agent.metric("rekindle_output_tokens_total") < REMEMBERED_REQUESTS:
            prompts = [random_prompt(65, next(seeds))] * 128
            body = {"model": pool.name, "prompt": prompts, "max_tokens": 1, "temperature": 0}
            assert http(f"{self.controller.url}/v1/completions", body)[0] == 200

    def _restart(self, pool):
        victim = self.victims[pool.name]
        assert victim.process.poll() is None, victim.log()
        # The restart should break a stream, so this waits a while for one to be running.
        deadline = time.monotonic() + 5
        while not victim.metric("rekindle_requests_running") and time.monotonic() < deadline:
            time.sleep(0.005)
        gently = self.draw.random() < 0.3
        victim.stop() if gently else victim.kill()
        self.load.count("agents stopped" if gently else "agents killed")
        port = f"--cluster-port={victim.cluster_port}"
        self.victims[pool.name] = self._agent(pool, port, home=victim.home)

    def _damage_files(self):
        walk = os.walk(self.folder)
        files = [Path(top, name) for top, _, names in walk for name in names if name[-3:] == ".kv"]
        for file in self.draw.sample(files, min(2, len(files))):
            damage(file, self.draw)
            self.load.count("files damaged")

    def run(self, seconds, restart_every_s):
        clients = [
            threading.Thread(
                target=self.load.run_client, args=(self.cases[pool.name], pool.pause_s, seed)
            )
            for pool in self.pools
            for seed in range(pool.clients)
        ]
        for client in clients:
            client.start()
        try:
            end = time.monotonic() + seconds
            restart = time.monotonic() + restart_every_s
            while time.monotonic() < end:
                time.sleep(1)
                self._damage_files()
                for name, running in self.watched.items():
                    self.samples[name].append(footprint(running))
                if time.monotonic() > restart:
                    self._restart(self.draw.choice(self.pools))
                    restart = time.monotonic() + restart_every_s
        finally:
            self.load.stopping.set()
            for client in clients:
                client.join()
        for agent in [*self.steady.values(), *self.victims.values()]:
            agent.wait_until_idle()
        for agent in self.steady.values():
            found = agent.cache_errors(reason="corrupt")
            self.load.count("corrupt files noticed", int(found))
        self.load.count("streams moved", int(self.controller.metric("rekindle_failovers_total")))

    def report_growth(self):
        """Prints each quarter's median footprints, and returns whether they stayed flat."""
        flat = True
        for name, samples in self.samples.items():
            size = len(samples) // 4
            quarters = [samples[i * size : (i + 1) * size] for i in range(4)]
            memory, files = (
                [statistics.median(sample[i] for sample in quarter) for quarter in quarters]
                for i in (0, 1)
            )
            print(f"{name}: MB", *(f"{m / 1e6:.1f}" for m in memory), "and descriptors", *files)
            flat &= memory[3] <= memory[1] * MEMORY_GROWTH
            flat &= files[3] <= files[1] + MORE_DESCRIPTORS
        return flat


def main():

    parser = argparse.ArgumentParser("scripts/soak", description=__doc__)
    parser.add_argument("--minutes", type=int, default=30, choices=range(1, 10_000), metavar="N")
    minutes = parser.parse_args().minutes
    model = trained_model_folder()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name, LocalCluster(Path(name)) as cluster:
        folder = Path(name)
        # The tiny model answers at once, so it takes enough requests for a small leak to show.
        write_tiny_model(folder / "tiny", model)
        pools = [
            Pool("real", model, block_bytes=FILE_BYTES, clients=3, pause_s=5),
            Pool("tiny", folder / "tiny", block_bytes=8192, clients=8, pause_s=0.25),
        ]
        soak = Soak(pools, cluster)
        soak.fill_tables(pools[1])
        print("The tables are full.", flush=True)
        soak.run(60 * minutes, restart_every_s=15)
        print(", ".join(f"{count:,} {what}" for what, count in sorted(soak.load.counts.items())))
        flat = soak.report_growth()
    print(f"{len(soak.load.failures)} failures", *soak.load.failures[:20], sep="\n")
    if not flat:
        print("Memory or descriptors grew.")
    tried = soak.load.counts["streams moved"] and soak.load.counts["corrupt files noticed"]
    if not tried:
        print("The faults met no stream or no read; run it for longer.")
    return 0 if flat and tried and not soak.load.failures else 1


if __name__ == "__main__":
    sys.exit(main())
