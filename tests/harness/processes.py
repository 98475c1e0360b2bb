"""Runs the real `rekindle serve`, `agent` and `controller`, and observes them."""

import contextlib
import functools
import json
import os
import re
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

from tests.harness.metrics import series_values
from tests.harness.program import BINARY
from tests.harness.waiting import PATIENCE_S, wait_for
from tests.harness.web import http

# The name under which a server offers its model, unless its flags give another.
MODEL = "smol"
# These flags leave a server no cache below its device's memory.
NO_LOWER_TIERS = ("--host-cache", 0, "--nvme-cache", 0)
# Each of these caches holds 2,880 tokens of the trained model. Larger ones slow every start.
SMALL_FOOTPRINT = ("--threads", 1, "--device-cache", "64Mi", "--host-cache", "64Mi")
# Benchmarks pass this flag, so that they do not time the writing of a log file.
NO_REQUEST_LOG = "--request-log=/dev/null"
# A model of many gigabytes takes minutes to load.
START_TIMEOUT_S = 900


def memory_bytes(pid: int, field: str) -> int:
    """Returns a size from /proc/PID/status, such as VmRSS."""
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(re.findall(rf"{field}:\s*(\d+) kB", status)[0])


def serve_words(model: Path | str, *flags: object, verb: str = "serve") -> list[object]:
    """Returns the arguments that serve `model` on the CPU. The last of a repeated flag wins."""
    return [verb, model, "--device", "cpu", "--port", 0, *flags]


class Process:
    """A running command that serves the API. The constructor returns once it is serving.

    Its logs and its default caches are in the folder `home`, so a second process with the same
    `home` is a restart. Leaving a `with` block stops it gracefully.
    """

    def __init__(self, words: Iterable[object], home: Path) -> None:
        self.home = home
        self._log = home / f"serve-{time.monotonic_ns()}.log"
        self._requests = self._log.with_suffix(".jsonl")
        with self._log.open("w") as log, self._requests.open("w") as requests:
            self.process = subprocess.Popen(
                list(map(str, words)),
                stdout=requests,
                stderr=log,
                env={**os.environ, "XDG_CACHE_HOME": str(home)},
            )
        try:
            serving = r"(?:serving .*|routing) at (http\S+)/v1"
            self.url = self.wait_for_log(serving, START_TIMEOUT_S)[1]
        except BaseException:
            self.kill()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        self.process.wait()

    def stop(self) -> None:
        """Sends SIGTERM, and checks that the process exits with status 0."""
        self.process.terminate()
        assert self.process.wait(PATIENCE_S) == 0, self.log()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    @property
    def address(self) -> str:
        """The API's address, as HOST:PORT."""
        return self.url.partition("://")[2]

    @property
    def port(self) -> int:
        return int(self.url.rpartition(":")[2])

    @functools.cached_property
    def client(self) -> Any:
        """OpenAI's client, for a server that needs no key. It never retries."""
        import openai  # The benchmarks run without this package, and never come here.

        url = f"{self.url}/v1"
        return openai.OpenAI(base_url=url, api_key="none", max_retries=0, timeout=PATIENCE_S)

    def client_with(self, key: str) -> Any:
        return self.client.copy(api_key=key)

    def get(self, path: str) -> str:
        with urllib.request.urlopen(self.url + path) as response:
            return response.read().decode()

    def post(self, path: str, body: object) -> Any:
        """Returns the JSON of the response, which must be a success."""
        status, _, text = http(self.url + path, body)
        assert status == 200, text
        return json.loads(text)

    def log(self) -> str:
        """Returns the lines so far. A thread writes them, so the newest may be missing.

        The lines of the start-up are all there, and so is everything once the process has stopped.
        """
        return self._log.read_text()

    def wait_for_log(self, pattern: str, timeout_s: float = PATIENCE_S) -> re.Match[str]:
        def find() -> re.Match[str] | None:
            has_ended = self.process.poll() is not None
            found = re.search(pattern, self.log())
            assert found or not has_ended, self.log()
            return found

        return wait_for(find, f"the log to show {pattern}", timeout_s, longest_pause_s=0.02)

    def record_of(self, request_id: str) -> dict[str, Any]:
        """Waits for the request's line in the request log, and checks that there is only one."""

        def find() -> list[dict[str, Any]]:
            lines = self._requests.read_text().split("\n")[:-1]
            return [line for line in map(json.loads, lines) if line["id"] == request_id]

        (record,) = wait_for(find, "the request's line")
        return record

    def metric(self, name: str, **labels: object) -> float:
        """Returns the sum of the series that have these labels. There must be at least one."""
        values = series_values(self.get("/metrics"), name, **labels)
        assert values, f"no {name} with {labels}"
        return sum(values)

    def wait_for_count(self, name: str, count: float, **labels: object) -> None:
        """Waits for a counter that may lag the response, and checks that it stops at `count`.

        An agent's token counters lag, because a controller sends the counts apart from the answer.
        """

        def reached() -> bool:
            return sum(series_values(self.get("/metrics"), name, **labels)) >= count

        wait_for(reached, f"{name} with {labels} to reach {count}")
        assert self.metric(name, **labels) == count

    def prompt_tokens_from(self, source: str) -> float:
        """Returns how many prompt tokens came from a cache tier, or from the source "computed"."""
        return self.metric("rekindle_prompt_tokens_total", source=source)

    def transferred_bytes(self, source: str, target: str) -> float:
        return self.metric("rekindle_transfer_bytes_total", **{"from": source, "to": target})

    def cache_errors(self, **labels: str) -> float:
        return self.metric("rekindle_cache_errors_total", **labels)

    def cache_errors_other_than(self, **labels: str) -> float:
        """Counts from one scrape, so that errors which are still happening cannot skew it."""
        page, name = self.get("/metrics"), "rekindle_cache_errors_total"
        return sum(series_values(page, name)) - sum(series_values(page, name, **labels))

    def memory_bytes(self, field: str) -> int:
        return memory_bytes(self.process.pid, field)

    def wait_until_idle(self) -> None:
        gauges = (
            "rekindle_requests_running",
            "rekindle_requests_waiting",
            "vllm:kv_cache_usage_perc",
        )
        wait_for(lambda: not any(map(self.metric, gauges)), "the gauges to return to zero")


