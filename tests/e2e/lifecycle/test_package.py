"""What `cmake --install` and the Debian package deliver must work away from the checkout."""

import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.harness.processes import Process
from tests.harness.program import BUILD, ROOT
from tests.harness.waiting import PATIENCE_S

HAS_MODULE = (BUILD / "librekindle_cuda.so").exists()


def output(*words, **options):
    return subprocess.check_output(list(map(str, words)), text=True, **options).strip()


def field(package, name):
    return output("dpkg-deb", "--field", package, name)


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    return output(ROOT / "scripts/package", tmp_path_factory.mktemp("package"), umask=0o077)


@pytest.fixture(scope="module", params=["package", "cmake"])
def program(request, package, tmp_path_factory):
    """The installed program, after its prefix has been moved."""
    folder = tmp_path_factory.mktemp("installed")
    if request.param == "package":
        output("dpkg-deb", "--extract", package, folder)
    else:
        output("cmake", "--install", BUILD, "--prefix", folder / "usr")
    return (folder / "usr").rename(folder / "moved") / "bin/rekindle"


def test_it_serves(program, tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small = ("--device-cache", "16Mi", "--host-cache", "16Mi", "--served-model-name", "tiny")
    server = Process([program, "serve", tiny_model, "--device=cpu", "--port=0", *small], tmp_path)
    try:
        answer = server.client.chat.completions.create(
            model="tiny",
            messages=[{"role": "user", "content": "Hello"}],
            max_tokens=3,
            extra_body={"ignore_eos": True},
        )
        assert answer.usage.completion_tokens == 3
        server.stop()
    finally:
        server.kill()


@pytest.mark.skipif(not HAS_MODULE, reason="built without the CUDA Toolkit")
def test_it_loads_its_own_cuda_module(program, tiny_model, tmp_path):
    # The module is looked for only where there is a driver. An empty library passes for one.
    output("g++", "-shared", "-x", "c++", os.devnull, "-o", tmp_path / "libcuda.so.1")
    result = subprocess.run(
        [program, "serve", tiny_model, "--device=cuda", "--port=0"],
        env={"HOME": str(tmp_path), "LD_LIBRARY_PATH": str(tmp_path), "LD_DEBUG": "libs"},
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
    )
    module = program.parents[1] / "lib/rekindle/librekindle_cuda.so"
    assert str(module) in re.findall(r"calling init: (\S+)", result.stderr)
    assert re.search(r"rekindle: --device cuda: .*driver", result.stderr)


def test_the_package_depends_on_what_it_links_except_cuda(package, tmp_path):
    output("dpkg-deb", "--extract", package, tmp_path)
    linked = set()
    for file in (tmp_path / "usr/lib/rekindle").iterdir():
        linked |= set(re.findall(r"NEEDED.*\[(.*)\]", output("readelf", "--dynamic", file)))
    depends = {entry.split()[0] for entry in field(package, "Depends").split(",")}
    # Some dependencies are virtual packages, so this looks for the packages that provide them.
    known = output(
        "dpkg-query", "--show", "--showformat=${binary:Package} ${Package} ${Provides}\n"
    )
    rows = [line.replace(",", " ").split() for line in known.split("\n")]
    owners = [owner for owner, *names in rows if depends.intersection(names)]
    provided = {Path(name).name for name in output("dpkg", "--listfiles", *owners).split("\n")}
    missing = [name.split(".")[0] for name in linked - provided]
    assert missing == (["libcublasLt"] if HAS_MODULE else [])
    assert "ca-certificates" in depends


def test_the_packages_files_are_roots_and_anyone_can_read_them(package):
    entries = {tuple(line.split()[:2]) for line in output("dpkg", "-c", package).split("\n")}
    modes = ("drwxr-xr-x", "-rwxr-xr-x", "-rw-r--r--", "lrwxrwxrwx")
    assert entries == {(mode, "root/root") for mode in modes}


def test_the_program_the_package_and_the_chart_have_one_version(package):
    version = field(package, "Version")
    chart = yaml.safe_load((ROOT / "charts/rekindle/Chart.yaml").read_text())
    assert (chart["version"], chart["appVersion"]) == (version, version)
    assert output(BUILD / "rekindle", "--version") == f"rekindle {version}"
