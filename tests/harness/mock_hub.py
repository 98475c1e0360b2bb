"""A Hugging Face hub on a local address, with a second origin that stores its large files."""

import hashlib
import json
import os
import ssl
import subprocess
import threading
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, unquote, urlsplit

from tests.harness.program import BINARY
from tests.harness.waiting import PATIENCE_S

HUB_MODEL = "owner/tiny"
WEIGHTS = "model.safetensors"
# The repository has the files that serving needs, and others that a download must leave out.
NEEDED = {
    "config.json": b'{"model_type": "llama"}',
    "tokenizer.json": b'{"model": {}}',
    "tokenizer_config.json": b"{}",
    "generation_config.json": b"{}",  # Its content is the previous file's, so they share a blob.
    "chat_template.jinja": b"",
    WEIGHTS: hashlib.shake_128().digest(1_000_000),
}
UNNEEDED = {"README.md": b"Hello", "pytorch_model.bin": b"pickle", "onnx/model.onnx": b"graph"}


def blob_name(name: str, data: bytes) -> str:
    """Returns the hash by which the hub names a file: SHA-256 for weights, and else git's own."""
    if name.endswith(".safetensors"):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest()


class Origin(ThreadingHTTPServer):
    """An HTTP server on a free port, which serves from its own thread until its `with` ends."""

    hub: "MockHub"

    def __init__(
        self,
        handler: type["HubRequest"],
        tls: ssl.SSLContext | None = None,
        host: str = "127.0.0.1",
    ) -> None:
        super().__init__((host, 0), handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://{host}:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class HubRequest(BaseHTTPRequestHandler):
    server: Origin

    def do_GET(self) -> None:
        self.route = unquote(urlsplit(self.path).path)
        self.server.hub.handle(self)

    do_HEAD = do_GET

    def reply(
        self,
        status: int,
        body: bytes = b"",
        headers: Mapping[str, object] | None = None,
        length: int | None = None,
    ) -> None:
        """`length` announces another size than the body's. A header that is None is left out."""
        self.send_response(status)
        headers = {"Content-Length": len(body) if length is None else length, **(headers or {})}
        for name, value in headers.items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_: object, **__: object) -> None:
        pass


class MockHub:
    """Serves one model, and runs the program against itself with `home` as the user's home."""

    def __init__(
        self,
        home: Path,
        tls: ssl.SSLContext | None = None,
        host: str = "127.0.0.1",
        model: str = HUB_MODEL,
    ) -> None:
        self.home, self.model = home, model
        self.files = NEEDED | UNNEEDED
        self.commit = "a" * 40
        self.revisions = {"main"}
        self.token: str | None = None  # If it is set, only requests that bear it get the files.
        self.bare_mirror = False  # If it is set, responses give neither hashes nor sizes.
        # For a file's name, each function answers one GET in turn, given the file's true bytes.
        self.faults: dict[str, list[Callable[[HubRequest, bytes], None]]] = {}
        # If it is set, this function answers every request in the hub's place.
        self.intercept: Callable[[HubRequest], None] | None = None
        self.requests: list[HubRequest] = []
        self.closing = threading.Event()
        self.api, self.storage = (Origin(HubRequest, tls, host) for _ in range(2))
        self.api.hub = self.storage.hub = self
        self.env = {"HF_ENDPOINT": self.api.url, "HOME": str(home), "PATH": os.environ["PATH"]}
        self.repo = home / f".cache/huggingface/hub/models--{model.replace('/', '--')}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.closing.set()
        self.api.__exit__()
        self.storage.__exit__()

    def start(
        self, *args: str, verb: str = "download", stderr: int = subprocess.PIPE, **env: str
    ) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [BINARY, verb, *(args or [self.model])],
            cwd=self.home,
            env=self.env | env,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
        )

    def run(self, *args: str, **env: Any) -> tuple[int, str]:
        """Returns the program's exit status and output, and keeps its log in `self.log`."""
        with self.start(*args, **env) as process:
            try:
                out, self.log = process.communicate(timeout=PATIENCE_S)
            finally:
                process.kill()
        return process.returncode, out

    def download(self, *args: str, **env: str) -> Path:
        code, out = self.run(*args, **env)
        assert code == 0, self.log
        return Path(out.removesuffix("\n"))

    def refusal(self, *args: str, **env: str) -> str:
        """Checks that the program fails, and returns the last line of its log."""
        assert self.run(*args, **env) == (1, ""), self.log
        return self.log.splitlines()[-1]

    def transfers(self, name: str = WEIGHTS) -> list[str | None]:
        """Returns the Range header of each request that was for the file's bytes."""
        return [
            request.headers["Range"]
            for request in self.requests
            if request.command == "GET" and request.route == f"/bytes/{name}"
        ]

    def handle(self, request: HubRequest) -> None:
        self.requests.append(request)
        route, name = request.route, request.route.rsplit("/", 1)[1]
        if self.intercept:
            self.intercept(request)
        elif route.startswith("/bytes/"):
            self.send_bytes(request, name)
        elif route.startswith(f"/api/models/{self.model}/revision/"):
            self.send_listing(request, route.split("/revision/")[1])
        elif route.startswith(f"/{self.model}/resolve/"):
            self.redirect_to_bytes(request, name)
        else:
            request.reply(401, headers={"X-Error-Message": "Invalid username or password."})

    def send_listing(self, request: HubRequest, revision: str) -> None:
        if revision not in self.revisions | {self.commit}:
            return request.reply(404, headers={"X-Error-Code": "RevisionNotFound"})
        siblings = [{"rfilename": name} for name in self.files]
        request.reply(200, json.dumps({"sha": self.commit, "siblings": siblings}).encode())

    def redirect_to_bytes(self, request: HubRequest, name: str) -> None:
        if self.token and request.headers["Authorization"] != f"Bearer {self.token}":
            return request.reply(401, b"Gated", {"X-Error-Code": "GatedRepo"})
        if name not in self.files:
            return request.reply(404, headers={"X-Error-Code": "EntryNotFound"})
        if self.bare_mirror or not name.endswith(".safetensors"):
            return request.reply(
                307, b"Moved", {"Location": f"/bytes/{quote(name)}?etag=%22a%2Fb%22"}
            )
        headers = {
            "Location": f"{self.storage.url}/bytes/{quote(name)}?Signature=a%2Bb~c*&x=1",
            "X-Linked-Etag": f'"{blob_name(name, self.files[name])}"',
            "X-Linked-Size": len(self.files[name]),
            "X-Repo-Commit": self.commit,
        }
        request.reply(302, b"Found", headers)

    def send_bytes(self, request: HubRequest, name: str) -> None:
        data = self.files[name]
        if request.command == "GET" and self.faults.get(name):
            return self.faults[name].pop(0)(request, data)
        if self.bare_mirror:
            return request.reply(200, data, {"Content-Length": None, "ETag": '"../../escaped"'})
        etag = "f" * 64 if request.server is self.storage else blob_name(name, data)
        headers = {"ETag": f'W/"{etag}"', "X-Repo-Commit": self.commit}
        if not request.headers["Range"]:
            return request.reply(200, data, headers)
        start = int(request.headers["Range"].removeprefix("bytes=").removesuffix("-"))
        headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        request.reply(206, data[start:], headers)
