"""Progress on stderr, results on stdout."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from gpatch.files import to_json
from gpatch.progress import Progress, Status, silent

LOG_SECONDS = 15


def show(record: object, text: object, as_json: bool) -> None:
    typer.echo(to_json(record).rstrip() if as_json else str(text))


def _details(status: Status) -> str:
    parts = []
    if status.success is not None:
        parts.append(f"success {status.success:.0%}")
    if status.seconds_left is not None:
        parts.append("about {}:{:02} left".format(*divmod(round(status.seconds_left), 60)))
    return ", ".join(parts)


@contextmanager
def progress_display(wanted: bool = True) -> Iterator[Progress]:
    """A bar on a terminal. In a log, a line now and then, and one as soon as the time can be estimated."""
    from rich import console, progress

    if not wanted:
        yield silent
        return
    stderr = console.Console(stderr=True)
    if not stderr.is_terminal:
        logged, stage = -math.inf, ("", False)

        def log(status: Status) -> None:
            nonlocal logged, stage
            now = (status.task, status.seconds_left is None)
            if now != stage or time.monotonic() - logged > LOG_SECONDS:
                logged, stage = time.monotonic(), now
                typer.echo(f"{status.task}: {status.done:.0%}  {_details(status)}".rstrip(), err=True)

        yield log
        return
    task, details = (
        progress.TextColumn(f"{{task.{name}}}", markup=False) for name in ("description", "fields[details]")
    )
    columns = task, progress.BarColumn(20), progress.TaskProgressColumn(), details
    with progress.Progress(*columns, console=stderr, transient=True, refresh_per_second=2) as bar:
        only = bar.add_task("Loading", total=1, details="")
        yield lambda status: bar.update(only, description=status.task, completed=status.done, details=_details(status))
