"""The soak's clients. They learn each expected answer from a server with an empty cache."""

import collections
import http.client
import json
import random
import threading
import time
import uuid
from dataclasses import dataclass

from tests.harness.completions import random_prompt, schema_format

CONVERSATIONS = 8
TURNS = 3
HANG_S = 120
SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 8}, "n": {"enum": [1, 2, 3]}},
    "required": ["city", "n"],
}


@dataclass
class Case:
    path: str
    body: dict
    expected: dict = None  # This maps each choice's index to its tokens and log-probabilities.


def conversation(model, number):
    """Returns the turns of one conversation. Each prompt extends the one before it."""
    common = {"model": model, "seed": number, "temperature": 0.8, "max_tokens": 8 + 4 * number}
    if number % 2:
        prompt = random_prompt(64, 0) + random_prompt(70 * TURNS, number)
        extras = {"logprobs": 0, "ignore_eos": True, "n": 2 if number == 1 else 1}
        return [
            Case("/v1/completions", {**common, **extras, "prompt": prompt[: 64 + 70 * turn]})
            for turn in range(1, TURNS + 1)
        ]
    extras = {"logprobs": True, "frequency_penalty": 0.5}
    if number % 4:
        extras["response_format"] = schema_format(SCHEMA)
    messages, cases = [], []
    for turn in range(TURNS):
        question = f"Traveller {number} asks about city {turn}. " * 8
        messages = [*messages, {"role": "user", "content": question}]
        cases.append(Case("/v1/chat/completions", {**common, **extras, "messages": messages}))
        messages = [*messages, {"role": "assistant", "content": "It lies by the sea."}]
    return cases


def add_tokens(answer, message):
    for choice in message["choices"]:
        scores = choice["logprobs"] or {}
        pairs = [(entry["token"], entry["logprob"]) for entry in scores.get("content") or ()]
        pairs += zip(scores.get("tokens", ()), scores.get("token_logprobs", ()), strict=True)
        if pairs:
            answer.setdefault(choice["index"], []).extend(pairs)


def send(url, path, body):
    connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=HANG_S)
    connection.request("POST", path, json.dumps(body))
    return connection


def answer_to(url, case, salt, stream, most_events=None):
    """Returns each choice's tokens and, if the answer was read whole, the cached prompt tokens."""
    options = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    connection = send(url, case.path, {**case.body, **options, "cache_salt": salt})
    answer, usage = {}, None
    with connection.getresponse() as response:
        assert response.status == 200, (response.status, response.read())
        lines = (line[6:] for line in response if line.startswith(b"data: {"))
        for count, line in enumerate(lines if stream else [response.read()]):
            message = json.loads(line)
            assert "error" not in message, message
            add_tokens(answer, message)
            usage = message.get("usage") or usage
            if count == most_events:
                break
    connection.close()
    return answer, usage and usage["prompt_cache_hit_tokens"]


def cases_of(model, url):
    conversations = [conversation(model, number) for number in range(CONVERSATIONS)]
    for turns in conversations:
        for case in turns:
            case.expected, cached = answer_to(url, case, uuid.uuid4().hex, stream=False)
            assert case.expected and cached == 0
    return conversations


class Load:
    def __init__(self, url):
        self.url = url
        self.counts = collections.Counter()
        self.failures = []
        self.stopping = threading.Event()
        self._lock = threading.Lock()

    def count(self, what, amount=1):
        with self._lock:
            self.counts[what] += amount

    def run_client(self, conversations, pause_s, seed):
        draw = random.Random(seed)
        while not self.stopping.is_set():
            # A salt lives for a minute, so the caches keep taking new blocks and dropping old.
            salt = str(int(time.monotonic() / 60) - draw.randrange(2))
            for case in draw.choice(conversations):
                try:
                    self._try(case, salt, draw)
                except Exception as error:
                    self.failures.append(f"{case.body['model']} {case.path}: {error!r}")
                self.stopping.wait(draw.expovariate(1 / pause_s))

    def _try(self, case, salt, draw):
        kind = draw.choices(
            ["streamed", "unstreamed", "cut short", "abandoned", "prefetches", "malformed"],
            [10, 5, 2, 2, 1, 1],
        )[0]
        body = {**case.body, "cache_salt": salt}
        if kind == "abandoned":
            connection = send(self.url, case.path, {**body, "stream": draw.random() < 0.5})
            time.sleep(10 ** draw.uniform(-4, -0.5))
            connection.close()
        elif kind == "prefetches":
            self._expect(200, "/v1/cache/prefetch", body)
        elif kind == "malformed":
            self._expect(400, case.path, {**body, "top_p": 2})
        elif kind == "cut short":
            answer, _ = answer_to(self.url, case, salt, True, most_events=draw.randrange(8))
            for index, pairs in answer.items():
                assert pairs == case.expected[index][: len(pairs)], "wrong tokens"
        else:
            answer, cached = answer_to(self.url, case, salt, kind == "streamed")
            assert answer == case.expected, "wrong tokens"
            self.count("tokens compared", sum(map(len, answer.values())))
            self.count("tokens cached", cached)
        self.count(kind)

    def _expect(self, status, path, body):
        connection = send(self.url, path, body)
        with connection.getresponse() as response:
            assert response.status == status, (response.status, response.read())
        connection.close()
