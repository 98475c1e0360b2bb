"""API keys, the cluster token and TLS."""

import contextlib
import json
import re
import socket
import ssl

import openai
import pytest

from tests.harness.certificates import make_certificate
from tests.harness.completions import ask, placements, random_prompt
from tests.harness.program import run_rekindle
from tests.harness.waiting import PATIENCE_S, wait_for
from tests.harness.web import http

BODY = {"prompt": "Hi", "max_tokens": 1}
KEYS = 'alpha: a-1\n"bêta \\"2\\"": [b-1, 0123]\n'
BETA_LABEL = 'bêta \\"2\\"'


def write(file, content):
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return file


def status_of(process, key):
    return http(f"{process.url}/v1/completions", BODY, key)[0]


def refusal(*flags):
    result = run_rekindle("controller", "--agent", "127.0.0.1:1", "--port", 0, *flags)
    assert result.returncode == 1
    return result.stderr


def test_keys_choose_the_tenant_and_nothing_else_does(cluster, tiny_model, tmp_path):
    token = ("--cluster-token-file", write(tmp_path / "token", "t-1\n"))
    keys = ("--api-keys", write(tmp_path / "keys.yaml", KEYS))
    agent = cluster.agent(tiny_model, *token)
    controller, other = (cluster.controller([agent], *token, *keys) for _ in range(2))
    assert controller.metric("rekindle_requests_total", tenant=BETA_LABEL, code=200) == 0
    wait_for(lambda: 'tenant="alpha"' in agent.get("/metrics"), "the agent to learn the tenants")

    prompt = random_prompt(200, 1)
    first = ask(controller.client_with("b-1"), prompt)
    assert ask(controller.client_with("0123"), prompt).cached == 192
    as_beta = {"tenant": 'bêta "2"', "user": 'bêta "2"'}
    assert ask(controller.client_with("a-1"), prompt, **as_beta).cached == 0
    agent.wait_for_count("rekindle_output_tokens_total", 16, tenant=BETA_LABEL)

    for replica in (controller, other):
        assert len(placements(replica, first, key="b-1")) == 1
        assert http(f"{replica.url}/v1/placements/{first.id}", key="a-1")[0] == 404
    assert http(f"{controller.url}/v1/placements/..%2Fmodels%0d%0a", key="a-1")[0] == 404

    for key in (None, "", "a-2", "t-1"):
        assert status_of(controller, key) == 401
        assert http(f"{controller.url}/v1/models", key=key)[0] == 401
    with pytest.raises(openai.AuthenticationError, match="not valid"):
        ask(controller.client, "Hi")
    assert controller.metric("rekindle_requests_total", code=401) == 5
    assert http(f"{controller.url}/healthz")[0] == 200

    # An agent's own API takes only the cluster token, and no API port serves the cluster's routes.
    assert [status_of(agent, key) for key in (None, "a-1", "t-1")] == [401, 401, 200]
    assert http(f"{controller.url}/cluster", key="a-1")[0] == 404
    assert http(f"{agent.url}/cluster", key="t-1")[0] == 404


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbfalpha: a-1\r\nbeta:\r\n  - b-1\r\n",
        "alpha: a-1\nbeta: b-1".encode("utf-16"),
        b"---\n# Teams\nalpha: 'a-1'  \n\n---\nbeta: [b-1]\n...\n",
        b'{"alpha": "a-1", "beta": ["b-1"]}',
    ],
)
def test_keys_as_editors_save_them(start_server, tiny_model, tmp_path, content):
    server = start_server("--api-keys", write(tmp_path / "keys", content), model=tiny_model)
    assert [status_of(server, key) for key in ("a-1", "b-1", "c-1")] == [200, 200, 401]
    assert server.metric("rekindle_requests_total", tenant="alpha", code=200) == 1


