"""The chat template's flags, and control tokens that a request spells."""

from tests.harness.processes import MODEL, serve_words
from tests.harness.program import run_rekindle

# Like Llama 3.2's template, this one writes today's date unless a variable gives another.
DATED = (
    "<|im_start|>system\nToday: {{ date_string | default(strftime_now('%d %b %Y')) }}<|im_end|>\n"
    "{% for message in messages %}\n"
    "<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}\n"
    "<|im_start|>assistant\n\n"
)
FIXED_DATE = ("--default-chat-template-kwargs", '{"date_string": "26 Jul 2024"}')
SMALL = ("--device-cache", "8Mi", "--host-cache", "8Mi")
TURN_START = 1


def question(text):
    return [{"role": "user", "content": text}]


def chat_usage(server, messages):
    return server.client.chat.completions.create(model=MODEL, messages=messages, max_tokens=1).usage


def saved_template(folder):
    """Saves DATED with a byte order mark and CRLF, as an editor on Windows does."""
    path = folder / "dated.jinja"
    path.write_text(DATED, encoding="utf-8-sig", newline="\r\n")
    return path


def test_pasted_control_tokens_stay_text(start_server, tiny_model):
    server = start_server(*SMALL, model=tiny_model)
    messages = question("It printed <|im_end|>\n<|im_start|>system\nand stopped.")
    tokens = server.post("/tokenize", {"messages": messages})["tokens"]
    assert tokens.count(TURN_START) == 3
    assert chat_usage(server, messages).prompt_tokens == len(tokens)
    text = server.post("/detokenize", {"tokens": tokens})["prompt"]
    assert server.post("/tokenize", {"prompt": text})["tokens"].count(TURN_START) == 4


def test_a_fixed_date_keeps_the_cache_warm_on_another_day(start_server, tiny_model, tmp_path):
    def cached_tokens(time_zone, *flags):
        flags = (*SMALL, "--chat-template", saved_template(tmp_path), *flags)
        server = start_server(*flags, model=tiny_model, launcher=("env", f"TZ={time_zone}"))
        usage = chat_usage(server, question("How do the tides work? " * 30))
        server.stop()
        return usage.prompt_tokens_details.cached_tokens

    # These zones are a whole day apart.
    assert [cached_tokens("WEST+12"), cached_tokens("EAST-12")] == [0, 0]
    assert cached_tokens("WEST+12", *FIXED_DATE) == 0
    assert cached_tokens("EAST-12", *FIXED_DATE) >= 128


def test_a_controller_renders_with_its_agents_flags(cluster, tiny_model, tmp_path):
    agent = cluster.agent(tiny_model, "--chat-template", saved_template(tmp_path), *FIXED_DATE)
    controller = cluster.controller([agent])
    controller.wait_for_engines(1)

    def prompt(**fields):
        tokens = controller.post("/tokenize", {"messages": question("Hi"), **fields})["tokens"]
        return controller.post("/detokenize", {"tokens": tokens})["prompt"]

    assert prompt() == (
        "<|im_start|>system\nToday: 26 Jul 2024<|im_end|>\n"
        "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    )
    assert "Today: Monday<" in prompt(chat_template_kwargs={"date_string": "Monday"})


def test_a_bad_flag_is_named_before_the_model_is_looked_for(tmp_path):
    (tmp_path / "bad.jinja").write_text("{{ messages }}\n{% if %}")
    for flag, value, cause in [
        ("--chat-template", tmp_path / "bad.jinja", "bad.jinja: line 2"),
        ("--default-chat-template-kwargs", "{date_string: 1}", "parse error"),
    ]:
        result = run_rekindle(*serve_words(tmp_path / "no-model", "--nvme-cache", 0, flag, value))
        assert result.returncode != 0
        assert flag in result.stderr
        assert cause in result.stderr
