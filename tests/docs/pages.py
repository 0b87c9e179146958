"""The manual's pages, and the samples in them."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PAGES = [
    str(path.relative_to(ROOT))
    for pattern in ("README.md", "docs/*.md", "examples/*/README.md")
    for path in sorted(ROOT.glob(pattern))
]

# The samples that no test runs, by what they need. Run them before a release.
BY_HAND = {
    "a package index": r"^pip install|-m venv|/bin/activate",
    "PyTorch": r"executorch|^@case|python export\.py|export_cases\.py|tests\.aten\.export",
    "an exported model": r"^python (rerank|generate|classify)\.py",
    "fixed ports, or other services": r"vgf-serve serve|^export AWS_",
    "minutes, or a GPU": r"scripts/|^\.ci/run|benchmarks[/.]|tests\.(fuzz|vendors)|doctor .*--check",
    "glibc 2.38": r"^perf_analyzer",
    "a container engine or a cluster": r"\bdocker |^kubectl|^cd deploy|VGF_SERVE_MANAGE_TOKEN",
}

_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# A line, with those that continue it and its here-document.
_COMMAND = re.compile(r"^[^#\n](?:\\\n|<<'END'\n.*?\nEND|[^\n])*", re.MULTILINE | re.DOTALL)


class Sample(NamedTuple):
    """A block of code, or one command of a shell block."""

    language: str
    text: str

    @property
    def is_by_hand(self):
        return any(re.search(pattern, self.text) for pattern in BY_HAND.values())

    @property
    def arguments(self):
        """What it passes to `vgf-serve`, if that is its command."""
        found = self.language == "sh" and re.fullmatch(r"(?:\w+=\S+ )*vgf-serve (.*)", self.text, re.DOTALL)
        words = shlex.split(found[1].replace("\\\n", ""), comments=True) if found else []
        return [word for word in words if word != "&"]


def samples(page):
    """In the page's order. A block of plain text is a picture or a message, and no sample."""
    return [
        Sample(language, text)
        for language, block in _BLOCK.findall((ROOT / page).read_text())
        if language not in ("", "text")
        for text in (_COMMAND.findall(block) if language == "sh" else [block])
    ]


def prose(page):
    return _BLOCK.sub("", (ROOT / page).read_text())