@pytest.mark.parametrize(
    ("flag", "content", "message"),
    [
        ("--api-keys", "", "names no tenant"),
        ("--api-keys", "a:s3cret\n", ':1: expected lines such as "team-a: its-key"'),
        ("--api-keys", "a: s3cret\nb: s3cret\n", ':2: tenants "a" and "b" have the same key'),
        ("--api-keys", "a: s3cret\na: other\n", ':2: tenant "a" is there twice'),
        ("--api-keys", "a: #s3cret\n", ":1: a tenant has no key"),
        ("--api-keys", "a: s3cret, other\n", ":1: a key is empty, or holds a space"),
        ("--api-keys", "a: {key: s3cret}\n", ":1: expected a key or a list of keys"),
        ("--api-keys", "b\xeata: s3cret\n".encode("latin-1"), "not UTF-8"),
        ("--cluster-token-file", "\n", "has 0 lines"),
        ("--cluster-token-file", "s3cret\nb\nc\n", "has 3 lines"),
        ("--cluster-token-file", "\rok\r\ntoken: s3cret\n", ":3: a token holds a space"),
        ("--cluster-token-file", "s3cret\r\n".encode("utf-16"), "UTF-16"),
        ("--metrics-token-file", "", "has 0 lines"),
        ("--tls-cert", "s3cret", "holds no private key in PEM form"),
    ],
)
def test_a_bad_secret_is_explained_and_not_shown(tmp_path, flag, content, message):
    error = refusal(flag, write(tmp_path / "file", content))
    assert message in error and str(tmp_path / "file") in error and "s3cret" not in error


def test_keys_are_read_again_and_a_bad_edit_changes_nothing(start_server, tiny_model, tmp_path):
    file = write(tmp_path / "keys", "alpha: old\n")
    server = start_server("--api-keys", file, model=tiny_model)
    write(file, "alpha: [\n")
    server.wait_for_log("not valid YAML.*keeping what was read before")
    assert status_of(server, "old") == 200
    write(tmp_path / "next", "alpha: []\nbeta: new\n").replace(file)
    wait_for(lambda: status_of(server, "new") == 200, "the new key to work")
    assert status_of(server, "old") == 401


@pytest.mark.parametrize("host", ["0.0.0.0", "::"])
@pytest.mark.parametrize("words", [["serve", "model"], ["controller", "--agent", "127.0.0.1:1"]])
def test_an_open_api_stays_on_loopback(tmp_path, words, host):
    if words[0] == "controller":
        words = [*words, "--cluster-token-file", write(tmp_path / "token", "t-1")]
    result = run_rekindle(*words, "--host", host, "--port", 0)
    assert result.returncode == 1
    assert "--api-keys" in result.stderr and "--open-api" in result.stderr


def on_loopback(process):
    """Makes the tests reach a process that listens on every address through 127.0.0.1."""
    process.url = process.url.replace("0.0.0.0", "127.0.0.1")
    return process


def test_open_api_allows_a_server_without_keys_and_turns_no_keys_off(cluster, tmp_path):
    flags = ("--host", "0.0.0.0", "--open-api")
    keys = ("--api-keys", write(tmp_path / "keys.yaml", KEYS))
    for extra, status in (((), 200), (keys, 401)):
        controller = on_loopback(cluster.controller(["127.0.0.1:1"], *flags, *extra))
        assert http(f"{controller.url}/v1/models")[0] == status
        assert ("the API is open" in controller.log()) == (status == 200)


def test_only_the_metrics_token_shows_tenants_off_loopback(cluster, tiny_model, tmp_path):
    flags = ("--host", "0.0.0.0", "--cluster-token-file", write(tmp_path / "token", "t-1"))
    metrics_token = ("--metrics-token-file", write(tmp_path / "metrics", "m-1\n"))
    agent = on_loopback(cluster.agent(tiny_model, *flags, *metrics_token, "--metrics-port", 0))
    keys = ("--api-keys", write(tmp_path / "keys.yaml", KEYS))
    controller = on_loopback(cluster.controller([f"127.0.0.1:{agent.cluster_port}"], *flags, *keys))
    assert [status_of(controller, key) for key in ("a-1", "b-1", "b-1")] == [200] * 3
    assert status_of(agent, None) == 401

    agent.url = agent.wait_for_log(r"metrics at (\S+)/metrics")[1]
    on_loopback(agent)
    agent.wait_for_count("rekindle_output_tokens_total", 3)
    assert controller.metric("rekindle_requests_total", code=200) == 3
    for process, key in ((agent, None), (controller, None), (controller, "a-1")):
        status, _, page = http(f"{process.url}/metrics", key=key)
        assert status == 200 and b"tenant=" not in page and b"alpha" not in page
    assert [http(f"{agent.url}/metrics", key=key)[0] for key in ("a-1", "t-1")] == [401, 401]
    page = http(f"{agent.url}/metrics", key="m-1")[2].decode()
    assert re.search(r'^rekindle_output_tokens_total{.*tenant="alpha"} 1$', page, re.MULTILINE)


