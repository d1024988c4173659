"""Writing results so that a crash, a full disk or a second run never damages a finished one."""

import csv
import io
import json
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import fsync
from pathlib import Path
from typing import Any

from gpatch.errors import InputError

# What a folder of results holds.
PATCH_FILE = "patch.png"
CHECKPOINT_FILE = "checkpoint.safetensors"
RESULT_FILE = "result.json"
TABLE_FILE = "result.csv"
PAGE_FILE = "report.html"


def write_atomically(path: Path, content: bytes | str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
            file.flush()
            fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def to_json(value: object) -> str:
    return json.dumps(value, indent=1, allow_nan=False, default=str) + "\n"


def to_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    def as_text(cell: object) -> object:
        # A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    writer.writerows({key: as_text(cell) for key, cell in row.items()} for row in rows)
    return text.getvalue()


def refuse_to_overwrite(*paths: Path) -> None:
    for path in paths:
        if path.exists():
            raise InputError(f"{path} already exists. Choose another --out, or move it away.")


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Hold `folder` for one run, which also proves that it can be written. A killed run's hold ends with it."""
    import filelock

    try:
        folder.mkdir(parents=True, exist_ok=True)
        held = filelock.FileLock(folder / ".lock", blocking=False).acquire()
    except filelock.Timeout:
        raise InputError(f"Another run is writing to {folder}. Wait for it, or choose another --out.") from None
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from None
    with held:
        yield
