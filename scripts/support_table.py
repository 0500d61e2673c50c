#!/usr/bin/env python3
"""Rewrites the table of state in docs/support.md from the table of driver calls."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/support.md"
HEADING = "| state | after a fault |"


@dataclass
class Row:
    state: str
    test: str | None
    exceptions: list[str]

    def __str__(self) -> str:
        if self.test is None:
            return f"| {self.state} | Declines |"
        exceptions = ", ".join(f"`{name}`" for name in self.exceptions)
        outcome = f"Survives, but not after {exceptions}" if exceptions else "Survives"
        return f"| {self.state} | {outcome} |"


def rows() -> list[Row]:
    found = []
    table = (ROOT / "src/intercept/calls.def").read_text()
    for section in re.split(r"\n(?=SURVIVES|DECLINES|STATELESS)", table):
        if heading := re.match(r'(?:SURVIVES|DECLINES)\("([^"]+)"(?:,\s+"([^"]+)")?\)', section):
            blocking = re.findall(r"^\w+\((\w+), (?:Holds|Taints)<", section, re.MULTILINE)
            found.append(Row(heading[1], heading[2], blocking))
    return sorted(found, key=lambda row: row.test is None)


def updated_page() -> str:
    table = "\n".join([HEADING, "|---|---|", *map(str, rows())]) + "\n"
    before, after = re.split(re.escape(HEADING) + r"\n(?:\|.*\n)*", PAGE.read_text())
    return before + table + after


if __name__ == "__main__":
    PAGE.write_text(updated_page())
