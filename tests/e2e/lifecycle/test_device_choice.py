"""How `rekindle serve` chooses between the CPU and GPUs, which are emulated here."""

import re
import shutil
import subprocess

import pytest

from tests.harness.models import FAMILY_CHECKPOINTS, plain_tokenizer
from tests.harness.processes import MODEL, serve_words
from tests.harness.program import BINARY, run_rekindle

SMALL = ("--max-num-seqs", 2, "--max-batch-tokens", 64, "--host-cache", "16Mi")


@pytest.fixture
def gpu_model(tmp_path):
    """A tiny model whose head size the CUDA kernels support. Its tokens are single characters."""
    folder = shutil.copytree(FAMILY_CHECKPOINTS / "llama3", tmp_path / "tiny")
    (folder / "tokenizer.json").write_text(plain_tokenizer(chr(ord("!") + i) for i in range(90)))
    return folder


@pytest.mark.needs_cuda_toolkit
def test_auto_serves_with_one_engine_for_each_gpu(emulate_gpus, start_server, gpu_model):
    emulate_gpus("0,1")
    server = start_server("--device", "auto", "--device-cache", "1Mi", *SMALL, model=gpu_model)
    assert "engines: 2 on GPU 0 (emulated GPU), GPU 1 (emulated GPU)" in server.log()
    for cached in (0, 64):
        usage = server.client.completions.create(
            model=MODEL, prompt=list(range(70)), max_tokens=5, extra_body={"ignore_eos": True}
        ).usage
        assert (usage.completion_tokens, usage.prompt_tokens_details.cached_tokens) == (5, cached)
    server.stop()


@pytest.mark.needs_cuda_toolkit
def test_without_a_gpu_auto_takes_the_cpu_and_cuda_says_why(emulate_gpus, start_server, gpu_model):
    emulate_gpus("")
    server = start_server("--device", "auto", *SMALL, model=gpu_model)
    assert "on the CPU" in server.log()
    refused = run_rekindle(*serve_words(gpu_model, "--device", "cuda"), home=server.home)
    assert refused.returncode == 1
    assert "--device cuda: the NVIDIA driver sees no GPU" in refused.stderr


def test_auto_warns_of_a_gpu_that_it_cannot_use(monkeypatch, start_server, gpu_model):
    monkeypatch.setenv("REKINDLE_CUDA_MODULE", str(gpu_model / "absent.so"))
    server = start_server("--device", "auto", *SMALL, model=gpu_model)
    assert re.search(r"using the CPU: the CUDA module \S+absent.so is missing", server.log())


@pytest.mark.needs_cuda_toolkit
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--engines", 2), "--engines is 2, but each needs a GPU"),
        (("--device-cache", "2Gi"), "but GPU 0 has room for"),
    ],
)
def test_settings_beyond_the_gpus_are_refused(emulate_gpus, gpu_model, tmp_path, flags, message):
    emulate_gpus("0")
    refused = run_rekindle(*serve_words(gpu_model, "--device", "cuda", *flags), home=tmp_path)
    assert (refused.returncode, message in refused.stderr) == (1, True), refused.stderr


def test_the_program_links_nothing_of_cuda():
    assert not re.search("libcu(da|blas)", subprocess.check_output(["ldd", BINARY], text=True))
