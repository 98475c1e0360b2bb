"""Tool calls and constrained answers, through OpenAI's client and LangChain.

The test models were not trained to call tools. So they get chat templates that support tools, and
`tool_choice` forces the calls.
"""

import json
from typing import Literal

import jsonschema
import openai
import pydantic
import pytest
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_openai import ChatOpenAI

from tests.harness.completions import schema_format
from tests.harness.models import TOOL_TEMPLATES, with_template
from tests.harness.processes import MODEL, Server, named_first
from tests.harness.web import http

QUESTION = [{"role": "user", "content": "What is the weather in Paris?"}]
PLAIN = {"chat_template_kwargs": {"enable_thinking": False}}


class Weather(pydantic.BaseModel):
    """Gives the weather in a city."""

    city: Literal["Paris", "東京"]
    days: int = pydantic.Field(ge=1, le=14)


TOOLS = [openai.pydantic_function_tool(Weather)]


@pytest.fixture(scope="module", params=["hermes", "llama3", "mistral"])
def caller(request, tiny_model, tmp_path_factory):
    """A server of the tiny model, once for each format of tool calls."""
    template = (TOOL_TEMPLATES / f"{request.param}.jinja").read_text()
    model = with_template(tiny_model, tmp_path_factory.mktemp("model"), template)
    small = ("--threads", 1, "--device-cache", "8Mi", "--host-cache", "8Mi")
    running = Server(model, tmp_path_factory.mktemp("home"), *small)
    yield running
    running.stop()


def forced(**fields):
    choice = {"type": "function", "function": {"name": "Weather"}}
    fixed = {"model": MODEL, "messages": QUESTION, "seed": 1}
    return fixed | {"tools": TOOLS, "tool_choice": choice} | fields


def test_the_clients_helpers_make_a_round_trip_that_hits_the_cache(caller):
    completions = caller.client.chat.completions
    whole = completions.parse(**forced(), extra_body=PLAIN)
    with completions.stream(**forced(), extra_body=PLAIN) as stream:
        streamed = stream.get_final_completion().choices[0]
    message = whole.choices[0].message
    (call,), (streamed_call,) = message.tool_calls, streamed.message.tool_calls
    assert isinstance(call.function.parsed_arguments, Weather)
    assert streamed_call.function.parsed_arguments == call.function.parsed_arguments
    assert streamed_call.id != call.id
    assert whole.choices[0].finish_reason == streamed.finish_reason == "tool_calls"
    assert message.content is None

    result = {"role": "tool", "tool_call_id": call.id, "content": "Rain."}
    fields = forced(messages=[*QUESTION, message, result], tool_choice="none", max_tokens=1)
    cached = completions.create(**fields).usage.prompt_tokens_details.cached_tokens
    assert cached >= whole.usage.prompt_tokens // 64 * 64 > 0


def test_calls_follow_openais_schemas(caller, validate):
    url = f"{caller.url}/v1/chat/completions"
    validate("CreateChatCompletionResponse", json.loads(http(url, forced(n=2, **PLAIN))[2]))
    *events, _, _ = http(url, forced(stream=True, **PLAIN))[2].decode().split("\n\n")
    assert sum('"tool_calls":' in event for event in events) == 1
    for event in events:
        validate("CreateChatCompletionStreamResponse", json.loads(event.removeprefix("data: ")))


def langchain(server, **options):
    return ChatOpenAI(model=MODEL, base_url=f"{server.url}/v1", api_key="none", seed=1, **options)


def test_langchain_calls_tools(caller):
    model = langchain(caller, extra_body=PLAIN)
    bound = model.bind_tools([Weather], tool_choice="Weather")
    question = HumanMessage("What is the weather in Paris?")
    answer = bound.invoke([question])
    (call,) = answer.tool_calls
    first, *rest = bound.stream([question])
    assert [each["args"] for each in sum(rest, first).tool_calls] == [call["args"]]
    # This id stands for one that another server made. It is too long for Mistral's template.
    answer.tool_calls[0]["id"] = "call_from_elsewhere"
    assert bound.invoke(
        [question, answer, ToolMessage("Rain.", tool_call_id=call["id"])]
    ).tool_calls
    structured = model.with_structured_output(Weather, method="function_calling")
    assert structured.invoke([question]) == Weather(**call["args"])


