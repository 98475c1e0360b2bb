"""Logs that nobody reads, and the signals that a server meets."""

import fcntl
import json
import os
import pty
import re
import select
import signal
import socket
import subprocess

import pytest

from tests.harness.completions import ask
from tests.harness.processes import MODEL
from tests.harness.program import BINARY
from tests.harness.waiting import PATIENCE_S, wait_for
from tests.harness.web import http


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture
def start_controller():
    """Starts a controller with both outputs on a given descriptor. Returns its process and URL."""
    started = []

    def start(output, *flags):
        port = free_port()
        # The tests themselves may run under nohup, which a child would inherit.
        words = ["env", "--default-signal=HUP", BINARY, "controller", "--port", port, *flags]
        started.append(subprocess.Popen(list(map(str, words)), stdout=output, stderr=output))
        return started[-1], f"http://127.0.0.1:{port}"

    yield start
    for process in started:
        process.kill()
        process.wait()


def wait_until_ready(url):
    def is_ready():
        try:
            return http(f"{url}/readyz")[0] == 200
        except OSError:
            return False

    wait_for(is_ready, "the controller")


def complete(url):
    return http(f"{url}/v1/completions", {"model": MODEL, "prompt": "Hi", "max_tokens": 1})[0]


@pytest.fixture
def full_pipe():
    reader, writer = os.pipe()
    os.write(writer, b"\n" * fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ))
    yield writer
    os.close(reader)
    os.close(writer)


def test_an_unread_pipe_stops_neither_serving_nor_an_exit(
    cluster, tiny_model, start_controller, full_pipe
):
    agents = [cluster.agent(tiny_model) for _ in range(2)]
    flags = [f"--agent={agent.cluster_url}" for agent in agents]
    controller, url = start_controller(full_pipe, *flags)
    failing, _ = start_controller(full_pipe, *flags, "--api-keys", "/no/such/file")
    wait_until_ready(url)
    assert complete(url) == 200
    agents[0].kill()
    assert complete(url) == 200
    controller.terminate()
    assert (controller.wait(PATIENCE_S), failing.wait(PATIENCE_S)) == (0, 1)


def test_lines_for_a_closed_pipe_are_counted(cluster, tiny_model, start_controller):
    reader, writer = os.pipe()
    os.close(reader)
    _, url = start_controller(writer, f"--agent={cluster.agent(tiny_model).cluster_url}")
    os.close(writer)
    wait_until_ready(url)
    assert complete(url) == 200
    for name in (b"rekindle_log_lost_total", b"rekindle_request_log_lost_total"):
        counted = re.compile(name + rb"{.*} [1-9]")
        wait_for(lambda c=counted: c.search(http(f"{url}/metrics")[2]), name)


def test_sighup_reopens_the_request_log_and_stops_nothing(start_server, tiny_model, tmp_path):
    folder = tmp_path / "logs"
    folder.mkdir()
    log = folder / "requests"
    server = start_server("--request-log", log, model=tiny_model)

    def check_next_line_goes_to(file):
        answer = ask(server.client, "Hi", 1)
        wait_for(lambda: answer.id in file.read_text(), f"a line in {file}")

    for turn, number in enumerate((signal.SIGHUP, signal.SIGUSR1), start=1):
        rotated = log.rename(folder / f"requests.{turn}")
        check_next_line_goes_to(rotated)
        server.process.send_signal(number)
        wait_for(
            lambda n=turn: server.log().count("reopened the request log") == n, "the reopening"
        )
        check_next_line_goes_to(log)

    moved = folder.rename(tmp_path / "moved")
    for number in (signal.SIGUSR2, signal.SIGPIPE, signal.SIGXFSZ, signal.SIGHUP):
        server.process.send_signal(number)
    server.wait_for_log("No such file or directory; keeping the file that is open")
    check_next_line_goes_to(moved / "requests")
    server.stop()
    assert len([json.loads(line) for line in (moved / "requests").read_text().splitlines()]) == 2


def test_closing_its_terminal_stops_a_server_in_good_order(start_controller):
    window, terminal = pty.openpty()
    controller, url = start_controller(terminal, "--agent=127.0.0.1:1")
    os.close(terminal)
    wait_until_ready(url)
    controller.send_signal(signal.SIGHUP)
    shown = b""
    while b"it is not reopened" not in shown:
        assert select.select([window], [], [], PATIENCE_S)[0]
        shown += os.read(window, 4096)
    assert http(f"{url}/readyz")[0] == 200

    os.close(window)
    for _ in range(2):  # When a terminal closes, both the kernel and the shell send SIGHUP.
        controller.send_signal(signal.SIGHUP)
    assert controller.wait(PATIENCE_S) == 0


def test_a_clients_text_reaches_no_log_header_or_metric(start_server, tiny_model, tmp_path):
    server = start_server("--request-log", tmp_path / "requests", model=tiny_model)
    text = 'PRIVATE"\r\nx-forged: 1\n\x1b[2J'
    extras = [{"model": text}, {"response_format": {"type": text}}]
    extras.append(dict.fromkeys(("user", "cache_salt", "prompt_cache_key", "stop"), text))
    answers = [
        http(f"{server.url}/v1/completions", {"prompt": text, "max_tokens": 2, **extra})
        for extra in extras
    ]
    assert [status for status, _, _ in answers] == [404, 400, 200]
    seen = server.get("/metrics") + "".join(str(headers) for _, headers, _ in answers)
    server.stop()
    lines = (tmp_path / "requests").read_text()
    assert lines.count("\n") == 3
    assert "PRIVATE" not in seen + lines + server.log()
