"""An OpenAI-compatible server on loopback, with a tokenizer and a template of its own."""

import asyncio
import json
import threading

TEMPLATE_TOKENS = 7  # The template adds this many tokens to each message.


class MockServer:
    """`behave(number, body)` may return an HTTP status, "cut", "drop" or "hang" for a request."""

    def __init__(self, tls=None):
        # This has the path, headers and body of each request. It leaves out those for one token,
        # with which `rekindle bench` probes the server's tokenizer.
        self.requests = []
        self.prompt_tokens = []
        self.connections = 0
        self.behave = lambda number, body: None
        self.tokens_per_word = 1
        self.reports_usage = True
        self.is_chunked = True
        self.api_key = None
        self.model = "mock"
        self.hold_until_open = 0  # No answer starts until this many requests have come.
        self._enough = asyncio.Event()
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(
            asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=tls, backlog=4096)
        )
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()

    def stop(self):
        async def cancel_all():
            self._server.close()
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(cancel_all(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _serve(self, reader, writer):
        self.connections += 1
        try:
            while await self._answer(reader, writer):
                await writer.drain()
        except (asyncio.IncompleteReadError, asyncio.CancelledError, OSError):
            pass
        finally:
            writer.close()

    async def _answer(self, reader, writer):
        """Returns whether the connection stays open."""
        start, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        path, headers = start.split()[1], dict(line.lower().split(": ", 1) for line in lines)
        text = await reader.readexactly(int(headers.get("content-length", 0)))
        if self.api_key and headers.get("authorization") != f"bearer {self.api_key}":
            return _send_json(writer, 401, {"error": {"message": "wrong key"}})
        if path.endswith("/v1/models"):
            return _send_json(writer, 200, {"data": [{"id": self.model}]})
        if not path.endswith(("/v1/chat/completions", "/v1/completions")):
            return _send_json(writer, 404, {"detail": "Not Found"})

        body, fault = json.loads(text), None
        if body["max_tokens"] > 1:
            self.requests.append((path, headers, body))
            self.prompt_tokens.append(self._count(body))
            fault = self.behave(len(self.requests), body)
            if len(self.requests) >= self.hold_until_open:
                self._enough.set()
            await self._enough.wait()
        if isinstance(fault, int):
            message = f"request {len(self.requests)} <b>failed</b>"
            return _send_json(writer, fault, {"error": {"message": message}})
        if fault == "hang":
            await reader.read()
        return fault in (None, "cut") and self._stream(writer, body, fault == "cut")

    def _count(self, body):
        if isinstance(body.get("prompt"), list):
            return len(body["prompt"])
        messages = body.get("messages") or [{"content": body["prompt"]}]
        words = sum(len(message["content"].split()) for message in messages)
        return words * self.tokens_per_word + TEMPLATE_TOKENS * len(messages)

    def _stream(self, writer, body, is_cut):
        texts = [f" r{len(self.requests)}t{i}" for i in range(body["max_tokens"])]
        choices = [{"delta": {"content": t}} if "messages" in body else {"text": t} for t in texts]
        choices[-1]["finish_reason"] = "length"
        events = [json.dumps({"choices": [choice]}) for choice in choices]
        if self.reports_usage:
            usage = {"prompt_tokens": self._count(body), "completion_tokens": len(texts)}
            usage["prompt_cache_hit_tokens"] = usage["prompt_tokens"] // 4
            events.append(json.dumps({"choices": [], "usage": usage}))

        framing = b"Transfer-Encoding: chunked" if self.is_chunked else b"Connection: close"
        writer.write(b"HTTP/1.1 200 OK\r\n" + framing + b"\r\n\r\n")
        for event in events[:1] if is_cut else [*events, "[DONE]"]:
            data = f"data: {event}\n\n".encode()
            writer.write(b"%x\r\n%s\r\n" % (len(data), data) if self.is_chunked else data)
        if is_cut or not self.is_chunked:
            return False
        writer.write(b"0\r\n\r\n")
        return True


def _send_json(writer, status, value):
    data = json.dumps(value).encode()
    writer.write(b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%s" % (status, len(data), data))
    return True
