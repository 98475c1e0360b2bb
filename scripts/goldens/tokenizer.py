"""Writes tests/frontend/tokenizer/goldens/ with Hugging Face's `tokenizers`.

Usage: python scripts/goldens/tokenizer.py FOLDER_OF_SMOLLM2_135M_INSTRUCT

Each tiny tokenizer is trained on TEXTS and configured as the model family that it is named after.
expected.json holds what `tokenizers` gives with each of them, and with SmolLM2's own.
"""

import argparse
import json
import random
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, models, pre_tokenizers, trainers

Json = dict[str, Any]

GOLDENS = Path(__file__).resolve().parents[2] / "tests/frontend/tokenizer/goldens"

TEXTS = [
    "",
    " ",
    "Hello world",
    " the cat sat on the mat, and then the other cat sat there too. ",
    "I'm sure they'RE right; it's what we'Ve said, isn'T it? He'\u017f 'lloyd 'd",
    "你好，世界！今天的天气很好。你好吗？日本語のテキスト、한국어 문장",
    "Привет, мир! مرحبا بالعالم नमस्ते दुनिया สวัสดี",
    "ok 😀😀 👩‍👩‍👧‍👦 🇯🇵 ❤️ 1️⃣!",
    "def parseHTTPHeader(x):\n\tif x >= 10:\r\n        return {'a': [1, 2]}  // done\n/\n\n",
    "a  b   c    \n\n \n\t\t d \r\n\r\n          e   ",
    "a\xa0b \u2003c\u3000\u3000d\u2028e\x85f \u180e\u180eg \u200b\x0b\x0c \x1c\x1fh\ufeff",
    "1234567 3.14159 1,000,000 x2y ٣٤٥٦ ½ Ⅻ ２０２４ ²",
    "cafe\u0301 caf\xe9 \u212b q\u0307\u0323 \u1112\u1161\u11ab \uac00\u11a7 \u0958 \ufb01 \u0344",
    "a\u0301\u1df9\u0323 \U00011935\U00011930",
    "\x00\x01\x04\x7f nul\x00",
    "▁already ▁▁marked Ġ <0x41>",
    "<|im_start|>user\nHi<|im_end|>\n<|im_start|>bot\n<think>\n</think> <|im_end <|endoftext|>",
    "<|begin_of_text|><|start_header_id|>user<|end_header_id|>\n\nHi<|eot_id|>",
    "<s>[INST] Hi [/INST]there</s> <s> again</s></s>x<unk>",
    "a \t<left> b <right> \u3000c <both>  <both> <left><right>",
    "word sword words word_ word\u0301 (word) word",
    "<a><ab><abc> <a caf\xe9! cafe\u0301! two words",
    "a" * 70 + " " * 41 + "\n" * 19 + "=" * 33,
]
# No tokenizer is trained on these, so they exercise byte fallback and unknown tokens.
UNSEEN_TEXTS = ["鬱 𠮷野家 🦀 Zürich ǅ", "🦀🦀\n鬱鬱 "]

LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN_PATTERN = LLAMA3_PATTERN.replace("{1,3}", "")
TEKKEN_PATTERN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN3_5_PATTERN = QWEN_PATTERN.replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(
    r"\s\p{L}", r"\s\p{L}\p{M}"
)
CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
HARMONY_PATTERN = (
    TEKKEN_PATTERN.replace(r"{M}]+|", r"{M}]+" + CONTRACTION + "|")
    .replace(r"{M}]*|", r"{M}]*" + CONTRACTION + "|")
    .replace(r"|\p{N}|", r"|\p{N}{1,3}|")
)


def step(kind: str, **fields: Any) -> Json:
    return {"type": kind, **fields}


def byte_level(prefix_space: bool = False, regex: bool = False) -> Json:
    return step("ByteLevel", add_prefix_space=prefix_space, trim_offsets=True, use_regex=regex)


def split(pattern: Json, behavior: str = "Isolated", invert: bool = False) -> Json:
    return step("Split", pattern=pattern, behavior=behavior, invert=invert)


def metaspace(scheme: str, splits: bool) -> Json:
    return step("Metaspace", replacement="▁", prepend_scheme=scheme, split=splits)


def replace(old: str, new: str) -> Json:
    return step("Replace", pattern={"String": old}, content=new)


