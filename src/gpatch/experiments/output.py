"""An experiment's output folder, checked before the work and written after it."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from gpatch.files import claim, refuse_to_overwrite
from gpatch.reporting.report import FILES, Report


@contextmanager
def reporting_to(out: str | os.PathLike[str] | None) -> Iterator[Callable[[Report], Report]]:
    """Give a function that saves a report into `out`, if there is one, and hands the report back."""
    if out is None:
        yield lambda report: report
        return
    folder = Path(out)

    def publish(report: Report) -> Report:
        report.save(folder)
        return report

    with claim(folder):
        refuse_to_overwrite(*(folder / name for name in FILES))
        yield publish
