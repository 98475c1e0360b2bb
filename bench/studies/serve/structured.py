"""Compares a model's greedy answers with and without a constraint, and times constrained tokens."""

import argparse
import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from bench.studies.runs import print_row
from bench.studies.serve.served import serve
from tests.harness.completions import schema_format
from tests.harness.models import TRAINED_MODEL_ID, download, write_tiny_model
from tests.harness.processes import Process

Json = dict[str, Any]

FACTS = [
    ("name and age", "Ada is 36"),
    ("city and country", "Kyoto is in Japan"),
    ("title, author and year", "Frank Herbert wrote Dune in 1965"),
    ("item, price and in_stock", "the kettle costs 24.90 and is in stock"),
    ("colors, a list", "the flag is red, white and blue"),
    ("word and translation", "coffee is café in French"),
    ("prices, mapping each fruit to its price", "apples cost 2, pears cost 3"),
    ("speaker and quote", 'Tom said "see you soon"'),
    ("latitude and longitude", "Quito lies at -0.18, -78.47"),
    ("url and status", "https://example.com/a returned 404"),
]
WORDINGS = [
    "Reply in JSON with keys {keys}: {fact}.",
    "{fact}. Give only a JSON object with the keys {keys}.",
    'Example: {{"a":1,"b":"x"}}\nIn that style, write one line of JSON with {keys}: {fact}.',
    "Convert to JSON: {fact}.",
]
MAX_TOKENS = 64


def answer(server: Process, prompt: str, response_format: Json | None) -> str:
    body = {"messages": [{"role": "user", "content": prompt}], "response_format": response_format}
    reply = server.post("/v1/chat/completions", body | {"temperature": 0, "max_tokens": MAX_TOKENS})
    return str(reply["choices"][0]["message"]["content"])


def parse_object(text: str) -> Json | None:
    try:
        value = json.loads(text)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def schema_of(value: object, step: int) -> Json:
    """Returns a schema that `value` satisfies. A `step` of -1 reverses the order of properties."""
    if isinstance(value, dict):
        properties = {name: schema_of(member, step) for name, member in list(value.items())[::step]}
        return {"type": "object", "properties": properties, "required": list(properties)}
    if isinstance(value, list):
        return {
            "type": "array",
            "items": {"anyOf": [*(schema_of(item, step) for item in value), {"type": "null"}]},
        }
    types: dict[type, str] = {str: "string", bool: "boolean", int: "integer", float: "number"}
    return {"type": types.get(type(value), "null")}


def compare(server: Process, prompt: str) -> list[str]:
    """Returns the unconstrained answer, and the answer in JSON mode.

    If the first is a JSON object, the answers under its own schema and the reversed one follow.
    """
    free = answer(server, prompt, None)
    value = parse_object(free)
    schemas = [] if value is None else [schema_of(value, step) for step in (1, -1)]
    formats = [{"type": "json_object"}, *map(schema_format, schemas)]
    return [free, *(answer(server, prompt, each) for each in formats)]


def measure_agreement(model: Path, disk: Path, show: bool) -> None:
    prompts = [wording.format(keys=keys, fact=fact) for keys, fact in FACTS for wording in WORDINGS]
    with serve(model, disk) as server, ThreadPoolExecutor(len(prompts)) as pool:
        rows = list(pool.map(lambda prompt: compare(server, prompt), prompts))
    if show:
        for prompt, row in zip(prompts, rows, strict=True):
            print(prompt, *(f"  {text!r}" for text in dict.fromkeys(row) if text), sep="\n")
    valid = [row for row in rows if len(row) > 2]
    print_row(
        "prompts", "valid when free", "same in JSON mode", "with its schema", "with that reversed"
    )
    same = [sum(row[0] == row[side] for row in valid) for side in (1, 2, 3)]
    print_row(len(rows), len(valid), *same)


def measure_speed(model: Path, disk: Path) -> None:
    """Uses a tiny model, so that the masks take most of the time."""

    def text(length: int) -> Json:
        return {"type": "string", "minLength": length // 2, "maxLength": length}

    fields = {f"field{i}": text(200) for i in range(20)}
    formats = {
        "none": None,
        "any object": {"type": "json_object"},
        "20 strings of 100 to 200 characters": schema_format(
            {"properties": fields, "required": list(fields)}
        ),
        "anyOf 128 bounded strings": schema_format({"anyOf": [text(400 + i) for i in range(128)]}),
    }
    tiny = write_tiny_model(disk / "tiny", model)
    print_row("constraint", "ms a token, n = 1", "n = 128")
    with serve(tiny, disk / "kv") as server:
        for name, response_format in formats.items():
            cells = []
            for n, max_tokens in (1, 400), (128, 40):
                body = {"prompt": "Go.", "n": n, "max_tokens": max_tokens, "seed": 1}
                start = time.perf_counter()
                reply = server.post("/v1/completions", body | {"response_format": response_format})
                seconds = time.perf_counter() - start
                cells.append(f"{seconds * 1e3 / reply['usage']['completion_tokens']:.2f}")
            print_row(name, *cells)


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench-structured", description=__doc__)
    parser.add_argument("model", nargs="?", default=TRAINED_MODEL_ID)
    parser.add_argument("--measure", choices=["agreement", "speed"], default="agreement")
    parser.add_argument("--show", action="store_true", help="print each prompt's answers")
    args = parser.parse_args()
    model = download(args.model)
    with tempfile.TemporaryDirectory() as disk:
        if args.measure == "agreement":
            measure_agreement(model, Path(disk), args.show)
        else:
            measure_speed(model, Path(disk))


if __name__ == "__main__":
    main()
