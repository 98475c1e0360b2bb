"""Each limit can be set, refuses by name what is past it, and keeps a server under a memory cap."""

import contextlib
import json
import re
import resource
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.certificates import make_certificate
from tests.harness.models import TOOL_TEMPLATES, with_template
from tests.harness.waiting import PATIENCE_S, wait_for
from tests.harness.web import http

MIB = 2**20
CHAT = "/v1/chat/completions"
LONG_TOKEN = 46778  # It spells 81 bytes.
HELLO = {"role": "user", "content": "Hello"}
ECHO = {"prompt": [LONG_TOKEN] * 2000, "max_tokens": 0, "echo": True, "stream": True}
# The manual promises that reading requests takes no more memory than this.
CAP_BYTES = 1536 * MIB


def chat(**fields):
    return {"messages": [HELLO], "max_tokens": 1, **fields}


def nested(levels):
    return json.loads("[" * levels + "]" * levels)


def post(server, body, path=CHAT, **options):
    """Returns the status, and the message if the response is an error."""
    status, _, text = http(server.url + path, body, **options)
    return status, json.loads(text).get("error", {}).get("message", "")


def connect(server, first_bytes=b"", buffer_bytes=None, tls=None):
    host, port = server.address.split(":")
    client = socket.socket()
    client.settimeout(PATIENCE_S)
    if buffer_bytes:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, buffer_bytes)
        # Small segments make the kernel keep the server's send buffer small too.
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1024)
    client.connect((host, int(port)))
    if tls:
        client = tls.wrap_socket(client, server_hostname=host)
    client.sendall(first_bytes)
    return client


def head(length, path=CHAT):
    return f"POST {path} HTTP/1.1\r\nContent-Length: {length}\r\n\r\n".encode()


@pytest.mark.parametrize("role", ["serve", "controller"])
def test_a_request_at_each_limit_passes_and_one_past_it_does_not(
    role, tiny_model, start_server, cluster
):
    flags = ["--max-body-size=4Ki", "--max-header-size=1Ki", "--max-json-depth=6"]
    flags += ["--max-json-values=100", "--max-messages=3"]
    if role == "serve":
        server = start_server(*flags, model=tiny_model)
    else:
        server = cluster.controller([cluster.agent(tiny_model)], *flags)
    text = json.dumps(chat()).encode()
    for at, past, refusal in [
        (text.ljust(4096), text.ljust(4097), (413, "the body exceeds 4096 bytes")),
        (chat(x=nested(5)), chat(x=nested(6)), (400, "the body is nested more than 6 levels deep")),
        (chat(x=[0] * 93), chat(x=[0] * 94), (400, "the body holds more than 100 JSON values")),
        (
            chat(messages=[HELLO] * 3),
            chat(messages=[HELLO] * 4),
            (400, "messages has 4 entries; the limit is 3"),
        ),
    ]:
        assert post(server, at) == (200, "")
        assert post(server, past) == refusal
    assert post(server, chat(), headers={"x": "a" * 700}) == (200, "")
    assert post(server, chat(), headers={"x": "a" * 1024}) == (431, "the headers exceed 1024 bytes")
    counts = [server.metric("rekindle_http_refusals_total", code=code) for code in (408, 413, 431)]
    assert counts == [0, 1, 1]


def test_limits_can_be_raised(tiny_model, start_server):
    server = start_server("--max-body-size=200Mi", "--max-json-depth=512", model=tiny_model)
    assert post(server, json.dumps(chat()).encode().ljust(150 * MIB)) == (200, "")
    schema = {"type": "null"}
    for _ in range(505):
        schema = {"type": "array", "items": schema}
    shape = {"type": "json_schema", "json_schema": {"name": "deep", "schema": schema}}
    deep = chat(response_format=shape, chat_template_kwargs={"x": nested(510)})
    assert post(server, deep) == (200, "")


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--max-template-steps=5000", "more than 5000 steps"),
        ("--max-template-memory=1Mi", "more than 1 MiB of memory"),
    ],
)
def test_template_work_is_limited(flag, cause, tiny_model, start_server, tmp_path):
    template = "{% for i in range(turns) %}{% set a = 'a' * 1000 %}{% endfor %}Go"
    server = start_server(flag, model=with_template(tiny_model, tmp_path / "model", template))
    assert post(server, chat(chat_template_kwargs={"turns": 2})) == (200, "")
    status, message = post(server, chat(chat_template_kwargs={"turns": 5000}))
    assert status == 400 and cause in message


def test_a_templates_data_is_limited_together(tiny_model, start_server):
    server = start_server("--max-template-memory=1Mi", model=tiny_model)
    assert post(server, chat(chat_template_kwargs={"a": [0] * 511, "b": [0] * 511})) == (200, "")
    assert post(server, chat(chat_template_kwargs={"a": [0] * 511, "b": [0] * 512})) == (
        400,
        "chat_template_kwargs.b takes the chat template's data past 1024 JSON values",
    )


