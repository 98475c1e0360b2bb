"""Checks that the Markdown pages and the code refer only to things that exist."""

import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def project_files():
    """Returns the regular files that git tracks or would track, relative to the root."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(command, cwd=ROOT, text=True).split("\0")
    return [Path(name) for name in names if (ROOT / name).is_file()]


FILES = project_files()
PAGES = [file for file in FILES if file.suffix == ".md"]
# This file is left out, because its examples name pages that do not exist.
CODE = [file for file in FILES if file.suffix != ".md" and ROOT / file != Path(__file__)]
TOP_FOLDERS = {file.parts[0] for file in FILES if len(file.parts) > 1}


def read(file):
    return (ROOT / file).read_text(encoding="utf-8", errors="replace")


def without_code_blocks(text):
    return re.sub(r"^```.*?^```", "", text, flags=re.M | re.S)


def anchors(text):
    """Returns the anchors that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.*)", without_code_blocks(text), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(target, base):
    """Returns whether `target`, a path with an optional #anchor, exists relative to `base`."""
    path, _, anchor = target.partition("#")
    file = ROOT / base / path
    return file.exists() and (not anchor or anchor in anchors(read(file)))


def links(page):
    """Returns a page's relative links. A link within the page gets the page's name."""
    prose = re.sub(r"`[^`]*`", "", without_code_blocks(read(page)))
    targets = re.findall(r"\]\((?!https?:)([^)]*)\)", prose)
    return [page.name + target if target.startswith("#") else target for target in targets]


def broken_links(page):
    return [target for target in links(page) if not resolves(target, page.parent)]


def missing_paths(page):
    """Returns the paths or globs in a page that start with a top-level folder and match nothing."""
    text = re.sub(r"\]\([^)]*\)", "]", read(page))
    pattern = rf"(?<![\w/.~-])(?:{'|'.join(map(re.escape, TOP_FOLDERS))})/[\w/.*-]*"
    paths = [path.rstrip("./") for path in re.findall(pattern, text)]
    return [path for path in paths if not any(ROOT.glob(path))]


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_links_and_anchors_resolve(page):
    assert broken_links(page) == []


# The changelog describes earlier releases, whose paths may have gone.
@pytest.mark.parametrize("page", [page for page in PAGES if page.name != "CHANGELOG.md"], ids=str)
def test_source_paths_exist(page):
    assert missing_paths(page) == []


def test_a_broken_page_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A `good` one, too\n[a](#a-good-one-too) [b](#bad) [c](gone.md) [d](page.md)\n"
        "`core/base/`, `core/*.h`, `core/gone.h` and `build/core/ignored`\n"
    )
    assert broken_links(page) == ["page.md#bad", "gone.md"]
    assert missing_paths(page) == ["core/gone.h"]


def test_the_index_lists_every_page():
    index = Path("docs/README.md")
    listed = {index.parent / target for target in links(index)} | {index}
    assert {page for page in PAGES if page.parts[0] == "docs"} <= listed


def test_pages_that_the_code_names_exist():
    pattern = r"(?<![\w/])(?:docs/[\w/-]+|CONTRIBUTING)\.md(?:#[\w-]+)?"
    named = [(str(file), target) for file in CODE for target in re.findall(pattern, read(file))]
    assert named
    assert [(file, target) for file, target in named if not resolves(target, ".")] == []


def test_cpp_names_in_the_tour_exist():
    names = re.findall(r"`(k?[A-Z][a-z][A-Za-z:]*)`", read("CONTRIBUTING.md"))
    named = {part for name in names for part in name.split("::")}
    source = "".join(read(file) for file in CODE if file.suffix in (".h", ".cc"))
    assert named
    assert named - set(re.findall(r"\w+", source)) == set()