def added(content: str, *flags: str) -> Json:
    names = ["single_word", "lstrip", "rstrip", "normalized", "special"]
    return {"content": content} | {name: name in flags for name in names}


def special(*contents: str) -> list[Json]:
    return [added(content, "special") for content in contents]


def train(pre_tokenizer: Any, size: int, **options: Any) -> Json:
    """Returns a BPE model. Training on whole lines gives merges that a wrong split would apply."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizer
    trainer = trainers.BpeTrainer(vocab_size=size, show_progress=False, **options)
    tokenizer.train_from_iterator(TEXTS, trainer)
    model: Json = json.loads(tokenizer.to_str())["model"]
    return model


def assemble(model: Json, tokens: list[Json], **sections: Any) -> Json:
    ids = dict(model["vocab"])
    tokens = [{"id": ids.setdefault(token["content"], len(ids))} | token for token in tokens]
    return {"version": "1.0", "added_tokens": tokens, **sections, "model": model}


def template(file: Json, *pieces: str) -> Json:
    ids = {token["content"]: token["id"] for token in file["added_tokens"]}
    single = [{"SpecialToken" if p in ids else "Sequence": {"id": p, "type_id": 0}} for p in pieces]
    tokens = {p: {"id": p, "ids": [ids[p]], "tokens": [p]} for p in pieces if p in ids}
    return step("TemplateProcessing", single=single, pair=single, special_tokens=tokens)


def byte_level_files() -> dict[str, Json]:
    spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    model = train(spell, 700, initial_alphabet=spell.alphabet(), max_token_length=6)
    # No merge leads to this token, so only `ignore_merges` finds it.
    whole = model | {"vocab": model["vocab"] | {"Ġreturn": len(model["vocab"])}}

    def file(model: Json, tokens: list[Json], *splits: Json, **sections: Any) -> Json:
        steps = step("Sequence", pretokenizers=[*splits, byte_level()])
        return assemble(model, tokens, pre_tokenizer=steps, decoder=byte_level(True), **sections)

    llama3 = file(
        whole | {"ignore_merges": True, "merges": [" ".join(pair) for pair in model["merges"]]},
        special("<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"),
        split({"Regex": LLAMA3_PATTERN}),
    )
    processors = [byte_level(True, True), template(llama3, "<|begin_of_text|>", "A")]
    llama3["post_processor"] = step("Sequence", processors=processors)
    qwen = file(
        whole | {"continuing_subword_prefix": "", "end_of_word_suffix": ""},
        [*special("<|endoftext|>", "<|im_start|>", "<|im_end|>"), added("<think>")],
        split({"Regex": QWEN_PATTERN}),
        normalizer=step("NFC"),
        post_processor=byte_level(),
    )
    tekken = file(
        whole | {"ignore_merges": True},
        special("<unk>", "<s>", "</s>", "[INST]", "[/INST]"),
        split({"Regex": TEKKEN_PATTERN}),
    )
    tekken["post_processor"] = template(tekken, "<s>", "A")
    qwen3_5 = file(
        model, special("<|im_end|>"), split({"Regex": QWEN3_5_PATTERN}), normalizer=step("NFC")
    )
    harmony = file(
        whole | {"ignore_merges": True}, special("<|endoftext|>"), split({"Regex": HARMONY_PATTERN})
    )
    flagged = [added("<left>", "lstrip"), added("<right>", "rstrip"), added("word", "single_word")]
    flagged += [added("<both>", "lstrip", "rstrip", "special"), added("cafe\u0301!", "normalized")]
    flagged += [added("<a"), added("<ab>"), added("<abc"), added("two words")]
    options = file(
        model,
        flagged,
        split({"String": "."}, "Removed"),
        split({"Regex": r"[,;]"}, "MergedWithPrevious"),
        split({"Regex": r"\n"}, "MergedWithNext"),
        split({"Regex": r"[^=t]+"}, "Contiguous", invert=True),
        step("Digits", individual_digits=False),
        normalizer=step("NFC"),
    )
    options["pre_tokenizer"]["pretokenizers"][-1] = byte_level(True, True)
    options["post_processor"] = template(options, "<left>", "A", "<both>")
    files = {"llama3": llama3, "qwen": qwen, "qwen3_5": qwen3_5, "harmony": harmony}
    return files | {"tekken": tekken, "byte_level_options": options}


def sentencepiece_files() -> dict[str, Json]:
    controls = ["<unk>", "<s>", "</s>"]
    reserved = controls + [f"<0x{byte:02X}>" for byte in range(256)]
    model = train(pre_tokenizers.Metaspace(), 560, special_tokens=reserved)
    model |= {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True}
    for left, right in [("▁", "▁"), ("▁▁", "▁▁"), ("▁▁", "▁")]:
        model["vocab"][left + right] = len(model["vocab"])
        model["merges"].append([left, right])
    strip = step("Strip", content=" ", start=1, stop=0)
    decoders = [replace("▁", " "), step("ByteFallback"), step("Fuse"), strip]
    decoder = step("Sequence", decoders=decoders)
    marks = step("Sequence", normalizers=[step("Prepend", prepend="▁"), replace(" ", "▁")])

    llama2 = assemble(model, special(*controls), normalizer=marks, decoder=decoder)
    llama2["post_processor"] = template(llama2, "<s>", "A")
    tokens = special(*controls, "[INST]", "[/INST]")
    mistral = assemble(model, tokens, pre_tokenizer=metaspace("first", False), decoder=decoder)
    mistral["post_processor"] = template(mistral, "<s>", "A")
    # Gemma's split never finds a space, because the normalizer has replaced them all.
    gemma = assemble(
        model,
        special(*controls),
        normalizer=replace(" ", "▁"),
        pre_tokenizer=split({"String": " "}, "MergedWithPrevious"),
        decoder=step("Sequence", decoders=decoders[:-1]),
    )
    # This model's merges cross spaces, and it has no byte fallback.
    phrases = train(pre_tokenizers.Metaspace(split=False), 400, special_tokens=controls)
    options = assemble(
        phrases | {"unk_token": "<unk>"},
        [*special(*controls), added("word", "normalized")],
        pre_tokenizer=metaspace("always", False),
        decoder=metaspace("always", False),
    )
    return {"llama2": llama2, "mistral": mistral, "gemma": gemma, "sentencepiece_options": options}


def decodings(tokenizer: Tokenizer, ids: list[int], text: str | None = None) -> Json:
    """Returns a case with the text of `ids`, both with special tokens and with those skipped.

    It leaves out `decoded` if that equals `text`, and `skipped` if that equals `decoded`.
    """
    decoded = tokenizer.decode(ids, skip_special_tokens=False)
    skipped = tokenizer.decode(ids, skip_special_tokens=True)
    case: Json = {"ids": ids}
    if decoded != text:
        case["decoded"] = decoded
    if skipped != decoded:
        case["skipped"] = skipped
    return case


def expectations(tokenizer: Tokenizer) -> Json:
    texts = []
    for text in TEXTS + UNSEEN_TEXTS:
        ids = tokenizer.encode(text, add_special_tokens=False).ids
        texts.append(decodings(tokenizer, ids, text))
    size = tokenizer.get_vocab_size()
    # Our decoder deliberately differs on byte tokens that form no character, so noise has none.
    low = 259 if tokenizer.model.byte_fallback else 0
    draw = random.Random(0)
    noise = [[draw.randrange(low, min(size, 700)) for _ in range(12)] for _ in range(8)]
    return {
        "size": size,
        "hello_with_special_tokens": tokenizer.encode("Hello").ids,
        "texts": texts,
        "noise": [decodings(tokenizer, ids) for ids in noise],
    }


def compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def write(name: str, content: Json) -> None:
    """Writes JSON with one line for each top-level key, to keep diffs small."""
    lines = [f"{compact(key)}:{compact(value)}" for key, value in content.items()]
    (GOLDENS / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("smollm2", type=Path)
    real = Tokenizer.from_file(str(parser.parse_args().smollm2 / "tokenizer.json"))
    GOLDENS.mkdir(exist_ok=True)
    expected = {"texts": TEXTS + UNSEEN_TEXTS, "smollm2": expectations(real)}
    for name, file in (byte_level_files() | sentencepiece_files()).items():
        write(name, file)
        expected[name] = expectations(Tokenizer.from_str(json.dumps(file)))
    write("expected", expected)


if __name__ == "__main__":
    main()
