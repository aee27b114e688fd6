"""The docs' examples run, their links lead somewhere, and the reference is current."""

import ast
import re
import runpy
import shlex
from itertools import takewhile
from pathlib import Path

import pytest

from eigenstream.cli import build_app

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
EXAMPLES = sorted(ROOT.glob("examples/*/*.md"))


def examples(page, language="python"):
    pattern = rf"^```{language}\n(.*?)^```"
    return re.findall(pattern, page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page)], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for example in examples(page):
        exec(compile(example, page.name, "exec"), namespace)


def commands(page):
    """The arguments of each `eigenstream` command in the page's shell blocks."""
    for block in examples(page, "sh"):
        for line in block.replace("\\\n", " ").splitlines():
            words = shlex.split(line, comments=True)
            if "eigenstream" in words:
                words = words[words.index("eigenstream") + 1 :]
                yield list(takewhile(lambda word: word not in ("|", ">"), words))


def test_commands_have_options_that_exist():
    app = build_app()
    lines = [line for page in [*PAGES, *EXAMPLES] for line in commands(page)]
    assert lines
    for name, *arguments in lines:
        app.commands[name].make_context(name, arguments)


def without_blocks(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


def leads_somewhere(folder, target, page=None):
    """Whether the file exists and has the heading, spelt as GitHub spells its anchor."""
    name, _, anchor = target.partition("#")
    path = folder / name if name else page
    if not (anchor and path.exists()):
        return path.exists()
    headings = re.findall(r"^#+ (.*)", without_blocks(path), re.MULTILINE)
    return anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


@pytest.mark.parametrize("page", [*PAGES, *EXAMPLES], ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"`[^`\n]*`", "", without_blocks(page))
    targets = re.findall(r"\]\((?!https?:)([^)]+)", prose)
    assert [target for target in targets if not leads_somewhere(page.parent, target, page)] == []


def test_pages_that_the_code_and_the_changelog_name_exist():
    files = [*ROOT.glob("*.md"), *ROOT.glob("src/**/*.jinja")]
    for folder in "src", "tests", "benchmarks", "examples":
        files += (ROOT / folder).rglob("*.py")
    text = "\n".join(path.read_text("utf-8") for path in files)
    targets = set(re.findall(r"\bdocs/[\w-]+\.md(?:#[\w-]+)?", text))
    assert [target for target in targets if not leads_somewhere(ROOT, target)] == []


def published(benchmark):
    """The page and the marker of each call of `publish`."""
    source = benchmark.read_text("utf-8")
    for page, name in re.findall(r"(?<!def )(?<![.\w])publish\(\s*([^,]+),\s*([^,]+),", source):
        if page == "PAGE":
            (page,) = re.findall(r"^PAGE = (.*)", source, re.MULTILINE)
        yield ast.literal_eval(page), ast.literal_eval(name)


def test_the_markers_are_those_that_the_benchmarks_write():
    written = sorted({pair for path in ROOT.glob("benchmarks/*.py") for pair in published(path)})
    for marker in "(?m)^<!-- ([^/]*?) -->", "(?m)^<!-- /(.*?) -->":
        found = [(p.name, name) for p in PAGES for name in re.findall(marker, p.read_text("utf-8"))]
        assert sorted(found) == written


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []


def test_the_reference_is_built_from_todays_docstrings():
    built = runpy.run_path(str(ROOT / "docs/build_reference.py"))["reference"]()
    assert (ROOT / "docs/reference.md").read_text("utf-8") == built, "run: make docs"
