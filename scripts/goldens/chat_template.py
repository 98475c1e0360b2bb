"""Records what transformers renders, for the tests in tests/frontend/chat_template.

Needs transformers, and the folder of SmolLM2-135M-Instruct in REKINDLE_TEST_MODEL.
Templates named on the command line are recorded instead, in goldens/local.jsonl, which
git ignores and the same tests read.
"""

import argparse
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, models
from transformers import AutoTokenizer, PreTrainedTokenizerFast

Json = dict[str, Any]

FOLDER = Path(__file__).resolve().parents[2] / "tests/frontend/chat_template"
SPECIAL_TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}

SCHEMA = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "description": "Name, such as 北京 or <Zürich>"},
        "unit": {"type": "string", "enum": ["°C", "°F"], "description": "Scale"},
        "days": {"type": "array", "items": {"type": "integer"}, "description": "Ahead"},
    },
    "required": ["city"],
}
WEATHER = {"name": "weather", "description": 'Today\'s "sky"\n& more', "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": WEATHER}]


def say(role: str, content: object, **fields: object) -> Json:
    return {"role": role, "content": content, **fields}


def call(identifier: str, arguments: object) -> Json:
    function = {"name": "weather", "arguments": arguments}
    return {"id": identifier, "type": "function", "function": function}


def chat(*messages: Json, **variables: object) -> Json:
    return {"messages": list(messages), "add_generation_prompt": True, **variables}


def conversations() -> dict[str, Json]:
    system, user = say("system", " Be kind.\n"), say("user", "Weather?")
    answer = say("assistant", "Sunny.")
    first = call("abcdefgh1", {"city": "北京", "days": [1, 2.5], "unit": None})
    second = call("abcdefgh2", {"city": "O'Fallon\n", "exact": True})
    as_text = call("abcdefgh1", '{"city": "Oslo"}')
    result = say("tool", '{"sky": "晴"}', tool_call_id="abcdefgh1", name="weather")
    other_result = say("tool", "rain", tool_call_id="abcdefgh2", name="weather")
    calling = say("assistant", "", tool_calls=[first])
    thought = say("assistant", "<think>\nHmm.\n</think>\n\nSunny.")
    return {
        "one turn": chat(user),
        "system": chat(system, user),
        "system only": chat(system),
        "turns": chat(system, user, answer, user),
        "no generation prompt": chat(user, answer, add_generation_prompt=False),
        "unicode": chat(say("user", "你好\uff0c世界 👩‍👩‍👧 e\u0301"), say("assistant", "🙂"), user),
        "white space": chat(
            say("user", "\u3000 a\r\n\tb\xa0\n"), say("assistant", "\n\n c "), user
        ),
        "empty": chat(say("system", ""), say("user", "")),
        "template syntax": chat(say("user", "{{ 7 * 7 }} {% if %} {# \\n \0 <s><|im_end|>")),
        "parts": chat(say("user", [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}])),
        "tools": chat(user, tools=TOOLS),
        "tools and system": chat(system, user, answer, user, tools=TOOLS),
        "empty tools": chat(user, tools=[]),
        "tool result": chat(user, calling, result, tools=TOOLS),
        "after tool result": chat(system, user, calling, result, answer, user, tools=TOOLS),
        "two calls": chat(
            user, say("assistant", "Wait.", tool_calls=[first, second]), result, other_result
        ),
        "null content": chat(user, say("assistant", None, tool_calls=[first]), result, tools=TOOLS),
        "arguments as text": chat(user, say("assistant", "", tool_calls=[as_text]), result),
        "null fields": chat(user, say("assistant", "Sunny.", tool_calls=None, name=None), user),
        "inline reasoning": chat(user, thought, user, thought),
        "reasoning_content": chat(user, say("assistant", "Sunny.", reasoning_content="\nHmm.\n")),
        "reasoning": chat(user, {**calling, "reasoning": "Hmm."}, result, tools=TOOLS),
        "thinking on": chat(user, enable_thinking=True),
        "thinking off": chat(system, user, enable_thinking=False),
        "overrides": chat(user, bos_token="[B]", date_string="1 May 2030"),
        "two users": chat(user, user),
        "assistant first": chat(answer, user),
        "late system": chat(user, answer, system, user),
        "unknown role": chat(user, say("narrator", "Later.")),
    }


def construct_inputs() -> dict[str, Json]:
    variables = {
        "messages": [say("user", "Hi")],
        "schema": {"type": "object", "items": {"b": [1, {}], "a": []}},
        "numbers": [0.1, -0.0, 1e15, 1e16, 1e-4, 1.5e-5, 1 / 3, -(2**63), 2**64 - 1],
        "awkward": ["it's", '"', "'\"\\/<", "\0\b\f\n\r\t\x7f", "é中😀\xa0\u200b\U000e0001"],
    }
    return {"values": variables}


def outcome(tokenizer: Any, template: str | None, variables: Json) -> Json:
    options = dict(variables)
    messages = options.pop("messages")
    try:
        prompt = tokenizer.apply_chat_template(
            messages, chat_template=template, tokenize=False, **options
        )
    except Exception as error:
        # Only raise_exception's messages are the same in both renderers.
        return {"error": str(error) if type(error).__name__ == "TemplateError" else ""}
    return {"prompt": prompt}


def record(tokenizer: Any, templates: dict[str, str], inputs: dict[str, Json]) -> Iterator[Json]:
    """Yields each input, and then each template with its outcome for every input."""
    for name, variables in inputs.items():
        yield {"input": name, "variables": variables}
    for name, template in templates.items():
        yield {"name": name, "config": {**SPECIAL_TOKENS, "chat_template": template}}
        for input_name, variables in inputs.items():
            yield {"input": input_name, **outcome(tokenizer, template, variables)}


def record_real_model() -> Iterator[Json]:
    """Yields an entry that has no config, which makes the tests load the model's own files."""
    tokenizer = AutoTokenizer.from_pretrained(os.environ["REKINDLE_TEST_MODEL"])
    yield {"name": "SmolLM2"}
    for name, variables in conversations().items():
        yield {"input": name, **outcome(tokenizer, None, variables)}


def write(name: str, lines: list[Json]) -> None:
    text = "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines)
    (FOLDER / "goldens" / name).write_text(text, encoding="utf-8")


def read(paths: list[Path]) -> dict[str, str]:
    return {path.name: path.read_text(encoding="utf-8") for path in paths}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("templates", nargs="*", type=Path, help=".jinja files")
    paths = parser.parse_args().templates
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()), **SPECIAL_TOKENS)
    if paths:
        write("local.jsonl", list(record(tokenizer, read(paths), conversations())))
        return

    sources = (FOLDER / "constructs.txt").read_text(encoding="utf-8").split("\n---\n")
    constructs = {f"construct {index}": source for index, source in enumerate(sources, 1)}
    write("constructs.jsonl", list(record(tokenizer, constructs, construct_inputs())))
    ours = record(tokenizer, read([FOLDER / "assistant.jinja"]), conversations())
    write("conversations.jsonl", [*ours, *record_real_model()])


if __name__ == "__main__":
    main()
