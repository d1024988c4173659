"""A grid file to the options of each of its cells. Needs no torch."""

import math
import tomllib
from itertools import product
from pathlib import Path
from typing import Any

from gpatch.errors import InputError, require_choice
from gpatch.settings import DEFAULT_MODEL, Settings, listed

MAX_CELLS = 10_000
MAX_BYTES = 2**20
PATHS = ("images", "test_images", "labels", "start")
KEYS = ("model", *PATHS, "positions", "extras", "device", *Settings.names())


def read_grid(path: Path) -> list[dict[str, Any]]:
    """Every list is an axis. Each [[part]] table is a grid of its own, on top of the top-level keys."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_BYTES:,} bytes for a grid file.")
        top = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not a UTF-8 TOML file: {error}.") from None
    parts = top.pop("part", [{}])
    if not (parts and isinstance(parts, list) and all(isinstance(part, dict) for part in parts)):
        raise InputError(f"Write each part of {path} under a line [[part]].")
    if not top and parts == [{}]:
        raise InputError(f"{path} has no settings. Add some, such as size = [48, 64].")
    grids = [{"model": [DEFAULT_MODEL]} | _axes(top) | _axes(part) for part in parts]
    if (count := sum(math.prod(map(len, axes.values())) for axes in grids)) > MAX_CELLS:
        raise InputError(f"{path} has {count:,} cells, over the limit of {MAX_CELLS:,}. Split it.")
    cells = [dict(zip(axes, values, strict=True)) for axes in grids for values in product(*axes.values())]
    return list({repr(sorted(cell.items())): _anchored(cell, path.parent) for cell in cells}.values())


def _axes(table: dict[str, Any]) -> dict[str, list[Any]]:
    axes: dict[str, list[Any]] = {}
    for written, value in table.items():
        key = written.lower().replace("-", "_")
        require_choice("key", key, KEYS)
        if key in axes or value == []:
            raise InputError(f"The key {written!r} is {'given twice' if key in axes else 'an empty list'}.")
        axes[key] = listed(value)
    return axes


def _anchored(cell: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Checked, and with its paths taken from the grid file's folder."""
    Settings.parse({key: value for key, value in cell.items() if key in Settings.names()})
    models = listed(cell["model"])
    paths = {key: cell[key] for key in PATHS if key in cell}
    for key, value in [*paths.items(), *(("model", model) for model in models)]:
        if not isinstance(value, str):
            raise InputError(f"{key} must be text in quotes, not {value!r}.")
    local = [str(folder / m) if (folder / m / "config.json").exists() or ".py:" in m else m for m in models]
    return cell | {key: str(folder / Path(value).expanduser()) for key, value in paths.items()} | {"model": local}
