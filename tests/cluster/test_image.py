"""What NVIDIA's container runtime needs of the CUDA image."""

import json
import shutil
import tarfile

from tests.cluster.kube import run
from tests.harness.program import BINARY, ROOT


def make_library(file):
    file.parent.mkdir(parents=True, exist_ok=True)
    run(
        "c++",
        "-shared",
        f"-Wl,--no-as-needed,-soname,{file.name}",
        "-o",
        file,
        "-x",
        "c++",
        "-",
        stdin="",
    )


def test_the_loader_finds_a_driver_that_the_runtime_adds(tmp_path):
    """Empty libraries stand for the CUDA module and the driver, so that it needs no nvcc."""
    program, archive, root = tmp_path / "rekindle", tmp_path / "image.tar", tmp_path / "root"
    shutil.copy(BINARY, program)
    make_library(tmp_path / "librekindle_cuda.so")
    run("env", f"REKINDLE_BINARY={program}", ROOT / "scripts/image", "--cuda", archive)
    with tarfile.open(archive) as image:
        for layer in json.load(image.extractfile("manifest.json"))[0]["Layers"]:
            with tarfile.open(fileobj=image.extractfile(layer)) as files:
                files.extractall(root)
    assert "libc.so.6" in run("/sbin/ldconfig", "-p", "-C", root / "etc/ld.so.cache")

    # The runtime mounts the driver where the host has it, names that folder, and runs ldconfig.
    make_library(root / "usr/lib64/libdriver.so.1")
    (root / "etc/ld.so.conf.d/00-driver.conf").write_text("/usr/lib64\n")
    run("/sbin/ldconfig", "-r", root)
    preloading = ["/bin/env", "LD_PRELOAD=libdriver.so.1", "LD_TRACE_LOADED_OBJECTS=1"]
    assert "/usr/lib64/libdriver.so.1" in run(
        "chroot", root, *preloading, "/usr/local/bin/rekindle"
    )
