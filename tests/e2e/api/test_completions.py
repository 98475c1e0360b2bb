"""The official OpenAI client against the real server and model."""

import json
import math

import openai
import pytest

from tests.harness.processes import MODEL
from tests.harness.web import http

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
STORY = "Once upon a time"
END_TOKEN = 2


def chat(server, **fields):
    defaults = {"model": MODEL, "messages": QUESTION, "temperature": 0, "max_tokens": 24}
    return server.client.chat.completions.create(**defaults | fields)


def complete(server, **fields):
    defaults = {"model": MODEL, "prompt": STORY, "temperature": 0, "max_tokens": 8}
    return server.client.completions.create(**defaults | fields)


def text_of(server, **fields):
    return complete(server, **fields).choices[0].text


def fetch(server, path, body=None):
    """Returns the response's text, whatever its status."""
    return http(server.url + path, body)[2].decode()


def tokenize(server, **body):
    return server.post("/tokenize", body)["tokens"]


def test_a_streamed_conversation_remembers_and_reuses_its_turns(server):
    messages = [{"role": "developer", "content": "You are a helpful assistant. Be brief. " * 8}]
    usages = []
    for question in ("My name is Ada. What is the capital of France?", "What is my name?"):
        messages.append({"role": "user", "content": [{"type": "text", "text": question}]})
        *chunks, last = chat(
            server, messages=messages, stream=True, stream_options={"include_usage": True}
        )
        assert last.usage.prompt_tokens == len(tokenize(server, messages=messages))
        usages.append(last.usage)
        answer = "".join(chunk.choices[0].delta.content for chunk in chunks)
        messages.append({"role": "assistant", "content": answer})

    assert "Paris" in messages[2]["content"]
    assert "Ada" in messages[4]["content"]
    first, second = usages
    assert first.prompt_tokens_details.cached_tokens == 0
    assert second.prompt_tokens_details.cached_tokens == second.prompt_cache_hit_tokens >= 64
    assert second.prompt_cache_hit_tokens + second.prompt_cache_miss_tokens == second.prompt_tokens


def test_the_clients_stream_helper_rebuilds_the_unstreamed_answer(server):
    fields = {"model": MODEL, "messages": QUESTION, "temperature": 0, "logprobs": True, "n": 2}
    raw = server.client.chat.completions.with_raw_response.create(**fields)
    whole = raw.parse()
    assert raw.headers["x-request-id"] == whole.id
    assert raw.headers["x-rekindle-engine"]
    with server.client.chat.completions.stream(**fields) as stream:
        streamed = stream.get_final_completion()

    def summary(completion):
        return [
            (c.message.role, c.message.content, c.finish_reason, c.logprobs.to_dict()["content"])
            for c in completion.choices
        ]

    assert summary(streamed) == summary(whole)
    assert whole.choices[0].finish_reason == "stop"


def test_text_tokens_and_batches_give_the_same_completion(server):
    prompts = [STORY, "你好 🙂"]
    alone = [text_of(server, prompt=prompt) for prompt in prompts]
    tokens = [tokenize(server, prompt=prompt) for prompt in prompts]
    assert text_of(server, prompt=tokens[0]) == alone[0]
    for batch in (prompts, tokens):
        assert [choice.text for choice in complete(server, prompt=batch).choices] == alone
    assert text_of(server, prompt=tokens[1], echo=True) == prompts[1] + alone[1]
    assert json.loads(fetch(server, "/detokenize", {"tokens": tokens[1]})) == {"prompt": prompts[1]}


def test_a_seed_repeats_its_choices_and_they_differ(server):
    def draw(**fields):
        return [choice.text for choice in complete(server, temperature=1.5, n=3, **fields).choices]

    seeded = draw(seed=5)
    assert draw(seed=5) == seeded
    assert len(set(seeded)) == 3
    assert draw() != draw()


def test_a_long_prompt_counts_once_for_all_its_choices(server):
    def computed():
        return server.prompt_tokens_from("computed")

    before = computed()
    usage = complete(server, prompt=list(range(1000, 1130)), n=4, max_tokens=2).usage
    assert usage.prompt_tokens == 130
    assert computed() - before == 130


@pytest.mark.parametrize("narrow", [{"top_k": 1}, {"top_p": 0}, {"min_p": 1}])
def test_the_narrowest_filter_is_greedy(server, narrow):
    assert text_of(server, temperature=2, extra_body=narrow) == text_of(server)


@pytest.mark.parametrize(
    "penalty", [{"frequency_penalty": 2}, {"presence_penalty": 2}, {"repetition_penalty": 2}]
)
def test_a_penalty_changes_a_repetitive_answer(server, penalty):
    fields = {"prompt": "I like cats. I like dogs.", "max_tokens": 16}
    assert text_of(server, **fields, extra_body=penalty) != text_of(server, **fields)


