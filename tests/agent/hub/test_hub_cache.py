"""What `rekindle download` puts in the cache, and what it makes of what is there."""

import json
import subprocess
import sys

import pytest

from tests.harness.mock_hub import HUB_MODEL, NEEDED, UNNEEDED, WEIGHTS, blob_name
from tests.harness.models import files_of

INDEX = "model.safetensors.index.json"


def shard(hub, *names):
    index = json.dumps({"weight_map": dict(enumerate(names))}).encode()
    del hub.files[WEIGHTS]
    hub.files |= {INDEX: index} | {name: name.encode() for name in names}


def huggingface_hub(hub, code):
    command = [sys.executable, "-c", f"import huggingface_hub as hf\n{code}"]
    env = hub.env | {"HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    return subprocess.check_output(command, env=env, text=True).strip()


def test_fetches_only_what_is_needed_and_only_once(hub):
    folder = hub.download()
    assert folder == hub.repo / "snapshots" / hub.commit
    assert files_of(folder) == NEEDED
    hub.requests.clear()
    assert hub.download() == folder
    assert (len(hub.requests), hub.log) == (1, "")


def test_fetches_the_shards_that_the_index_names(hub):
    shard(hub, "a 1.safetensors", "b.safetensors")
    hub.files["consolidated.safetensors"] = b"the same again"
    folder = hub.download()
    assert {file.name for file in folder.glob("*.safetensors")} == {
        "a 1.safetensors",
        "b.safetensors",
    }
    assert hub.download(HF_HUB_OFFLINE="1") == folder
    (folder / "b.safetensors").resolve().unlink()
    assert "lacks b.safetensors" in hub.refusal(HF_HUB_OFFLINE="1")
    assert files_of(hub.download())["b.safetensors"] == b"b.safetensors"


def test_huggingface_hub_uses_our_download(hub):
    folder = hub.download()
    code = f"""
assert not hf.scan_cache_dir().warnings
hf.hf_hub_download({HUB_MODEL!r}, {WEIGHTS!r})
print(hf.snapshot_download({HUB_MODEL!r}, local_files_only=True))"""
    assert huggingface_hub(hub, code) == str(folder)
    assert len(hub.transfers()) == 1


def test_we_use_a_download_by_huggingface_hub(hub):
    huggingface_hub(hub, f"for name in {list(NEEDED)}: hf.hf_hub_download({HUB_MODEL!r}, name)")
    assert files_of(hub.download(HF_HUB_OFFLINE="1")) == NEEDED
    hub.commit = "b" * 40
    hub.files["config.json"] = b'{"new": true}'
    assert files_of(hub.download()) == NEEDED | {"config.json": b'{"new": true}'}
    assert len(hub.transfers()) == 1
    assert (hub.repo / "refs/main").read_text() == hub.commit


@pytest.mark.parametrize("revision", ["v1.0", "refs/pr/1", "a" * 40])
def test_a_revision_is_remembered(hub, revision):
    hub.revisions = {revision}
    folder = hub.download(HUB_MODEL, "--revision", revision)
    assert hub.download(HUB_MODEL, "--revision", revision, HF_HUB_OFFLINE="true") == folder
    assert "no such revision" in hub.refusal()


@pytest.mark.parametrize(
    ("env", "cache"),
    [
        ({"XDG_CACHE_HOME": "x"}, "x/huggingface/hub"),
        ({"XDG_CACHE_HOME": "x", "HF_HOME": "~/h"}, "h/hub"),
        ({"HF_HOME": "h", "HF_HUB_CACHE": "c"}, "c"),
    ],
)
def test_variables_move_the_cache(hub, env, cache):
    assert (hub.home / hub.download(**env)).parents[2] == hub.home / cache


@pytest.mark.parametrize("shards", [(), ("a.safetensors", "b.safetensors")])
def test_a_revision_resolves_to_its_commit_and_size_without_the_weights(hub, shards):
    if shards:
        shard(hub, *shards)
    size = sum(len(data) for name, data in hub.files.items() if name not in UNNEEDED)

    def resolve(**env):
        assert hub.run(HUB_MODEL, "--resolve-to", "found", **env) == (0, ""), hub.log
        return (hub.home / "found").read_text()

    first = f"{hub.commit} {size}\n"
    assert resolve() == first
    assert not any(map(hub.transfers, (WEIGHTS, *shards)))
    hub.download()
    hub.commit = "b" * 40
    assert resolve() == f"{hub.commit} {size}\n"
    assert resolve(HF_HUB_OFFLINE="1") == first
    hub.intercept = lambda request: request.reply(503)
    assert resolve() == first


def test_offline_asks_nothing(hub):
    assert "unset HF_HUB_OFFLINE" in hub.refusal(HF_HUB_OFFLINE="1")
    assert not hub.requests


def test_a_failed_update_keeps_the_snapshot_before_it(hub):
    folder = hub.download()
    hub.commit = "b" * 40
    hub.files[WEIGHTS] = b"newer"
    hub.faults[WEIGHTS] = [lambda request, _: request.reply(403)]
    assert hub.download() == folder
    assert "using the cached copy" in hub.log
    assert hub.download(HF_HUB_OFFLINE="1") == folder


def test_a_mirror_without_hashes_gives_the_same_files(hub):
    hub.bare_mirror = True
    folder = hub.download()
    assert files_of(folder) == NEEDED
    config = folder / "config.json"
    assert config.resolve() == hub.repo / "blobs" / blob_name(config.name, config.read_bytes())


@pytest.mark.parametrize("name", ["../../../escaped", "{home}/escaped", "..", "a\0b"])
def test_a_shard_cannot_lie_outside_the_snapshot(hub, name):
    shard(hub, name.format(home=hub.home))
    assert "no plain file name" in hub.refusal()
    assert not list(hub.home.rglob("escaped"))


def test_neither_can_a_commit_or_a_revision(hub):
    hub.commit = "../../escaped"
    assert "as the commit" in hub.refusal()
    assert "not a branch" in hub.refusal(HUB_MODEL, "--revision", "../../escaped")
    assert not list(hub.home.iterdir())


@pytest.mark.parametrize("name", [WEIGHTS, "tokenizer.json", "config.json"])
def test_a_model_that_cannot_be_served_is_not_fetched(hub, name):
    del hub.files[name]
    assert name in hub.refusal()
    assert len(hub.requests) == 1


def test_a_server_refuses_an_unknown_family_before_its_weights_but_download_fetches_it(hub):
    hub.files["config.json"] = b'{"model_type": "bert"}'
    assert 'model_type = "bert"' in hub.refusal(HUB_MODEL, "--port=0", "--device=cpu", verb="serve")
    assert not hub.transfers()
    assert files_of(hub.download())[WEIGHTS] == NEEDED[WEIGHTS]


def test_a_resolver_succeeds_in_saying_that_the_weights_cannot_be_read(hub):
    del hub.files[WEIGHTS]
    assert hub.run(HUB_MODEL, "--resolve-to", "found") == (0, "")
    assert (hub.home / "found").read_text().startswith(f"refused: {HUB_MODEL}: it has neither")


def test_the_files_that_declare_a_quantisation_are_fetched(hub):
    names = ("hf_quant_config.json", "quantize_config.json", "quant_config.json")
    declarations = dict.fromkeys(names, b"{}")
    hub.files |= declarations
    assert files_of(hub.download()) == NEEDED | declarations


def test_a_model_larger_than_the_disk_is_not_fetched(hub):
    def describe_huge_files(request):
        if request.command == "HEAD":
            return request.reply(200, length=2**57)
        hub.send_listing(request, "main")

    hub.intercept = describe_huge_files
    assert "set HF_HOME to a larger disk" in hub.refusal()


def test_a_cache_that_cannot_be_written_is_named(hub):
    (hub.home / "file").touch()
    assert "file/hub/models--owner--tiny: Not a directory" in hub.refusal(HF_HOME="file")


def test_a_local_path_never_reaches_the_hub(hub):
    (hub.home / HUB_MODEL).mkdir(parents=True)
    (hub.home / WEIGHTS).touch()
    assert str(hub.download(HF_HUB_DOWNLOAD_TIMEOUT="nonsense")) == HUB_MODEL
    assert "is a file; name the model's folder" in hub.refusal(WEIGHTS)
    for path in ["./owner/tniy", f"{hub.home}/tniy", "~/tniy", "owner/tiny/x", "owner/tniy/"]:
        assert "no such folder, and not a hub id" in hub.refusal(path)
    assert not hub.requests