class Server(Process):
    """`rekindle serve`. A `launcher` is a command that runs it, such as `prlimit --nofile=64`."""

    VERB = "serve"

    def __init__(
        self, model: Path, home: Path, *flags: object, launcher: Sequence[object] = ()
    ) -> None:
        name = () if "--served-model-name" in flags else ("--served-model-name", MODEL)
        words = serve_words(model, *flags, *name, verb=self.VERB)
        super().__init__([*launcher, BINARY, *words], home)


class Agent(Server):
    """`rekindle agent`, with one thread and small caches so that many fit on a machine."""

    VERB = "agent"

    def __init__(
        self, model: Path, home: Path, *flags: object, launcher: Sequence[object] = ()
    ) -> None:
        flags = ("--cluster-port", 0, *SMALL_FOOTPRINT, *flags)
        super().__init__(model, home, *flags, launcher=launcher)
        self.cluster_url = self.wait_for_log(r"cluster port at (\S+)")[1]
        # A controller's logs, headers and placements call the agent by this name.
        self.name = self.cluster_url.removeprefix("http://")
        self.cluster_port = int(self.name.rpartition(":")[2])


class Controller(Process):
    """`rekindle controller`, in front of running agents or of the URLs of cluster ports."""

    def __init__(self, agents: Iterable[Agent | str], home: Path, *flags: object) -> None:
        urls = [one if isinstance(one, str) else one.cluster_url for one in agents]
        words = [BINARY, "controller", "--port", 0, *(f"--agent={url}" for url in urls), *flags]
        super().__init__(words, home)

    def wait_for_engines(self, count: int) -> None:
        wait_for(lambda: self.metric("rekindle_ready_engines") == count, f"{count} engines")


class LocalCluster(contextlib.ExitStack):
    """Starts agents and controllers, and kills them when its `with` block ends.

    Each process gets a new home under `folder`, so they share no cache unless their flags say so.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder

    def new_home(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def agent(
        self, model: Path, *flags: object, home: Path | None = None, launcher: Sequence[object] = ()
    ) -> Agent:
        agent = Agent(model, home or self.new_home(), *flags, launcher=launcher)
        self.callback(agent.kill)
        return agent

    def controller(self, agents: Iterable[Agent | str], *flags: object) -> Controller:
        controller = Controller(agents, self.new_home(), *flags)
        self.callback(controller.kill)
        return controller


def named_first(agents: Iterable[Agent], name: str) -> list[Agent]:
    """Returns the agent of that name, followed by the others."""
    return sorted(agents, key=lambda agent: agent.name != name)
