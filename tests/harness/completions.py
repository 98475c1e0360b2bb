"""Asks a server for completions: seeded ones that tests compare, and timed ones for benchmarks."""

import json
import random
import time
import urllib.request
from dataclasses import dataclass
from http.client import HTTPResponse
from typing import Any

from tests.harness.processes import MODEL, Process
from tests.harness.web import http


def random_prompt(tokens: int, seed: int | None = None) -> list[int]:
    """Returns token ids. With the same seed, a longer prompt begins with a shorter one."""
    return random.Random(seed).choices(range(100, 30_000), k=tokens)


def schema_format(schema: object) -> dict[str, Any]:
    """Returns the `response_format` that constrains an answer to a JSON schema."""
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


@dataclass
class Answer:
    id: str
    agent: str  # The name of the agent that first accepted the request.
    text: str = ""
    logprobs: tuple[float, ...] = ()
    finish_reason: str = ""
    cached: int = 0  # The prompt tokens that came from a cache.
    output_tokens: int = 0

    @property
    def content(self) -> tuple[object, ...]:
        """The parts that must be equal wherever and however the answer was computed."""
        return self.text, self.logprobs, self.finish_reason, self.output_tokens


class Stream:
    """A seeded, sampled completion. The constructor returns once an engine has accepted it."""

    def __init__(
        self, client: Any, prompt: object, max_tokens: int = 8, model: str = MODEL, **extra: object
    ) -> None:
        raw = client.completions.with_raw_response.create(
            model=model,
            prompt=prompt,
            max_tokens=max_tokens,
            seed=7,
            temperature=0.8,
            frequency_penalty=0.5,
            logprobs=1,
            stream=True,
            stream_options={"include_usage": True},
            extra_body={"ignore_eos": True, **extra},
        )
        agent = raw.headers["x-rekindle-engine"].rpartition("/")[0]
        self.answer = Answer(raw.headers["x-request-id"], agent)
        self.chunks = raw.parse()

    def read(self, until_tokens: int | None = None) -> Answer:
        """Reads to the end, or until the answer has that many tokens. A later call reads on."""
        answer = self.answer
        for chunk in self.chunks:
            for choice in chunk.choices:
                answer.text += choice.text
                answer.logprobs += tuple(choice.logprobs.token_logprobs if choice.logprobs else ())
                answer.finish_reason = choice.finish_reason or answer.finish_reason
            if chunk.usage:
                answer.cached = chunk.usage.prompt_tokens_details.cached_tokens
                answer.output_tokens = chunk.usage.completion_tokens
            if until_tokens and len(answer.logprobs) >= until_tokens:
                break
        return answer


def ask(client: Any, prompt: object, max_tokens: int = 8, **options: Any) -> Answer:
    return Stream(client, prompt, max_tokens, **options).read()


def complete(server: Process, prompt: object, max_tokens: int = 12) -> tuple[dict[str, Any], int]:
    """Returns a seeded, unstreamed choice with log-probabilities, and the cached prompt tokens."""
    body = {"model": MODEL, "prompt": prompt, "max_tokens": max_tokens, "seed": 7, "logprobs": 3}
    reply = server.post("/v1/completions", body | {"ignore_eos": True})
    return reply["choices"][0], reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def cached_tokens(server: Process, prompt: object, salt: str | None = None) -> int:
    """Asks for one token, and returns how many of the prompt's tokens came from a cache."""
    body = {"model": MODEL, "prompt": prompt, "max_tokens": 1, "cache_salt": salt}
    return server.post("/v1/completions", body)["usage"]["prompt_tokens_details"]["cached_tokens"]


def placements(controller: Process, answer: Answer, key: str | None = None) -> list[dict[str, Any]]:
    """Returns the controller's record of each time that it chose an engine for this answer."""
    status, _, body = http(f"{controller.url}/v1/placements/{answer.id}", key=key)
    assert status == 200, body
    return json.loads(body)["placements"]


def open_completion(server: Process, **fields: object) -> HTTPResponse:
    """Sends a completion that ignores end tokens, and returns the response with its body unread."""
    body = json.dumps({"model": MODEL, "ignore_eos": True, **fields}).encode()
    return urllib.request.urlopen(f"{server.url}/v1/completions", body)


@dataclass
class Timing:
    start: float  # On the clock of time.perf_counter().
    seconds: float
    cached_tokens: int


def time_completion(server: Process, prompt: list[int], max_tokens: int = 1) -> Timing:
    """Times a whole request, without OpenAI's client, whose own work would be part of the time."""
    start = time.perf_counter()
    with open_completion(server, prompt=prompt, max_tokens=max_tokens) as reply:
        usage = json.load(reply)["usage"]
    return Timing(start, time.perf_counter() - start, usage["prompt_cache_hit_tokens"])
