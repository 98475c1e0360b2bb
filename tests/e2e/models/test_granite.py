"""IBM's trained Granite models, judged by what they write."""

import json
import shutil

import openai
import pytest

from tests.harness.models import experts_model_folder, tools_model_folder, write_tiny_model
from tests.harness.processes import MODEL, SMALL_FOOTPRINT, Server

WEATHER = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": "Get the current weather in a city.",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string", "description": "The city's name."}},
            "required": ["city"],
        },
    },
}
# Without a system message, the template of Granite 3.1 would write today's date into the prompt.
KEEPER = (
    "You help the keeper of a lighthouse. The keeper is called Ingrid, and her dog is called "
    "Biscuit. The lighthouse was built in 1874, and its lamp can be seen from 19 miles away. The "
    "supply boat comes on Tuesdays, unless there is a storm. Answer in one short sentence."
)


def chat(server, messages, **options):
    options |= {"temperature": 0, "max_tokens": 60}
    return server.client.chat.completions.create(model=MODEL, messages=messages, **options)


# The tokens are those that apply_chat_template gives in transformers 5.27.
@pytest.mark.parametrize(
    ("find_model", "tokens"),
    [
        (
            experts_model_folder,
            "49152 2946 49153 1467 25585 32 0 203 49152 496 49153 76 7249 1190 1182 225 35 36 37 "
            "38 39 5945 118 227 719 3835 49 0 203 49152 17594 49153 ",
        ),
        (
            tools_model_folder,
            "100264 9125 100265 3513 10015 13 100257 198 100264 882 100265 57 5297 718 596 220 "
            "4513 1774 11410 99 222 271 220 5509 30 100257 198 100264 78191 100265 ",
        ),
    ],
    ids=["3.1", "4.0"],
)
def test_a_chat_has_the_tokens_that_transformers_gives(start_server, tmp_path, find_model, tokens):
    model = write_tiny_model(tmp_path / "tiny", find_model())
    for template in find_model().glob("*.jinja"):
        shutil.copyfile(template, model / template.name)
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Zürich's 12345 🦀\n\n  ok?"},
    ]
    reply = start_server(model=model).post("/tokenize", {"messages": messages})
    assert reply["tokens"] == list(map(int, tokens.split()))


def test_the_experts_chat_and_give_the_same_answer_after_a_restart(start_server):
    def ask(question):
        messages = [{"role": "system", "content": KEEPER}, {"role": "user", "content": question}]
        reply = chat(server, messages, logprobs=True)
        assert reply.choices[0].finish_reason == "stop"
        return reply.choices[0], reply.usage.prompt_tokens_details.cached_tokens

    server = start_server(model=experts_model_folder())
    cold, cached = ask("What is the dog called?")
    assert "Biscuit" in cold.message.content and cached == 0
    assert "Paris" in ask("What is the capital of France?")[0].message.content
    # Its template cannot write a call back into the conversation.
    with pytest.raises(openai.BadRequestError, match="needs a model with tools"):
        chat(server, [{"role": "user", "content": "Is it raining?"}], tools=[WEATHER])

    server.stop()
    server = start_server(model=experts_model_folder())
    assert ask("What is the dog called?") == (cold, 64)
    server.wait_for_count("rekindle_prompt_tokens_total", 64, source="nvme")


@pytest.fixture(scope="module")
def tool_user(tmp_path_factory):
    with Server(tools_model_folder(), tmp_path_factory.mktemp("home"), *SMALL_FOOTPRINT) as server:
        yield server


def answer_of(server, messages, streamed):
    """Returns the completion, which OpenAI's client puts together if it is streamed."""
    if not streamed:
        return chat(server, messages, tools=[WEATHER])
    options = {"temperature": 0, "max_tokens": 60, "stream_options": {"include_usage": True}}
    completions = server.client.chat.completions
    with completions.stream(model=MODEL, messages=messages, tools=[WEATHER], **options) as stream:
        return stream.get_final_completion()


@pytest.mark.parametrize("streamed", [False, True])
def test_a_model_calls_a_tool_by_itself_and_uses_the_result(tool_user, streamed):
    messages = [{"role": "user", "content": "What is the weather like in Lisbon right now?"}]
    first = answer_of(tool_user, messages, streamed)
    (choice,) = first.choices
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content or "") == ("tool_calls", "")
    assert call.function.name == "get_weather"
    assert json.loads(call.function.arguments) == {"city": "Lisbon"}

    result = json.dumps({"temperature_celsius": 23, "sky": "foggy"})
    messages += [choice.message, {"role": "tool", "tool_call_id": call.id, "content": result}]
    second = answer_of(tool_user, messages, streamed)
    (choice,) = second.choices
    assert (choice.finish_reason, choice.message.tool_calls) == ("stop", None)
    assert "23" in choice.message.content and "fog" in choice.message.content
    assert second.usage.prompt_tokens_details.cached_tokens >= first.usage.total_tokens // 64 * 64


def test_it_calls_no_tool_where_none_helps(tool_user):
    reply = chat(tool_user, [{"role": "user", "content": "Hello!"}], tools=[WEATHER])
    assert reply.choices[0].message.content and not reply.choices[0].message.tool_calls
