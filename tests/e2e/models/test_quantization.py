"""With --quantization a model still makes sense, and is another model to caches and routers."""

import openai
import pytest

from tests.harness.completions import Stream, ask, random_prompt
from tests.harness.processes import MODEL, named_first

DOCUMENT = random_prompt(140, 1)


def test_each_quantisation_makes_sense_and_hits_only_its_own_blocks(start_server, tmp_path):
    def restarted(flags):
        server = start_server(*flags, "--shared-dir", tmp_path / "shared")
        answer = ask(server.client, DOCUMENT)
        question = [{"role": "user", "content": "What is the capital of France?"}]
        reply = server.client.chat.completions.create(
            model=MODEL, messages=question, temperature=0, max_tokens=12
        )
        assert "capital of France is Paris" in reply.choices[0].message.content, flags
        server.stop()
        return answer

    ways = [(), ("--quantization", "fp8"), ("--quantization", "int4")]
    cold, warm = ([restarted(flags) for flags in ways] for _ in range(2))
    assert [answer.cached for answer in cold + warm] == [0, 0, 0, 128, 128, 128]
    assert [answer.content for answer in warm] == [answer.content for answer in cold]
    assert len({answer.logprobs for answer in cold}) == len(ways)


def test_a_stream_does_not_move_to_another_quantisation(cluster, trained_model):
    agents = [
        cluster.agent(trained_model, "--quantization", name, "--slo-ttft", "2m")
        for name in ("fp8", "int4")
    ]
    controller = cluster.controller(agents, "--engine-wait", "500ms")
    controller.wait_for_engines(2)
    stream = Stream(controller.client, DOCUMENT, 2500)
    first, second = named_first(agents, stream.read(until_tokens=3).agent)
    first.kill()
    with pytest.raises(openai.APIError, match=f"agent {first.name} was lost"):
        stream.read()
    controller.wait_for_engines(1)
    answer = ask(controller.client, DOCUMENT)
    assert (answer.agent, answer.cached) == (second.name, 0)
    assert controller.metric("rekindle_failovers_total") == 0
