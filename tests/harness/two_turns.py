"""A conversation with a random model of family_checkpoints.py, whose tokens are characters."""

import random
import string
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.harness.cache_files import BLOCK_TOKENS
from tests.harness.completions import Answer, Stream
from tests.harness.family_checkpoints import FAMILIES
from tests.harness.page_files import block_keys, page_files
from tests.harness.processes import Process

# One family with a recurrent state, one with full attention and a window, and one with a window.
KINDS = ("qwen3_5", "gemma4", "mistral")
PROMPT_TOKENS, ANSWER_TOKENS = 400, 120
# The first turn leaves checkpoints after these numbers of tokens.
PROMPT_POINT, ANSWER_POINT = 6 * BLOCK_TOKENS, 8 * BLOCK_TOKENS


def random_text(tokens: int, seed: int) -> str:
    return "".join(random.Random(seed).choices(string.ascii_letters, k=tokens))


def stream_greedily(server: Process, prompt: str, tokens: int, salt: str = "") -> Stream:
    greedy: dict[str, Any] = {"temperature": 0, "frequency_penalty": 0}
    return Stream(server.client, prompt, tokens, cache_salt=salt or None, **greedy)


def ask_greedily(server: Process, prompt: str, tokens: int = 12, salt: str = "") -> Answer:
    return stream_greedily(server, prompt, tokens, salt).read()


def ask_cold(server: Process, prompt: str, tokens: int = 12) -> Answer:
    answer = ask_greedily(server, prompt, tokens, salt=uuid.uuid4().hex)
    assert answer.cached == 0
    return answer


@dataclass
class TwoTurns:
    """Two turns, and the answers that a server without a cached prefix gives to them."""

    family: str
    model: Path
    first_prompt: str
    first_answer: Answer
    second_prompt: str
    second_answer: Answer

    @staticmethod
    def record(family: str, model: Path, cold: Process) -> "TwoTurns":
        first_prompt = random_text(PROMPT_TOKENS, seed=1)
        first = ask_cold(cold, first_prompt, ANSWER_TOKENS)
        assert len(first.text) == ANSWER_TOKENS
        second_prompt = first_prompt + first.text + random_text(30, seed=2)
        second = ask_cold(cold, second_prompt)
        return TwoTurns(family, model, first_prompt, first, second_prompt, second)

    @property
    def second_tokens(self) -> list[int]:
        characters = [*map(chr, range(33, 127)), " ", "\n"]
        return [characters.index(one) for one in self.second_prompt]

    def first(self, server: Process, salt: str = "") -> Answer:
        answer = ask_greedily(server, self.first_prompt, ANSWER_TOKENS, salt)
        assert answer.content == self.first_answer.content
        return answer

    def second(self, server: Process, salt: str = "") -> Answer:
        """Checks that the answer is the cold one, to the last bit of its log-probabilities."""
        answer = ask_greedily(server, self.second_prompt, salt=salt)
        assert answer.content == self.second_answer.content
        return answer

    def files_only_for(self, point: int, folder: Path, salt: str = "") -> list[Path]:
        """Lists a part of the checkpoint after `point` tokens, without which a hit ends two blocks
        earlier. It is the snapshot, or the first of the window's two blocks.
        """
        window_tokens = FAMILIES[self.family].get("sliding_window", 0)
        keys = block_keys(self.second_tokens, salt)
        block = point // BLOCK_TOKENS - (2 if window_tokens else 1)
        return page_files(folder, keys[block], window_tokens)
