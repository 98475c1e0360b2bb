"""Runs clang-tidy, from the project's root, on the files that changed since they last passed.

Nearly all of clang-tidy's time goes into the library headers that a file includes. So the files
that the build compiles together (see cmake/targets.cmake) are joined into one text and checked at
once. They are pasted in rather than included, because some warnings are given only for a main file.

A pass is remembered under the tool's version, its config, the flags and the sources, along with a
digest of every header that was read. Nothing in it depends on where the checkout lies.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path.cwd()
HEADER_READ = re.compile(r"^\.+ (.*)\n", re.MULTILINE)  # This is what -H prints.
HIDDEN_WARNINGS = re.compile(r"^\d+ warnings? generated\.\n", re.MULTILINE)
UNITY_MEMBER = re.compile(r'^#include "(.*\.cc)"$', re.MULTILINE)


@dataclass
class Unit:
    """Source files that are checked as one, and the flags that they are compiled with."""

    files: list[str]
    flags: list[str]


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


@functools.cache
def file_digest(name: str) -> str:
    return digest(Path(name).read_bytes()) if Path(name).is_file() else "absent"


def portable(text: str) -> str:
    return text.replace(str(ROOT), ".")


def relative(name: str) -> str:
    return os.path.relpath(os.path.realpath(name))


def clang_flags(command: str) -> list[str]:
    """Returns a compile command's flags, without its files and GCC's precompiled header."""
    flags: list[str] = []
    words = iter(shlex.split(command)[1:])
    for word in words:
        if word in ("-o", "-c"):
            next(words)
        elif flags[-1:] == ["-include"] and word.endswith("cmake_pch.hxx"):
            flags.pop()
        else:
            flags.append(word)
    return flags


def compiled_units() -> list[Unit]:
    """Returns a unit for each file that is compiled alone, and one for each target's others.

    Joining all of a target's unity files also finds two equal names that the build happens to
    keep apart today, and would not after a file is added.
    """
    units: dict[Path, Unit] = {}
    for entry in json.loads(Path("build/compile_commands.json").read_text()):
        source, flags = Path(entry["file"]), clang_flags(entry["command"])
        if source.parent.name == "Unity":
            members = map(relative, UNITY_MEMBER.findall(source.read_text()))
            units.setdefault(source.parent, Unit([], flags)).files.extend(members)
        elif source.suffix == ".cc":
            units[source] = Unit([relative(entry["file"])], flags)
    return list(units.values())


def select(files: list[str], compiled: list[str]) -> set[str]:
    """Returns the compiled files among `files`, and for each header one that includes it."""
    chosen = set(files) & set(compiled)
    texts = {source: Path(source).read_text(encoding="utf-8") for source in compiled}
    for file in files:
        users = [source for source in compiled if f'#include "{file}"' in texts[source]]
        if users and chosen.isdisjoint(users):
            chosen.add(min(users, key=lambda source: Path(source).parent != Path(file).parent))
    return chosen


def run_clang_tidy(unit: Unit) -> tuple[bool, str, set[str]]:
    """Returns whether the unit passed, the tool's messages and the headers that it read."""
    places: list[str] = []  # The file and line that each line of the joined text came from.
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".cc", dir="build") as joined:
        for file in unit.files:
            lines = Path(file).read_text(encoding="utf-8").removesuffix("\n").split("\n")
            places += (f"{file}:{number}" for number in range(1, len(lines) + 1))
            print(*lines, sep="\n", file=joined, flush=True)
        # A lone file is checked where it is, since Highway's sources include themselves by name.
        main_file = joined.name if len(unit.files) > 1 else unit.files[0]
        command = ["clang-tidy", "--quiet", main_file, "--", *unit.flags, "-H"]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
    messages = result.stdout + HIDDEN_WARNINGS.sub("", HEADER_READ.sub("", result.stderr))
    joined_place = rf"\S*{Path(joined.name).name}:(\d+)"
    messages = re.sub(joined_place, lambda match: places[int(match[1]) - 1], messages)
    return result.returncode == 0, messages, set(HEADER_READ.findall(result.stderr))


class Tidy:
    def __init__(self, cache: Path) -> None:
        self.cache = cache
        self.version = subprocess.check_output(["clang-tidy", "--version"], text=True)

    def passes_folder(self, unit: Unit) -> Path:
        digests = map(file_digest, [*unit.files, __file__, ".clang-tidy"])
        key = [self.version, *unit.files, *map(portable, unit.flags), *digests]
        return self.cache / digest(json.dumps(key).encode())

    def has_passed(self, unit: Unit) -> bool:
        return any(
            all(file_digest(name) == known for name, known in json.loads(one.read_text()).items())
            for one in self.passes_folder(unit).glob("*.json")
        )

    def check(self, unit: Unit) -> bool:
        passed, messages, read = run_clang_tidy(unit)
        if not passed:
            print(portable(f"{messages}{os.path.commonpath(unit.files)}: failed"), flush=True)
            return False
        headers = {os.path.normpath(portable(os.path.realpath(name))) for name in read}
        record = json.dumps({name: file_digest(name) for name in sorted(headers)}).encode()
        folder = self.passes_folder(unit)
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as partial:
            partial.write(record)
        os.replace(partial.name, folder / f"{digest(record)}.json")
        return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("files", nargs="+")
    args = parser.parse_args()

    # Digests are taken first, so that a file edited during the run is not remembered as passing.
    for file in args.files:
        file_digest(file)
    units = compiled_units()
    chosen = select(args.files, [file for unit in units for file in unit.files])
    for file in args.files:
        if file.endswith(".cc") and file not in chosen:
            print(f"{file}: skipped, since this build does not compile it")
    units = [Unit(files, u.flags) for u in units if (files := sorted(chosen & set(u.files)))]
    tidy = Tidy(args.cache)
    stale = [unit for unit in units if not tidy.has_passed(unit)]
    stale_files = sum(len(unit.files) for unit in stale)
    print(f"clang-tidy: checking {stale_files} of {len(chosen)} files", flush=True)
    with ThreadPoolExecutor(args.jobs) as pool:
        passed = list(pool.map(tidy.check, stale))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