def test_a_stop_string_across_tokens_cuts_the_answer(server):
    tokens = complete(server, logprobs=0).choices[0].logprobs.tokens
    stop = tokens[2][-1] + tokens[3] + tokens[4][0]
    expected = "".join(tokens).partition(stop)[0]
    whole = complete(server, stop=stop, max_tokens=200)
    assert (whole.choices[0].text, whole.choices[0].finish_reason) == (expected, "stop")
    assert whole.usage.completion_tokens == 5
    assert "".join(c.choices[0].text for c in complete(server, stop=stop, stream=True)) == expected
    server.wait_until_idle()


def test_end_tokens_yield_to_min_tokens_and_ignore_eos(server):
    def outcome(**fields):
        answer = chat(server, logit_bias={str(END_TOKEN): 100}, max_tokens=6, extra_body=fields)
        return answer.usage.completion_tokens, answer.choices[0].finish_reason

    assert outcome() == (1, "stop")
    assert outcome(min_tokens=3) == (4, "stop")
    assert outcome(ignore_eos=True) == (6, "length")


def test_logprobs_describe_the_answer_in_both_shapes(server):
    choice = chat(server, logprobs=True, top_logprobs=3, max_tokens=5).choices[0]
    entries = choice.logprobs.content
    assert b"".join(bytes(entry.bytes) for entry in entries).decode() == choice.message.content
    for entry in entries:
        top = [candidate.logprob for candidate in entry.top_logprobs]
        assert entry.logprob == top[0] >= top[1] >= top[2]
        assert sum(map(math.exp, top)) <= 1.0001

    prompt = tokenize(server, messages=QUESTION)
    scores = complete(server, prompt=prompt, logprobs=3, max_tokens=5).choices[0].logprobs
    assert scores.token_logprobs == [entry.logprob for entry in entries]
    assert scores.top_logprobs == [{t.token: t.logprob for t in e.top_logprobs} for e in entries]


def test_a_salt_keeps_caches_apart(server):
    def cached(salt):
        fields = {"prompt": list(range(2000, 2070)), "extra_body": {"cache_salt": salt}}
        return complete(server, max_tokens=1, **fields).usage.prompt_cache_hit_tokens

    assert [cached("a"), cached("b"), cached("a")] == [0, 0, 64]


def test_models_are_listed(server):
    (model,) = server.client.models.list()
    assert model.id == MODEL
    assert server.client.models.retrieve(MODEL) == model


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "error", "param"),
    [
        ({"model": "other"}, openai.NotFoundError, "model"),
        ({"temperature": "hot"}, openai.BadRequestError, "temperature"),
        ({"store": True}, openai.BadRequestError, "store"),
        ({"messages": QUESTION * 2000}, openai.BadRequestError, "messages"),
    ],
)
def test_the_client_raises_an_error_that_names_the_field(server, fields, error, param, stream):
    with pytest.raises(error) as raised:
        chat(server, stream=stream, **fields)
    assert raised.value.param == param


@pytest.mark.parametrize(
    ("path", "fields", "whole", "chunk"),
    [
        ("/v1/chat/completions", fields, "CreateChatCompletion", "CreateChatCompletionStream")
        for fields in ({}, {"logprobs": True, "top_logprobs": 2})
    ]
    + [
        ("/v1/completions", fields, "CreateCompletion", "CreateCompletion")
        for fields in ({}, {"logprobs": 2})
    ],
)
def test_completions_follow_openais_schemas(server, validate, path, fields, whole, chunk):
    body = {"messages": QUESTION, "prompt": STORY, "max_tokens": 3, "n": 2, **fields}
    validate(f"{whole}Response", json.loads(fetch(server, path, body)))

    body |= {"stream": True, "stream_options": {"include_usage": True}}
    *events, done = fetch(server, path, body).removesuffix("\n\n").split("\n\n")
    assert done == "data: [DONE]"
    assert len(events) > 2
    for event in events:
        value = json.loads(event.removeprefix("data: "))
        if chunk == whole:
            # A chunk has the whole response's schema, which allows no null finish_reason.
            for choice in value["choices"]:
                choice["finish_reason"] = choice["finish_reason"] or "length"
        validate(f"{chunk}Response", value)


def test_models_and_errors_follow_openais_schemas(server, validate):
    validate("ListModelsResponse", json.loads(fetch(server, "/v1/models")))
    validate("Model", json.loads(fetch(server, f"/v1/models/{MODEL}")))
    for path in ("/v1/models/other", "/nowhere", "/v1/completions"):
        validate("ErrorResponse", json.loads(fetch(server, path)))
    validate("ErrorResponse", json.loads(fetch(server, "/v1/completions", {"prompt": [-1]})))
