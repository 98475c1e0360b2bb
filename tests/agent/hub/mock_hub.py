"""A Hugging Face hub on loopback, with a second origin that stores its large files."""

import hashlib
import json
import os
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

REKINDLE = Path(__file__).parents[3] / "build/rekindle"
MODEL = "owner/tiny"
WEIGHTS = "model.safetensors"
NEEDED = {
    "config.json": b'{"model_type": "llama"}',
    "tokenizer.json": b'{"model": {}}',
    "tokenizer_config.json": b"{}",
    "generation_config.json": b"{}",  # Two names for one blob.
    "chat_template.jinja": b"",
    WEIGHTS: hashlib.shake_128().digest(1_000_000),
}
UNNEEDED = {"README.md": b"Hello", "pytorch_model.bin": b"pickle", "onnx/model.onnx": b"graph"}


def blob_name(name, data):
    if name.endswith(".safetensors"):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest()


def contents(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir()}


class Server(ThreadingHTTPServer):
    def __init__(self, handler, certificate=None, host="127.0.0.1"):
        super().__init__((host, 0), handler)
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if certificate else 'http'}://{host}:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Request(BaseHTTPRequestHandler):
    def do_GET(self):
        self.route = unquote(urlsplit(self.path).path)
        self.server.hub.handle(self)

    do_HEAD = do_GET

    def reply(self, status, body=b"", headers=None, length=None):
        self.send_response(status)
        headers = {"Content-Length": len(body) if length is None else length, **(headers or {})}
        for name, value in headers.items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class MockHub:
    def __init__(self, home, certificate=None, host="127.0.0.1"):
        self.home = home
        self.files = NEEDED | UNNEEDED
        self.commit = "a" * 40
        self.revisions = {"main"}
        self.token = None  # If set, the files are gated.
        self.bare_mirror = False  # Tells neither hashes nor sizes.
        self.faults = {}  # File name to functions of (request, bytes), each answering one GET.
        self.intercept = None  # A function that answers every request instead.
        self.requests = []
        self.closing = threading.Event()
        self.api, self.storage = (Server(Request, certificate, host) for _ in range(2))
        self.api.hub = self.storage.hub = self
        self.env = {"HF_ENDPOINT": self.api.url, "HOME": str(home), "PATH": os.environ["PATH"]}
        self.repo = home / ".cache/huggingface/hub/models--owner--tiny"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.api.__exit__()
        self.storage.__exit__()

    def start(self, *args, verb="download", stderr=subprocess.PIPE, **env):
        command = [REKINDLE, verb, *(args or [MODEL])]
        return subprocess.Popen(
            command,
            cwd=self.home,
            env=self.env | env,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
        )

    def run(self, *args, **env):
        with self.start(*args, **env) as process:
            try:
                out, self.log = process.communicate(timeout=120)
            finally:
                process.kill()
        return process.returncode, out

    def download(self, *args, **env):
        code, out = self.run(*args, **env)
        assert code == 0, self.log
        return Path(out.removesuffix("\n"))

    def refusal(self, *args, **env):
        assert self.run(*args, **env) == (1, ""), self.log
        return self.log.splitlines()[-1]

    def transfers(self, name=WEIGHTS):
        """The Range header of each request that was for the file's bytes."""
        return [
            request.headers["Range"]
            for request in self.requests
            if request.command == "GET" and request.route == f"/bytes/{name}"
        ]

    def handle(self, request):
        self.requests.append(request)
        route, name = request.route, request.route.rsplit("/", 1)[1]
        if self.intercept:
            self.intercept(request)
        elif route.startswith("/bytes/"):
            self.send_bytes(request, name)
        elif route.startswith(f"/api/models/{MODEL}/revision/"):
            self.send_listing(request, route.split("/revision/")[1])
        elif route.startswith(f"/{MODEL}/resolve/"):
            self.redirect_to_bytes(request, name)
        else:
            request.reply(401, headers={"X-Error-Message": "Invalid username or password."})

    def send_listing(self, request, revision):
        if revision not in self.revisions | {self.commit}:
            return request.reply(404, headers={"X-Error-Code": "RevisionNotFound"})
        siblings = [{"rfilename": name} for name in self.files]
        request.reply(200, json.dumps({"sha": self.commit, "siblings": siblings}).encode())

    def redirect_to_bytes(self, request, name):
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

    def send_bytes(self, request, name):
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
