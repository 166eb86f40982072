"""Sentences and commands that fit the 80 columns of a job's log.

Only a word that is longer than that, such as a path, makes a longer line.
"""

import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress

WIDTH = 80
# Both with the spaces before them. What stands in backticks counts as one word.
_WORD = r" *(?:`[^`]*`|[^ ])+"
_SHELL_WORD = r""" *(?:'[^']*'|"[^"]*"|\\.|[^ ])+"""


def wrapped(text: str, indent: int = 0) -> str:
    """Break long lines at spaces, and indent what follows a break by `indent` more.

    A command in backticks stays on one line if it can, and is valid in a shell if it cannot.
    """
    lines: list[str] = []
    for line in text.split("\n"):
        is_command = line.endswith("\\") or (lines and lines[-1].endswith("\\"))
        if len(line) <= WIDTH or is_command:
            lines.append(line)
            continue
        margin = len(line) - len(line.lstrip(" ")) + indent
        for short in _filled(re.findall(_WORD, line), margin, WIDTH):
            lines.append(command(short) if "`" in short else short)
    return "\n".join(lines)


def command(line: str) -> str:
    """A shell command, continued with backslashes."""
    if len(line) <= WIDTH:
        return line
    margin = len(line) - len(line.lstrip(" ")) + 4
    *first, last = _filled(re.findall(_SHELL_WORD, line), margin, WIDTH - 2, least_margin=1)
    return "".join(f"{one} \\\n" if len(one) < WIDTH - 1 else f"{one}\\\n" for one in first) + last


def listed(facts: Mapping[str, str]) -> str:
    """Each fact after its name, and aligned."""
    margin = max(map(len, facts), default=0) + 2
    lines = []
    for name, fact in facts.items():
        first, *rest = fact.split("\n")
        lines.append(wrapped(f"{name}:".ljust(margin) + first, margin))
        lines += [wrapped(" " * margin + line) for line in rest]
    return "\n".join(lines)


def from_detmpi(message: str) -> str:
    return wrapped(f"detmpi: {message}", 2)


def say(message: str) -> None:
    """Print progress, a note or a warning on standard error."""
    with suppress(OSError):  # a closed terminal or a full disk must not cost the job
        print(from_detmpi(message), file=sys.stderr, flush=True)


def _filled(words: Iterable[str], margin: int, width: int, least_margin: int = 0) -> list[str]:
    lines = [""]
    for spaced in words:
        word = spaced.lstrip(" ")
        if len(lines[-1] + spaced) <= width:
            lines[-1] += spaced
        else:
            lines.append(" " * (margin if margin + len(word) <= width else least_margin) + word)
    return list(filter(None, lines)) or [""]
