"""Checks the layering of the C++ files' includes.

A top-level folder may include only from those that MAY_USE gives it. Each second-level folder is a
library, as are the files directly in a top-level folder, and libraries may not include each other
in a cycle. No folder may grow past MAX_SOURCES source files.

Usage, from the project's root: layers.py FILE...
"""

import collections
import graphlib
import itertools
import re
import sys
from collections.abc import Iterator
from pathlib import Path

SERVING = {"core", "net", "frontend", "engine", "agent", "controller"}
MAY_USE: dict[str, set[str]] = {
    "core": set(),
    "net": {"core"},
    "frontend": {"core", "net"},
    "engine": {"core"},
    "agent": {"core", "net", "engine"},
    "controller": {"core", "net"},
    "tools": SERVING,
    "cli": SERVING | {"tools"},
    "bench": SERVING | {"tools"},  # It is not shipped, so nothing that is shipped may use it.
    "tests": SERVING | {"tools", "cli", "bench"},
}

MAX_SOURCES = 18

# Highway includes a file once per SIMD target, through a macro.
INCLUDE = re.compile(r'\s*#\s*(?:include|define\s+HWY_TARGET_INCLUDE)\s*([<"])([^>"]+)')


def includes(file: Path) -> Iterator[tuple[str, Path]]:
    """Yields the place, as FILE:LINE, and the header of each include that may be the project's."""
    for number, line in enumerate(file.read_text(encoding="utf-8").splitlines(), start=1):
        # Angle brackets can name the system's net/ folder, so the header must exist to count.
        if (match := INCLUDE.match(line)) and (match[1] == '"' or Path(match[2]).exists()):
            yield f"{file}:{number}", Path(match[2])


def violations(file: Path) -> Iterator[str]:
    folder = file.parts[0]
    if folder not in MAY_USE:
        yield f"{file}: {folder} is not a layer; add it to scripts/checks/layers.py"
        return
    for place, header in includes(file):
        used = header.parts[0]
        if ".." in header.parts or header.is_absolute():
            yield f"{place}: name {header} from the project's root"
        elif used in MAY_USE and used != folder and used not in MAY_USE[folder]:
            yield f"{place}: {folder}/ may not use {used}/"


def library_of(file: Path) -> str:
    return "/".join(file.parent.parts[:2])


def cycle(files: list[Path]) -> Iterator[str]:
    """If some libraries form a cycle, yields an include for each of its steps."""
    uses: dict[str, dict[str, str]] = {}
    for file in files:
        if file.parts[0] == "tests" or file.name == "main.cc":
            continue  # These belong to programs, which nothing includes.
        for place, header in includes(file):
            if header.parts[0] in MAY_USE and library_of(header) != library_of(file):
                uses.setdefault(library_of(file), {}).setdefault(library_of(header), place)
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError as error:
        for used, user in itertools.pairwise(error.args[1]):
            yield f"{uses[user][used]}: {user}/ uses {used}/, which is part of a cycle"


def crowded_folders(files: list[Path]) -> Iterator[str]:
    sources = collections.Counter(file.parent for file in files if file.suffix in (".cc", ".cu"))
    for folder, count in sources.items():
        if count > MAX_SOURCES:
            yield f"{folder}/ has {count} source files; divide it so none has over {MAX_SOURCES}"


def main() -> int:
    files = [Path(name) for name in sys.argv[1:]]
    found = [message for file in files for message in violations(file)] or list(cycle(files))
    found += crowded_folders(files)
    for message in found:
        print(message)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
