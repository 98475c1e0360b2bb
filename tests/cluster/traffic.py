"""Load that goes on while a test disturbs the cluster."""

import queue
import random
import threading
import time
import uuid

from tests.harness.waiting import wait_for

MAX_SECONDS = 600


class Load:
    """In a `with` block, calls `request` over and over. If any call fails, so does the block."""

    def __init__(self, request, workers=1, pause=0.1):
        self.results, self._failures = [], []
        self._stop = threading.Event()
        self._threads = [
            threading.Thread(target=self._work, args=(request, pause)) for _ in range(workers)
        ]

    def _work(self, request, pause):
        deadline = time.monotonic() + MAX_SECONDS
        while not self._stop.wait(pause) and time.monotonic() < deadline:
            try:
                self.results.append(request())
            except Exception as error:
                body = getattr(error, "read", str)()
                self._failures.append(f"{time.strftime('%X')} {error!r} {body}")

    def wait_for_more(self, count):
        target = len(self.results) + count
        wait_for(lambda: self._failures or len(self.results) >= target, f"{count} more answers")

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *exception):
        self._stop.set()
        for thread in self._threads:
            thread.join()
        assert not self._failures, self._failures


class Conversations:
    """Sessions that take turns, and share no prefix.

    There are many, and each gets few turns, so losing the cache of one agent's sessions costs well
    over 1% of a run's cached tokens.
    """

    SESSIONS = 30

    def __init__(self, endpoint, model):
        self._endpoint, self._model = endpoint, model
        self._salt = uuid.uuid4().hex
        self._sent = []
        self._waiting = queue.Queue()
        for number in range(self.SESSIONS):
            self._waiting.put([{"role": "system", "content": self._words(number, 200)}])

    @staticmethod
    def _words(seed, count):
        words = ["red", "green", "blue", "cat", "dog", "bird", "runs", "sleeps"]
        return " ".join(random.Random(seed).choices(words, k=count))

    def next_turn(self, endpoint=None):
        """Runs a turn of the session that has waited longest, and returns its cached tokens."""
        messages = self._waiting.get()
        try:
            asked = [*messages, {"role": "user", "content": self._words(len(messages), 20)}]
            answer = (endpoint or self._endpoint).chat(self._model, asked, cache_salt=self._salt)
            self._sent.append(asked)
            messages = [*asked, {"role": "assistant", "content": answer.text}]
            return answer.cached
        finally:
            self._waiting.put(messages)

    def replay(self):
        """Sends all requests again under a new salt, and returns the sum of their cached tokens."""
        salt = uuid.uuid4().hex
        return sum(
            self._endpoint.chat(self._model, asked, cache_salt=salt).cached for asked in self._sent
        )
