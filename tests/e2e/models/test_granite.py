"""IBM's trained Granite models, judged by what they write."""

import json

import openai
import pytest

from tests.harness.models import experts_model_folder, tools_model_folder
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
