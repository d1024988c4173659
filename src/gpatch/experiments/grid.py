"""Many runs from one file: resumable, and shared among torchrun's workers."""

import hashlib
import json
import os
import re
from contextlib import nullcontext
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from gpatch.errors import InputError, first_line
from gpatch.experiments.grid_file import read_grid
from gpatch.experiments.paper import paper_figure
from gpatch.experiments.run import Run
from gpatch.files import PATCH_FILE, RESULT_FILE, claim, refuse_to_overwrite, to_json
from gpatch.images.listing import load_images
from gpatch.models.loading import load_model
from gpatch.models.network import names_code
from gpatch.patches.file import load_patch
from gpatch.progress import Progress, silent
from gpatch.reporting.page import Card, Cards
from gpatch.reporting.report import Report
from gpatch.training.workers import ALONE, Workers

MAX_CARDS = 200


def grid(
    file: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    images: str | os.PathLike[str] | None = None,
    test_images: str | os.PathLike[str] | None = None,
    allow_code: bool = False,
    workers: Workers = ALONE,
    progress: Progress = silent,
) -> Report:
    """Train every cell of a grid file that is not finished, and sum them all up. The photos given here win."""
    given = {key: os.fspath(value) for key, value in {"images": images, "test_images": test_images}.items() if value}
    cells, folder = [cell | given for cell in read_grid(Path(file))], Path(out)
    code = [name for cell in cells for name in cell["model"] if names_code(name)]
    if code and not allow_code:
        raise InputError(f"The grid names code, {code[0]}. If you trust it, add --allow-code.")
    for photos in {cell[key] for cell in cells for key in ("images", "test_images") if key in cell}:
        load_images(photos)
    varying = [key for key in dict.fromkeys(k for cell in cells for k in cell) if _varies(key, cells)]
    model_named = lru_cache(maxsize=1)(lambda names, device: [load_model(name, device) for name in names])

    def run_cell(number: int, cell: dict[str, Any]) -> dict[str, Any]:
        row = {key: cell.get(key) for key in varying} | {"model": " + ".join(cell["model"])}
        try:
            victims = model_named(tuple(cell["model"]), cell.get("device"))
            run = Run(victims, **{key: value for key, value in cell.items() if key != "model"})
            name = _folder_name(run.job)
            stage = f"Cell {number + 1} of {len(cells)}"
            result = run.into(folder / name, progress=lambda now: progress(now._replace(task=f"{stage}: {now.task}")))
        except Exception as error:  # one cell's failure, of whatever kind, must not cost the others
            return row | {
                "status": "failed",
                "error": str(error) if isinstance(error, InputError) else first_line(error),
            }
        low, high = result["interval"]
        row |= {"status": "done", "asr": result["asr"], "low": low, "high": high, "paper": paper_figure(result)}
        return (
            row | {key: result[key] for key in ("correct", "images_seen", "train_seconds", "notes")} | {"folder": name}
        )

    with claim(folder) if workers.leads else nullcontext():
        if not _holds_summary(folder):
            refuse_to_overwrite(folder / RESULT_FILE, folder / PATCH_FILE)
        rows = workers.share_out([partial(run_cell, number, cell) for number, cell in enumerate(cells)])
        report = _summary(rows, ["model", *varying], folder, Path(file).name)
        if workers.leads:
            report.save(folder)
    return report


def _varies(key: str, cells: list[dict[str, Any]]) -> bool:
    return any(cell.get(key) != cells[0].get(key) for cell in cells)


def _folder_name(job: dict[str, Any]) -> str:
    """Readable, and ending in a digest of everything, so that a changed cell never finds an old one's folder."""
    words = f"{Path(job['model']).name.partition('.')[0]} {job['size']} {job['target_name'] or 'untargeted'}"
    return f"{re.sub(r'[^a-z0-9_]+', '-', words.lower())[:80]}-{hashlib.sha256(to_json(job).encode()).hexdigest()[:10]}"


def _holds_summary(folder: Path) -> bool:
    """A grid's summary is made from its cells, so it is the one result that may be written again."""
    try:
        return "cells" in json.loads((folder / RESULT_FILE).read_bytes())
    except (OSError, ValueError, TypeError):
        return False


def _summary(rows: list[dict[str, Any]], axes: list[str], folder: Path, name: str) -> Report:
    def label(row: dict[str, Any]) -> str:
        return ", ".join(f"{key} {row[key]}" for key in dict.fromkeys(axes) if row[key] is not None)

    done = [row for row in rows if row["status"] == "done"]
    findings = [f"{len(done)} of {len(rows)} cells are finished."]
    findings += [f"Failed ({label(row)}): {row['error']}" for row in rows if row["status"] == "failed"]
    findings += dict.fromkeys(note for row in done for note in row.pop("notes") if "is weak" not in note)
    cards = [
        Card(load_patch(path).rgba(), [f"{row['asr']:.1%} success", label(row)])
        for row in done[:MAX_CARDS]
        if (path := folder / row["folder"] / PATCH_FILE).exists()
    ]
    figures = {"cells": len(rows), "failed": len(rows) - len(done)}
    return Report(f"The grid {name}", findings, rows, figures, [Cards("The patches", cards)])
