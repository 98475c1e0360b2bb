"""What an eavesdropper or an impostor gets from the traffic of a cluster.

The `openssl` program plays the other side, with keys derived here as the manual says.
"""

import contextlib
import hmac
import re
import socket
import socketserver
import subprocess
import threading

import pytest

from tests.harness.certificates import make_certificate, server_context
from tests.harness.completions import Stream, ask
from tests.harness.waiting import PATIENCE_S, wait_for
from tests.harness.web import http

TOKEN = "the-token-of-this-cluster"


def psk_flags(token, identity_of=None):
    identity = hmac.digest(b"rekindle cluster identity", (identity_of or token).encode(), "sha256")
    key = hmac.digest(b"rekindle cluster key", token.encode(), "sha256")
    return ["-tls1_3", "-psk_identity", identity.hex(), "-psk", key.hex()]


def openssl_get(agent, path, flags, bearer=TOKEN):
    request = f"GET {path} HTTP/1.0\r\nAuthorization: Bearer {bearer}\r\n\r\n"
    words = ["openssl", "s_client", "-brief", "-ign_eof", "-connect", agent.name, *flags]
    return subprocess.run(words, input=request.encode(), capture_output=True, timeout=PATIENCE_S)


@contextlib.contextmanager
def openssl_server(folder, flags):
    """Serves the files of `folder`, each of which is a whole response, and yields its address."""
    words = ["openssl", "s_server", "-accept", "127.0.0.1:0", "-nocert", "-HTTP", *flags]
    with subprocess.Popen(words, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield next(line for line in process.stdout if line.startswith("ACCEPT")).split()[1]
        finally:
            process.kill()


@contextlib.contextmanager
def listening(handle):
    """Calls `handle` with each connection, on a thread of its own. Yields the address."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError):
                handle(self.request)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def recording_relay(agent, recordings):
    """Relays to the agent's cluster port, and adds each direction's bytes to `recordings`."""

    def copy(source, target):
        recordings.append(recording := bytearray())
        with contextlib.suppress(OSError):
            while piece := source.recv(65536):
                recording += piece
                target.sendall(piece)
            target.shutdown(socket.SHUT_WR)

    def handle(client):
        with socket.create_connection(("127.0.0.1", agent.cluster_port)) as upstream:
            threading.Thread(target=copy, args=(client, upstream), daemon=True).start()
            copy(upstream, client)

    return listening(handle)


def complaints(process):
    return re.findall(r" (?:warning|error) (.*)", process.log())


@pytest.fixture
def token_flags(tmp_path):
    (tmp_path / "token").write_text(TOKEN)
    return ("--cluster-token-file", tmp_path / "token")


def test_a_relay_records_nothing_in_the_clear(cluster, trained_model, tmp_path, token_flags):
    flags = ("--max-num-seqs", 1, "--max-queue", 1, "--slo-ttft", "60s", *token_flags)
    holder = cluster.agent(trained_model, *flags, "--nvme-dir", tmp_path / "kv")
    puller = cluster.agent(trained_model, *flags)
    # Protocol Buffers write a token below 128 as that one byte.
    text = b"This is the private text of a prompt, which fills one block and a bit."
    direct = holder.client_with(TOKEN)
    cold = ask(direct, list(text), 2, cache_salt="a private salt")
    (block,) = wait_for(lambda: list(tmp_path.glob("kv/**/*.kv")), "the block")
    kv = block.read_bytes()[4096:]

    # With the holder's place and queue full, the other agent gets the request and pulls the block.
    _busy = [Stream(direct, "Once", 4000) for _ in range(2)]
    recordings = []
    with recording_relay(holder, recordings) as one, recording_relay(puller, recordings) as other:
        controller = cluster.controller([f"http://{one}", f"http://{other}"], *token_flags)
        answer = ask(controller.client, list(text), 2, cache_salt="a private salt")
    assert (answer.agent, answer.content) == (other, cold.content)
    puller.wait_for_count("rekindle_prompt_tokens_total", 64, source="peer")

    recorded = b"".join(recordings)
    for secret in (TOKEN.encode(), b"/cluster", b"a private salt", text[:32], kv[:32], kv[-32:]):
        assert secret not in recorded


def test_an_agent_lets_in_only_those_with_the_token(cluster, tiny_model, token_flags):
    agent = cluster.agent(tiny_model, *token_flags)
    member = openssl_get(agent, "/cluster", psk_flags(TOKEN))
    assert member.stdout.startswith(b"HTTP/1.1 200")
    assert b"TLSv1.3" in member.stderr and b"Temp Key: ECDH" in member.stderr
    # A connection that was made with a token is of no use once that token has been withdrawn.
    for path in ("", "/v1/blocks/0", "/v1/placements/x", "/v1/sessions/new/x"):
        refused = openssl_get(agent, f"/cluster{path}", psk_flags(TOKEN), bearer="withdrawn")
        assert refused.stdout.startswith(b"HTTP/1.1 401")

    overheard_identity = psk_flags("a guess", identity_of=TOKEN)
    for flags in ([], ["-tls1_2"], psk_flags(""), psk_flags("a guess"), overheard_identity):
        assert openssl_get(agent, "/cluster", flags).stdout == b""
    for _ in range(2):
        status, _, body = http(f"{agent.cluster_url}/cluster", key=TOKEN)
        assert status == 400 and b"speaks only TLS; upgrade" in body
    agent.stop()
    assert complaints(agent) == [
        "the cluster port refused 127.0.0.1: it does not have this agent's cluster token",
        "the cluster port refused 127.0.0.1: it speaks plain HTTP; if it is a controller or an "
        "agent, upgrade it",
    ]


def test_a_controller_tells_an_impostor_nothing(cluster, tmp_path, token_flags):
    plain_bytes, decrypted, handshakes = [], [], []

    def answer_in_plain_http(client):
        plain_bytes.append(client.recv(65536))
        client.sendall(b"HTTP/1.1 400 Bad Request\r\ncontent-length: 0\r\n\r\n")
        plain_bytes.append(client.recv(65536))

    certificate, key = make_certificate(tmp_path, "impostor")
    context = server_context(certificate, key)

    def show_a_certificate(client):
        handshakes.append(client)
        with context.wrap_socket(client, server_side=True) as secured:
            decrypted.append(secured.recv(65536))

    with (
        pytest.MonkeyPatch.context() as environment,
        listening(answer_in_plain_http) as plain,
        listening(show_a_certificate) as certified,
        openssl_server(tmp_path, psk_flags("a guess", identity_of=TOKEN)) as guessing,
    ):
        environment.setenv("SSL_CERT_FILE", str(certificate))  # Even a trusted one must fail.
        controller = cluster.controller([plain, certified, guessing], *token_flags)
        wait_for(lambda: len(handshakes) >= 3, "the controller to try again")
        controller.stop()
    assert plain_bytes and TOKEN.encode() not in b"".join(plain_bytes)
    assert not decrypted
    reasons = [line.split(" is out of service: ") for line in complaints(controller)]
    assert len(reasons) == 3
    assert "does not speak TLS" in dict(reasons)[f"agent {plain}"]
    assert "shows a certificate" in dict(reasons)[f"agent {certified}"]
    assert "refuses this controller's cluster token" in dict(reasons)[f"agent {guessing}"]


def test_an_agent_of_another_protocol_version_is_left_out(cluster, tmp_path):
    # This is an agent's description of itself in Protocol Buffers, with the versions 7 and 8.
    description = b"\x0a\x02\x07\x08\x12\x01b\x22\x01m\x2a\x01i"
    (tmp_path / "cluster").write_bytes(b"HTTP/1.0 200 OK\r\n\r\n" + description)
    with openssl_server(tmp_path, psk_flags("")) as future:
        cluster.controller([future]).wait_for_log("protocol version 7 and 8 and this controller 1")