def test_the_cluster_token_rotates_under_a_session(cluster, tiny_model, tmp_path):
    files = [write(tmp_path / "a", b"\xef\xbb\xbfold \r\n"), write(tmp_path / "c", "old")]
    agent = cluster.agent(tiny_model, "--cluster-token-file", files[0])
    controller = cluster.controller([agent], "--cluster-token-file", files[1])
    for step, content in enumerate(("old\nnew\n", "new\nold\n", "new\n"), start=1):
        for process, file in zip((agent, controller), files, strict=True):
            write(file, content)
            wait_for(lambda p=process, n=step: p.log().count(" again") == n, "the file to be read")
            assert status_of(controller, None) == 200
    assert controller.log().count("is connected") == 1
    stranger = cluster.controller([agent], "--cluster-token-file", write(tmp_path / "s", "old"))
    stranger.wait_for_log("it refuses this controller's cluster token")


def answer_after_close_notify(port, context, request):
    """Sends the request and a TLS close_notify, keeps the socket open, and returns the answer."""
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    session = context.wrap_bio(incoming, outgoing, server_hostname="127.0.0.1")
    with socket.create_connection(("127.0.0.1", port), timeout=PATIENCE_S) as raw:
        while session.version() is None:
            try:
                session.do_handshake()
            except ssl.SSLWantReadError:
                raw.sendall(outgoing.read())
                incoming.write(raw.recv(65536))
        session.write(request)
        with pytest.raises(ssl.SSLWantReadError):
            session.unwrap()
        raw.sendall(outgoing.read())
        incoming.write(raw.makefile("rb").read())
    answer = b""
    with contextlib.suppress(ssl.SSLWantReadError, ssl.SSLZeroReturnError):
        while piece := session.read(65536):
            answer += piece
    return answer


def test_tls(cluster, tiny_model, tmp_path):
    certificate, key = make_certificate(tmp_path, "first")
    agent = cluster.agent(tiny_model)
    controller = cluster.controller([agent], "--tls-cert", certificate, "--tls-key", key)
    assert controller.url.startswith("https://")
    trusting = ssl.create_default_context(cafile=certificate)
    client = controller.client.copy(http_client=openai.DefaultHttpxClient(verify=trusting))
    prompt = random_prompt(1500, 1)
    for _ in range(2):
        assert ask(client, prompt, 500).content == ask(agent.client, prompt, 500).content
    large = {"tokens": [500] * 100_000}
    _, _, body = http(f"{controller.url}/detokenize", large, context=trusting)
    assert json.loads(body) == json.loads(http(f"{agent.url}/detokenize", large)[2])

    # A client that closes its sending side still gets its answer.
    port = controller.port
    fields = json.dumps({**BODY, "max_tokens": 50, "stream": True})
    request = f"POST /v1/completions HTTP/1.1\r\ncontent-length: {len(fields)}\r\n\r\n{fields}"
    with socket.create_connection(("127.0.0.1", port)) as raw:
        secured = trusting.wrap_socket(raw, server_hostname="127.0.0.1")
        with secured:
            secured.sendall(request.encode())
            socket.socket.shutdown(secured, socket.SHUT_WR)
            assert b"data: [DONE]" in secured.makefile("rb").read()
    assert b"data: [DONE]" in answer_after_close_notify(port, trusting, request.encode())

    status, _, body = http(controller.url.replace("https", "http") + "/v1/models")
    assert status == 400 and b"this port speaks HTTPS" in body
    with socket.create_connection(("127.0.0.1", port)) as raw:
        raw.sendall(b"\x16\x03\x01\x00\x04junk")
        while raw.recv(100):
            pass

    renewed = make_certificate(tmp_path, "second")
    assert "is not the key of" in refusal("--tls-cert", certificate, "--tls-key", renewed[1])
    locked = make_certificate(tmp_path, "locked", "-passout", "pass:word")
    assert "has a passphrase" in refusal("--tls-cert", locked[0], "--tls-key", locked[1])
    renewed[0].replace(certificate)
    renewed[1].replace(key)
    controller.wait_for_log("first.crt again")
    trusting = ssl.create_default_context(cafile=certificate)
    assert http(f"{controller.url}/v1/models", context=trusting)[0] == 200
