"""MkDocs hooks: the parts of the manual that come from outside `docs/`.

Pages are written to read well on a git host, so they link to the examples and the changelog where
those lie. The site gets a copy of each, and its links are turned to the copies.
"""

import logging
import re
import warnings
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import llmbay
import llmbay_cli
from settings_page import with_current_tables

ROOT = Path(__file__).parents[2]
SETTINGS_PAGE = ROOT / "docs" / "reference" / "settings.md"
OTHER_NAMES = "<!-- every other public name of llmbay -->"

log = logging.getLogger("mkdocs.hooks")


def on_pre_build(config: MkDocsConfig) -> None:
    # The highlighter's use of Pygments would fill the log with one notice for each code block.
    warnings.filterwarnings("ignore", "get_lexer_by_name", DeprecationWarning)

    # Plugins add their commands when the command line is parsed, and not on import.
    llmbay_cli.main.make_context("llmbay", [], resilient_parsing=True)
    llmbay_cli.main.context_settings["help_option_names"] = []  # The page says so once.

    # This page is kept in the repository, so that it can be read without building the site.
    committed = SETTINGS_PAGE.read_text()
    if (current := with_current_tables(committed)) != committed:
        SETTINGS_PAGE.write_text(current)
        log.warning("docs/reference/settings.md was out of date and is rewritten. Commit it.")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    changelog = (ROOT / "CHANGELOG.md").read_text().replace("](docs/", "](")
    files.append(File.generated(config, "changelog.md", content=changelog))
    for example in ROOT.glob("examples/*.py"):
        page = f"# {example.name}\n\n```python\n{example.read_text()}```\n"
        files.append(File.generated(config, f"examples/{example.stem}.md", content=page))
    return files


def on_page_markdown(markdown: str, **page_and_site: object) -> str:
    markdown = re.sub(r"\.\./(examples/\w+)\.py\)", r"\1.md)", markdown)
    markdown = markdown.replace("../CHANGELOG.md)", "changelog.md)")
    # This note is for those who meet a generated page unfilled, on a git host.
    markdown = re.sub(r"^> The \[built manual\].*", "", markdown, flags=re.MULTILINE)
    if OTHER_NAMES in markdown:
        markdown = markdown.replace(OTHER_NAMES, _names_on_no_page())
    return markdown


def _names_on_no_page() -> str:
    pages = "".join(page.read_text() for page in ROOT.glob("docs/reference/*.md"))
    placed = re.findall(r"^::: llmbay\.(\w+)$", pages, re.MULTILINE)
    return "\n".join(f"::: llmbay.{name}" for name in llmbay.__all__ if name not in placed)