def test_idle_and_slow_clients_are_dropped(tiny_model, start_server):
    server = start_server("--idle-timeout=200ms", "--client-timeout=200ms", model=tiny_model)
    with connect(server) as idle, connect(server, head(100) + b"{") as slow:
        idle.settimeout(20)  # The default timeouts are longer, so only the flags can pass this.
        slow.settimeout(20)
        assert idle.recv(1) == b""
        assert re.match(rb"HTTP/1.1 408 .*arrived too slowly", slow.makefile("rb").read(), re.S)


def test_a_client_past_the_connections_gets_a_429_and_probes_pass(tiny_model, start_server):
    server = start_server("--max-connections=2", model=tiny_model)
    with connect(server, head(100)), connect(server, head(100)):
        status, headers, text = http(server.url + CHAT, chat())
        assert (status, headers["retry-after"]) == (429, "1")
        assert b"all 2 connections are in use" in text
        assert http(server.url + "/healthz")[0] == 200
    wait_for(lambda: post(server, chat()) == (200, ""), "a free connection")


def leave_unread(server, clients, count, tls=None):
    """Adds to the stack `clients` connections that each ask for 4 MB and never read it."""
    echo = json.dumps({**ECHO, "n": 25}).encode()
    for _ in range(count):
        client = connect(server, head(len(echo), "/v1/completions") + echo, 4096, tls)
        assert clients.enter_context(client).recv(12) == b"HTTP/1.1 200"


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_unread_responses_reserve_about_their_limit_and_give_it_back(
    scheme, tiny_model, start_server, tmp_path
):
    flags, tls = [], None
    if scheme == "https":
        certificate, key = make_certificate(tmp_path, "server")
        flags = ["--tls-cert", certificate, "--tls-key", key]
        tls = ssl.create_default_context(cafile=certificate)
    server = start_server("--device-cache=1Mi", "--client-timeout=1h", *flags, model=tiny_model)
    reserved, resident = server.memory_bytes("VmData"), server.memory_bytes("VmRSS")
    with contextlib.ExitStack() as clients:
        leave_unread(server, clients, 100, tls)
        assert (
            200 * MIB < server.memory_bytes("VmData") - reserved < 448 * MIB
        )  # The limit is 256 MiB.
    wait_for(
        lambda: server.memory_bytes("VmRSS") < resident + 128 * MIB, "the memory to be given back"
    )


def filled(start, item, end):
    """Returns a body with as many copies of `item` as the default limit on its size allows."""
    return start + b",".join([item] * ((16 * MIB - 200) // (len(item) + 1))) + end


def test_the_worst_requests_at_once_are_refused_under_a_memory_cap(
    tiny_model, start_server, tmp_path
):
    template = """{% set n = namespace(all=[]) %}{% set text = 'a' * 99999 %}
        {% for i in range(turns or 0) %}{% set n.all = n.all + [text ~ i] %}{% endfor %}"""
    template += (TOOL_TEMPLATES / "hermes.jinja").read_text()
    server = start_server(
        "--device-cache=1Mi", model=with_template(tiny_model, tmp_path / "model", template)
    )
    pid = server.process.pid
    resource.prlimit(pid, resource.RLIMIT_DATA, (server.memory_bytes("VmData") + CAP_BYTES,) * 2)
    resident = server.memory_bytes("VmRSS")

    message = json.dumps(HELLO).encode()
    arguments = b'{"messages":[%s],"chat_template_kwargs":{"x":[' % message
    call = {"id": "1", "function": {"name": "f", "arguments": '{"a":[' + "{}," * 50_000 + "0]}"}}
    calls = json.dumps({"role": "assistant", "tool_calls": [call]}).encode()
    # A body filled with this item is just within the limit on JSON values.
    item = b'{"a":{"b":{"c":{}}},"%s":""}' % (b"d" * 16)
    worst = [
        b"[" * (16 * MIB),
        filled(b'{"x":[', b"0", b"]}"),
        filled(b'{"messages":[', message, b"]}"),
        filled(arguments, item, b"]}}"),
        filled(b'{"messages":[', calls, b"]}"),
        json.dumps(chat(messages=[{"role": "user", "content": "a" * 15 * MIB}])).encode(),
        json.dumps(chat(messages=[{"role": "user", "content": " " * (MIB - 99)}])).encode(),
        filled(
            b'{"messages":[%s],"chat_template_kwargs":{"turns":9999},"x":[' % message, item, b"]}"
        ),
    ]
    for body in worst:
        assert post(server, body)[0] == 400, body[:80]

    def attempt(body):
        assert post(server, body)[0] in (400, 429), body[:80]

    refusal = (400, "echo would repeat more than 4 MiB of text")
    assert post(server, {**ECHO, "n": 128}, "/v1/completions") == refusal
    with contextlib.ExitStack() as clients, ThreadPoolExecutor(24) as pool:
        for _ in range(300):  # Each of these announces a large body and sends one byte of it.
            clients.enter_context(connect(server, head(16 * MIB) + b"{"))
        leave_unread(server, clients, 400)  # Their responses together exceed the cap.
        list(pool.map(attempt, worst * 3))
    wait_for(lambda: post(server, chat()) == (200, ""), "the server to recover")
    wait_for(
        lambda: server.memory_bytes("VmRSS") < resident + 256 * MIB, "the memory to be given back"
    )
