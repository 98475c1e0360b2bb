"""`rekindle download` against refusals, faults, proxies and TLS."""

import base64
import contextlib
import os
import select
import socket
import threading
import time

import pytest

from tests.harness.certificates import make_certificate, server_context
from tests.harness.mock_hub import NEEDED, WEIGHTS, HubRequest, MockHub, Origin
from tests.harness.models import files_of


@pytest.fixture
def tls_hub(tmp_path):
    certificate, key = make_certificate(tmp_path, "hub")
    with MockHub(tmp_path, server_context(certificate, key)) as hub:
        hub.env["SSL_CERT_FILE"] = str(certificate)
        yield hub


def cut_short(request, data):
    request.reply(200, data[: len(data) // 2], length=len(data))


def fall_silent(request, data):
    cut_short(request, data)
    request.server.hub.closing.wait()


def flip_a_bit(request, data):
    request.reply(200, bytes([data[0] ^ 1]) + data[1:])


def send_too_much(request, data):
    request.reply(200, data + b"more")


def send_whole(request, data):
    request.reply(200, data)


def be_busy(request, *_):
    request.reply(503, b"Busy")


def limit_rate(headers):
    return lambda request, *_: request.reply(429, b"Too many requests", headers)


@pytest.mark.parametrize(
    "headers",
    [
        {"RateLimit": '"resolvers";r=0;t=2', "RateLimit-Policy": '"fixed window";"api";q=5;w=300'},
        {"RateLimit": '"api"; r=7; t=9000, "resolvers"; r=0; t=2'},
        {"Retry-After": 2},
    ],
)
def test_a_rate_limit_is_waited_out(hub, headers):
    hub.faults[WEIGHTS] = [limit_rate(headers)]
    start = time.monotonic()
    assert files_of(hub.download()) == NEEDED
    assert time.monotonic() - start > 2
    assert "higher with HF_TOKEN; trying again in 3s" in hub.log
    assert len(hub.transfers()) == 2


@pytest.mark.parametrize(
    ("header", "delay"), [('"api";r=0;t=299', "5m"), ("t=-1;;t=1e99,r=,t=\xff", "1s")]
)
def test_the_wait_is_as_long_as_the_hub_says(hub, header, delay):
    hub.intercept = limit_rate({"RateLimit": header})
    with hub.start() as process:
        line = process.stderr.readline()
        process.kill()
    assert line.endswith(f"trying again in {delay}\n")


def test_a_rate_limit_holds_up_neither_a_cached_model_nor_a_hopeless_one(hub):
    folder = hub.download()
    hub.intercept = limit_rate({"RateLimit": '"api";r=0;t=299'})
    assert hub.download() == folder
    assert "using the cached copy" in hub.log
    hub.intercept = limit_rate({"RateLimit": '"api";r=0;t=7199'})
    refusal = hub.refusal(HF_HOME="empty")
    assert "rate limit is used up" in refusal and refusal.endswith("try again in 2h")


def test_an_unknown_model_is_named(hub):
    assert "owner/tniy: no such folder, and no such model" in hub.refusal("owner/tniy")
    assert not list(hub.home.iterdir())


def test_a_gated_model_needs_a_token_which_storage_never_sees(hub):
    hub.token = "secret"
    assert f"gated; ask for access at {hub.api.url}/owner/tiny and set HF_TOKEN" in hub.refusal()
    assert "the account that your token belongs to" in hub.refusal(HF_TOKEN="other")
    assert files_of(hub.download(HF_TOKEN="secret\n")) == NEEDED
    assert [r.headers["Authorization"] for r in hub.requests if r.server is hub.storage] == [None]


def test_the_token_of_a_login_is_used(hub):
    hub.token = "secret"
    (hub.home / "token").write_text("secret\r\n")
    assert files_of(hub.download(HF_HOME=str(hub.home))) == NEEDED


def test_a_bad_token_is_not_shown(hub):
    assert "refused your token" in hub.refusal("owner/private", HF_TOKEN="secret")
    assert "secret" not in hub.log
    assert "control character" in hub.refusal(HF_TOKEN="secret\r\nX-Other: 1")
    assert "secret" not in hub.log


@pytest.mark.parametrize("fault", [cut_short, fall_silent])
def test_a_broken_transfer_resumes(hub, fault):
    hub.faults[WEIGHTS] = [fault]
    assert files_of(hub.download(HF_HUB_DOWNLOAD_TIMEOUT="2")) == NEEDED
    assert hub.transfers()[0] is None
    assert 400_000 < int(hub.transfers()[-1].strip("bytes=-")) <= 500_000


@pytest.mark.parametrize("faults", [[be_busy], [cut_short, send_whole], [flip_a_bit]])
def test_a_passing_fault_is_overcome(hub, faults):
    hub.faults[WEIGHTS] = list(faults)
    assert files_of(hub.download()) == NEEDED
    assert len(hub.transfers()) == 2


@pytest.mark.parametrize("name", [WEIGHTS, "config.json"])
@pytest.mark.parametrize(("fault", "what"), [(flip_a_bit, "hash"), (send_too_much, "size")])
def test_wrong_bytes_never_enter_the_cache(hub, name, fault, what):
    hub.faults[name] = [fault, fault]
    assert f"{name}: what arrived does not have the {what}" in hub.refusal()
    assert not (hub.repo / "snapshots" / hub.commit / name).exists()
    assert files_of(hub.download()) == NEEDED


def test_a_second_download_waits_and_takes_over_from_a_killed_one(hub):
    hub.faults[WEIGHTS] = [fall_silent]
    with hub.start() as first:
        while not any(
            file.stat().st_size > 400_000 for file in hub.repo.glob("blobs/" + "?" * 64 + ".*")
        ):
            assert first.poll() is None
            time.sleep(0.01)
        assert "not in" in hub.refusal(HF_HUB_OFFLINE="1")
        with hub.start() as second:
            assert any("waiting for another download" in line for line in second.stderr)
            first.kill()
            assert files_of(second.communicate()[0].strip()) == NEEDED
    assert [bool(resumed) for resumed in hub.transfers()] == [False, True]


def test_the_cache_serves_while_the_hub_is_down(hub):
    folder = hub.download()
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{not_listening.getsockname()[1]}"
        assert hub.download(HF_ENDPOINT=f"http://{address}/") == folder
        assert f"{address}: Failed to connect" in hub.refusal(
            "owner/other", HF_ENDPOINT=f"http://{address}"
        )
    for hub.intercept in [be_busy, lambda request: request.reply(200, b"<h1>Log in</h1>")]:
        assert hub.download() == folder
        assert "using the cached copy" in hub.log


def test_endless_redirects_end(hub):
    hub.intercept = lambda request: request.reply(302, headers={"Location": "/again"})
    assert "redirects more than" in hub.refusal()


def test_progress_is_a_bar_only_on_a_terminal(hub):
    hub.download(HF_HOME="piped")
    assert "downloading 977 KiB" in hub.log
    assert "\x1b" not in hub.log
    screen, terminal = os.openpty()
    with hub.start(stderr=terminal, TERM="xterm") as process:
        assert process.wait() == 0
    shown = b""
    while select.select([screen], [], [], 0.1)[0]:
        shown += os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert b"\r[" in shown
    assert b"of 977 KiB" in shown


def test_a_certificate_must_be_trusted(tls_hub):
    assert files_of(tls_hub.download()) == NEEDED
    tls_hub.requests.clear()
    tls_hub.download(SSL_CERT_FILE=os.devnull)
    assert "TLS handshake failed" in tls_hub.log
    assert not tls_hub.requests


def test_https_is_never_left_for_http(tls_hub, hub):
    tls_hub.intercept = lambda request: request.reply(302, headers={"Location": hub.api.url})
    assert "from HTTPS to plain HTTP" in tls_hub.refusal()
    assert not hub.requests


class Tunnel(HubRequest):
    """An HTTP proxy that connects only to the mock hub, and records each client's login."""

    def do_CONNECT(self):
        self.server.logins.append(self.headers["Proxy-Authorization"])
        with socket.create_connection(self.server.targets[self.path]) as target:
            self.reply(200)
            upload = threading.Thread(target=self.pump, args=(self.connection, target))
            upload.start()
            self.pump(target, self.connection)
            upload.join()

    @staticmethod
    def pump(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


def test_goes_through_a_proxy_unless_exempt(tls_hub):
    with Origin(Tunnel) as proxy:
        servers = [tls_hub.api, tls_hub.storage]
        proxy.targets = {f"127.0.0.1:{one.server_port}": one.server_address for one in servers}
        proxy.logins = []
        url = proxy.url.replace("//", "//user:p%40ss@")
        assert files_of(tls_hub.download(HTTPS_PROXY=url)) == NEEDED
        tls_hub.download(HTTPS_PROXY=url, NO_PROXY="127.0.0.1")
        login = "Basic " + base64.b64encode(b"user:p@ss").decode()
        assert proxy.logins == [login] * (len(tls_hub.requests) - 1)
        refusal = tls_hub.refusal("owner/other", https_proxy=url.replace("http", "socks5"))
        assert refusal.endswith("https_proxy must look like http://[USER:PASSWORD@]HOST:PORT")