def test_the_real_model_fills_a_class(server):
    fields = {"model": MODEL, "messages": QUESTION, "temperature": 0, "response_format": Weather}
    parsed = server.client.chat.completions.parse(**fields).choices[0].message.parsed
    assert parsed.city == "Paris"
    with server.client.chat.completions.stream(**fields) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == parsed
    structured = langchain(server, temperature=0).with_structured_output(Weather)
    assert structured.invoke(QUESTION) == parsed


def greedy(server, prompt, **fields):
    messages = [{"role": "user", "content": prompt}]
    reply = server.client.chat.completions.create(
        model=MODEL, messages=messages, temperature=0, max_tokens=40, **fields
    )
    return reply.choices[0].message.content


@pytest.mark.parametrize(
    "prompt",
    [
        "Reply in JSON with keys name and age: Grace is 85.",
        "Lima is in Peru. Give only a JSON object with the keys city and country.",
        "Reply in JSON with keys item, price and in_stock: the lamp costs 12.50 and is in stock.",
        'Example: {"a":1,"b":"x"}\nIn that style, write one line of JSON.',
    ],
)
def test_a_valid_greedy_answer_is_the_same_under_a_constraint(server, prompt):
    free = greedy(server, prompt)
    *_, last = names = list(json.loads(free))
    backwards = {"properties": dict.fromkeys(reversed(names), True), "required": names}
    partial = {"required": [last], "additionalProperties": True}
    for shape in {"type": "json_object"}, schema_format(backwards), schema_format(partial):
        assert greedy(server, prompt, response_format=shape) == free


def test_reasoning_that_the_schema_puts_first_comes_first(server):
    fields = {"reasoning": {"type": "string", "maxLength": 20}, "answer": {"type": "integer"}}
    shape = schema_format({"properties": fields, "required": list(fields)})
    text = greedy(server, "What is 17 + 26? Give the answer.", response_format=shape)
    assert text.split('"')[1] == "reasoning"


def test_json_mode_keeps_the_keys_of_an_answer_that_would_be_fenced(server):
    prompt = "Ada is 36. Give only a JSON object with the keys name and age."
    assert greedy(server, prompt).startswith("```")
    answer = greedy(server, prompt, response_format={"type": "json_object"})
    assert json.loads(answer) == {"name": "Ada", "age": 36}


def test_other_servers_fields_are_enforced_or_refused(server):
    schema = {"properties": {"xq": {"type": "boolean"}}, "required": ["xq"]}
    beside = {"response_format": {"type": "json_object", "schema": schema}}
    inside = {"response_format": {"type": "json_object", "response_schema": schema}}
    for fields in {"json_schema": schema}, {"schema": schema}, beside, inside:
        assert list(json.loads(greedy(server, "Name a river.", extra_body=fields))) == ["xq"]
    text = server.client.completions.create(
        model=MODEL, prompt="A river:", temperature=0, max_tokens=60, extra_body=beside
    )
    jsonschema.validate(json.loads(text.choices[0].text), schema)
    for name in "grammar", "regex", "lark_grammar", "response_mime_type":
        with pytest.raises(openai.BadRequestError) as refusal:
            greedy(server, "Name a river.", extra_body={name: "a"})
        assert refusal.value.param == name


def test_random_weights_write_only_what_is_valid(start_server, tiny_model):
    server = start_server(model=tiny_model)
    short = {"type": "string", "minLength": 2, "maxLength": 9}
    leaves = [short, {"type": ["number", "boolean", "null"]}, {"const": {"a": ["é", None]}}]
    tree = {"type": "array", "maxItems": 2, "items": {"anyOf": [*leaves, {"$ref": "#/$defs/tree"}]}}
    schema = {
        "$defs": {"tree": tree},
        "properties": {
            "tree": {"$ref": "#/$defs/tree"},
            'a"b': {"type": "integer", "minimum": -40, "exclusiveMaximum": 1234},
            "long": {"type": "string", "minLength": 600, "maxLength": 601},
        },
        "required": ["tree", 'a"b'],
    }
    fields = {"model": MODEL, "messages": QUESTION, "seed": 1, "n": 12}
    answer = server.client.chat.completions.create(**fields, response_format=schema_format(schema))
    values = [json.loads(choice.message.content) for choice in answer.choices]
    for value in values:
        jsonschema.validate(value, schema)
    assert set().union(*values) == set(schema["properties"])

    quote, brace = server.post("/tokenize", {"prompt": '"1}'})["tokens"][::2]
    answer = server.client.chat.completions.create(
        **fields, response_format={"type": "json_object"}, logit_bias={quote: 12, brace: 12}
    )
    values = [json.loads(choice.message.content) for choice in answer.choices]
    assert all(isinstance(value, dict) for value in values)
    assert any(values)


