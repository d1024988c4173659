"""What an experiment found, and its JSON, CSV, figures and page."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpatch.files import PAGE_FILE, RESULT_FILE, TABLE_FILE, to_csv, to_json, write_atomically
from gpatch.reporting.page import Block, Plot, Table, render

FILES = (RESULT_FILE, TABLE_FILE, PAGE_FILE)


@dataclass(frozen=True)
class Report:
    title: str
    findings: list[str]
    rows: list[dict[str, Any]]
    figures: dict[str, Any] = field(default_factory=dict)  # further keys of result.json
    blocks: Sequence[Block] = field(default=(), repr=False)  # the page between the findings and the table of rows

    def record(self) -> dict[str, Any]:
        return {**self.figures, "findings": self.findings, "rows": self.rows}

    def __str__(self) -> str:
        return "\n".join(self.findings)

    def save(self, folder: Path) -> None:
        for block in self.blocks:
            if isinstance(block, Plot):
                write_atomically(folder / f"{block.heading.lower().replace(' ', '-')}.png", block.png)
        page = render(self.title, self.findings, [*self.blocks, Table("Every measurement", self.rows)])
        write_atomically(folder / PAGE_FILE, page)
        write_atomically(folder / TABLE_FILE, to_csv(self.rows))
        write_atomically(folder / RESULT_FILE, to_json(self.record()))  # last, as it marks the work finished
