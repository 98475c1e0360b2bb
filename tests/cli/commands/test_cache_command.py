"""`rekindle cache`, on copies of the block file that every release must read."""

import fcntl
import os
import shutil
import time
from pathlib import Path

import pytest

from tests.harness.cache_files import flip_a_bit, make_older
from tests.harness.program import ROOT, run_rekindle

FILE_BYTES = 3 * 4096


@pytest.fixture
def root(tmp_path):
    return shutil.copytree(ROOT / "tests/agent/cache/format_v1", tmp_path / "k v")


@pytest.fixture
def block(root):
    (file,) = root.rglob("*.kv")
    return file


def copy_of(block, digit, suffix=".kv"):
    """Copies the block's file to the name of another key."""
    return Path(shutil.copy(block, block.with_name(block.stem[:-1] + digit + suffix)))


def test_ls_describes_each_model_and_changes_nothing(root, block):
    make_older(block, hours=2)
    partial = copy_of(block, "0", ".abcdef.partial")
    result = run_rekindle("cache", "ls", root)
    assert result.returncode == 0
    for part in ("d" * 64, "fixture-f16", "last used  2h", "partial    1", "in all: 1 (12 KiB)"):
        assert part in result.stdout
    assert run_rekindle("cache", "verify", root).returncode == 0
    assert partial.exists()


def test_ls_gives_a_unit_for_an_age_of_zero(root, block):
    make_older(block, hours=-1)
    assert "last used  0s to 0s ago" in run_rekindle("cache", "ls", root).stdout


@pytest.mark.parametrize(
    "damage",
    [
        lambda file: flip_a_bit(file, offset=20),
        lambda file: flip_a_bit(file, offset=5000),
        lambda file: os.truncate(file, 0),
        lambda file: os.truncate(file, 4096),
        lambda file: os.truncate(file, FILE_BYTES + 1),
    ],
)
def test_verify_names_damaged_files_and_gc_removes_them_if_asked(root, block, damage):
    misnamed = copy_of(block, "0")
    damage(block)
    result = run_rekindle("cache", "verify", root)
    assert result.returncode == 3
    assert str(block) in result.stdout
    assert str(misnamed) in result.stdout
    assert "kept: 2" in run_rekindle("cache", "gc", root).stdout
    assert "damaged 2" in run_rekindle("cache", "gc", root, "--remove-damaged").stdout
    assert not list(root.rglob("*.kv"))


def test_gc_takes_the_oldest_and_spares_live_writers_and_strangers(root, block):
    old, older, oldest = files = [copy_of(block, digit) for digit in "012"]
    dead, live = (copy_of(block, digit, ".abcdef.partial") for digit in "34")
    stranger = copy_of(block, "5", ".bak")
    for hours, file in enumerate([*files, stranger], start=1):
        make_older(file, hours)
    os.utime(block)

    with live.open() as writer:
        fcntl.flock(writer, fcntl.LOCK_EX)
        assert run_rekindle("cache", "gc", root, "--cache-max-age", "2h30m").returncode == 0
        assert [file.exists() for file in (older, oldest, dead)] == [True, False, False]
        assert run_rekindle("cache", "gc", "--nvme-cache", 2 * FILE_BYTES, root).returncode == 0
    assert set(block.parent.iterdir()) == {block, old, live, stranger}


@pytest.mark.parametrize("flags", [(), ("--cache-max-age", "none")])
def test_gc_removes_nothing_for_its_age_without_a_limit(root, block, flags):
    make_older(block, hours=10_000)
    assert "kept: 1" in run_rekindle("cache", "gc", root, *flags).stdout


def test_gc_lets_a_file_from_the_future_grow_old(root, block):
    make_older(block, hours=-10_000)
    assert run_rekindle("cache", "gc", root).returncode == 0
    assert block.stat().st_mtime < time.time()


def test_a_later_format_is_listed_and_not_called_damaged(root, block):
    space = block.parents[1]
    flip_a_bit(block, offset=9)
    space.rename(space.with_name(space.name.replace("kv1", "kv2")))
    assert "kv2-" in run_rekindle("cache", "ls", root).stdout
    assert "not checked: 1" in run_rekindle("cache", "verify", root).stdout
    assert "kept: 1" in run_rekindle("cache", "gc", root, "--remove-damaged").stdout


@pytest.mark.parametrize("action", ["ls", "verify", "gc"])
def test_a_wrong_folder_is_named(action, tmp_path, block):
    for wrong, cause in ((tmp_path / "absent", "No such file"), (block, "Not a directory")):
        result = run_rekindle("cache", action, wrong)
        assert (result.returncode, result.stdout) == (1, "")
        assert f"{wrong}: {cause}" in result.stderr
    assert not (tmp_path / "absent").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "verify"),
        (["prune", "."], 'unexpected "prune"; see rekindle cache --help'),
        (["ls"], "DIR is missing; see rekindle cache ls --help"),
        (["ls", "a", "b"], 'unexpected "b"'),
        (["gc", "absent", "--cache-max-age", "0s"], "less than 1s"),
        (["gc", "absent", "--cache-max-age", "never"], 'or "none" for no limit'),
    ],
)
def test_a_wrong_command_line_exits_with_2(words, message):
    result = run_rekindle("cache", *words)
    assert result.returncode == 2
    assert message in result.stderr