def test_a_constrained_stream_survives_its_agent(cluster, trained_model, server):
    schema = {"type": "array", "minItems": 30, "maxItems": 30, "items": {"enum": ["sun", "rain"]}}
    fields = {
        "model": MODEL,
        "messages": QUESTION,
        "seed": 1,
        "response_format": schema_format(schema),
    }
    undisturbed = server.client.chat.completions.create(**fields).choices[0].message.content
    jsonschema.validate(json.loads(undisturbed), schema)

    agents = [cluster.agent(trained_model) for _ in range(2)]
    controller = cluster.controller(agents)
    raw = controller.client.chat.completions.with_raw_response.create(**fields, stream=True)
    first, _ = named_first(agents, raw.headers["x-rekindle-engine"].rpartition("/")[0])
    text = ""
    for count, chunk in enumerate(raw.parse()):
        text += chunk.choices[0].delta.content
        if count == 4:
            first.kill()
    assert text == undisturbed
    assert controller.metric("rekindle_failovers_total") == 1


def test_the_choices_of_a_request_share_the_memory_of_a_schema(cluster, tiny_model):
    agent = cluster.agent(tiny_model, "--device-cache", "8Mi", "--host-cache", "8Mi")
    client = cluster.controller([agent]).client

    def peak_mib_after(schema):
        reply = client.completions.create(
            model=MODEL,
            prompt="Go.",
            n=128,
            seed=1,
            max_tokens=12,
            extra_body={"json_schema": schema},
        )
        assert [choice.text.lstrip()[0] for choice in reply.choices] == ['"'] * 128
        return agent.memory_bytes("VmHWM") // 2**20

    before = peak_mib_after({"type": "string"})
    peak_mib_after({"enum": [f"{i * 7919:08d}" * 3 for i in range(4000)]})
    strings = [{"minLength": 60, "maxLength": 200 + i} for i in range(128)]
    assert peak_mib_after({"anyOf": strings}) - before < 128


def test_a_web_of_references_does_not_stall_the_engine(caller):
    def towards(first):
        return [{"$ref": f"#/$defs/{j}"} for j in range(first + 60, first, -1)]

    rules = {str(i): {"anyOf": towards(i)} for i in range(400)}
    rules |= {str(i): {"const": 1} for i in range(400, 460)}
    reply = caller.client.chat.completions.create(
        model=MODEL,
        messages=QUESTION,
        n=8,
        response_format=schema_format({"$ref": "#/$defs/0", "$defs": rules}),
        extra_body=PLAIN,
    )
    assert {json.loads(choice.message.content) for choice in reply.choices} == {1}
    assert "stuck" not in caller.log()


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"response_format": schema_format({"const": [10**30]})}, "beyond 64 bits"),
        ({"response_format": {"type": "json_schema", "json_schema": {"name": "a"}}}, "schema"),
        (
            {
                "response_format": schema_format(
                    {"$ref": "#/$defs/s/items", "$defs": {"s": {"$id": "urn:s", "items": {}}}}
                )
            },
            r"\$id",
        ),
        *(
            (
                {
                    "tools": [{"type": "function", "function": {"name": "f", "parameters": bad}}],
                    "tool_choice": "required",
                },
                cause,
            )
            for bad, cause in (
                ({"anyOf": [{"const": 1}]}, "no value"),
                ({"$ref": "#/$defs/a", "$defs": {"a": {"type": "string"}}}, "must be object"),
            )
        ),
    ],
)
def test_what_could_not_be_enforced_is_refused(caller, fields, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        caller.client.chat.completions.create(model=MODEL, messages=QUESTION, **fields)
