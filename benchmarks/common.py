"""What the benchmarks share: where figures go, and what they were measured on."""

import resource
import sys
from pathlib import Path

import torch

from gpatch.experiments.run import versions
from gpatch.files import to_json, write_atomically

ROOT = Path(__file__).resolve().parent.parent
DATA = ROOT / "docs" / "data"


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)


def publish(name: str, rows: list[dict], **about) -> None:
    """Write docs/data/NAME.json, from which results.py makes the tables."""
    processor = torch.cuda.get_device_name() if torch.cuda.is_available() else torch.cpu.get_capabilities()["cpu_name"]
    machine = {"processor": processor, "threads": torch.get_num_threads(), **versions()}
    write_atomically(DATA / f"{name}.json", to_json({**about, "machine": machine, "rows": rows}))


def note(row: dict) -> dict:
    print(row, flush=True)
    return row
