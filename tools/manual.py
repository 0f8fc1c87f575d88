"""MkDocs hooks that let one relative link work both in the repository and on the site.

A page may link to any file or folder of the repository. The site gets an extra page for each
linked file or folder that is outside docs/.
"""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parent.parent
DOCS = ROOT / "docs"
# Code blocks and spans match first, so that text inside them is never taken for a link.
CODE_OR_LINK = re.compile(r"^```.*?^```|`[^`\n]*`|(?<=\]\()(?!\w+:)([^)#\s]+)", re.S | re.M)
# The highlighter's language for each suffix that is not itself the name of a language.
LANGUAGES = {".h": "c", ".hpp": "cpp", ".txt": "cmake", ".S": "text", ".ld": "text"}


def _site_path(path: Path) -> Path:
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS)
    if path.name == "README.md" and path.parent in (ROOT, *ROOT.glob("backends/*")):
        return path.relative_to(ROOT).with_name("index.md")
    return Path("source", f"{path.relative_to(ROOT)}.md")


def _relinked(page: Path, found: Callable[[Path], None]) -> str:
    """Return the page's Markdown with links that work on the site. `found` gets each target."""

    def rewrite(match: re.Match[str]) -> str:
        if match[1] is None:
            return match[0]
        target = (page.parent / match[1]).resolve()
        if not target.exists() or not target.is_relative_to(ROOT):
            raise PluginError(f"{page.relative_to(ROOT)} links to {match[1]}, which does not exist")
        found(target)
        return os.path.relpath(_site_path(target), _site_path(page).parent)

    return CODE_OR_LINK.sub(rewrite, page.read_text("utf-8"))


def _listing(path: Path) -> str:
    """Return a page that shows a source file, or every text file in a folder."""
    text = f"# `{path.relative_to(ROOT)}`\n"
    for file in sorted(filter(Path.is_file, path.iterdir())) if path.is_dir() else [path]:
        try:
            code = file.read_text("utf-8")
        except UnicodeDecodeError:
            continue
        text += f"\n## `{file.name}`\n" if path.is_dir() else ""
        text += f"\n`````{LANGUAGES.get(file.suffix, file.suffix[1:])}\n{code}`````\n"
    return text


def on_files(files: Files, config: Any) -> Files:
    """Add every page that can be reached by links from the README or from docs/."""
    pending, done = [ROOT / "README.md", *DOCS.glob("*.md")], set()
    while pending:
        path = pending.pop()
        place = _site_path(path).as_posix()
        if path in done or not place.endswith(".md"):
            continue
        done.add(path)
        text = _relinked(path, pending.append) if path.suffix == ".md" else _listing(path)
        if original := files.get_file_from_path(place):
            files.remove(original)
        files.append(File.generated(config, place, content=text))
    return files
