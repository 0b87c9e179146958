"""What the manual points to exists: pages, headings, files, commands and options."""

import importlib
import re

import pytest
import typer

from tests.docs.pages import PAGES, ROOT, prose, samples


def anchors(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def links(page):
    """The path and the anchor of each relative link."""
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        yield ((ROOT / page).parent / path).resolve() if path else ROOT / page, anchor


def command(name):
    app = typer.Typer(add_completion=False)
    app.command()(getattr(importlib.import_module(f"vgfserve.cli.{name}"), name))
    return typer.main.get_command(app)


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    linked = {path for path, _ in links("README.md")}
    assert [page for page in PAGES[1:] if not linked & {ROOT / page, (ROOT / page).parent}] == []


@pytest.mark.parametrize("page", PAGES)
def test_command_lines_parse(page):
    for name, *arguments in filter(None, (sample.arguments for sample in samples(page))):
        command(name).make_context(name, arguments)


@pytest.mark.parametrize("page", PAGES)
def test_commands_in_the_text_have_the_options_named(page):
    for name, rest in re.findall(r"`vgf-serve (\w+)([^`]*)`", prose(page)):
        known = {option for parameter in command(name).params for option in parameter.opts}
        assert set(re.findall(r"--[\w-]+", rest)) <= known, name


def test_metrics_on_other_pages_are_on_their_own():
    """Other tests compare that page with a server."""
    named = {name for page in PAGES for name in re.findall(r"`(vgf_\w+)[`{]", prose(page))}
    listed = set(re.findall(r"`(vgf_\w+)`", prose("docs/metrics.md")))
    others = {"vgf_dump", "vgf_method"}  # Arm's tool, and a parameter
    assert [name for name in named - listed - others if not name.startswith("vgf_process_")] == []
