"""The manual's links and paths lead somewhere, and its commands and options are specview's."""

import re
import shlex
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from specview.inspector.cli.main import COMMANDS, parse

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
REFERENCE = ROOT / "docs" / "reference.md"
PAGES = [README, ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def links(page):
    inline = (token for block in blocks(page) for token in block.children or ())
    targets = (token.attrGet("href") or token.attrGet("src") for token in inline)
    for target in filter(None, targets):
        if "://" not in target:
            name, _, anchor = target.partition("#")
            yield (page.parent / name).resolve() if name else page, anchor


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def commands(page):
    code = "".join(block.content for block in blocks(page) if block.type in ("fence", "code_block"))
    quoted_or_not = r"(?:'[^']*'|[^'\n|>])*"
    for words in re.findall(rf"^specview ({quoted_or_not})", code.replace("\\\n", ""), re.M):
        yield shlex.split(words, comments=True)


@every_page
def test_links_lead_somewhere(page):
    for path, anchor in links(page):
        assert path.exists()
        assert not anchor or anchor in anchors(path), f"{path.name}#{anchor}"


@every_page
def test_source_paths_exist(page):
    paths = re.findall(r"`((?:engine|inspector|sessions|tests)/[\w/.]*)`", page.read_text())
    # A column of test folders leaves out their common `tests/`.
    missing = [p for p in paths if not (ROOT / p).exists() and not (ROOT / "tests" / p).exists()]
    assert missing == []


@pytest.mark.parametrize("command", COMMANDS)
def test_the_reference_names_every_option(command, capsys):
    with pytest.raises(SystemExit):
        parse([command, "--help"])
    options = set(re.findall(r"^  (?:-\w[^,\n]*, )?(--[\w-]+)", capsys.readouterr().out, re.M))
    assert "--help" in options
    assert options <= set(re.findall(r"--[\w-]+", REFERENCE.read_text()))


def test_the_readme_links_to_every_page():
    assert set(PAGES[1:]) <= {path for path, _ in links(README)}


def test_specview_takes_every_command(monkeypatch, tmp_path):
    monkeypatch.setenv("SPECVIEW_CONFIG_DIR", str(tmp_path))
    (tmp_path / "profiles.toml").write_text('[profiles.qwen]\nargs = ["MODEL"]\n')
    found = [words for page in PAGES for words in commands(page)]
    assert len(found) > 40
    for words in found:
        assert parse(words).command == words[0]
