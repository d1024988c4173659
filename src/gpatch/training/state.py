"""How far a run has come, and its checkpoint: safetensors and JSON, never a pickle."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from gpatch.errors import InputError, first_line
from gpatch.files import write_atomically

FORMAT = 2


@dataclass
class State:
    steps: int = 0
    images: int = 0
    seconds: float = 0
    decoded: int = 0  # photos
    admitted: int = 0  # to the pool
    restarted_at: float = 0  # the share of the run that was done; 0 if it never restarted
    equal_votes: bool = False  # which decides the scale of Adam's moments
    curve: list[dict[str, float]] = field(default_factory=list)  # on training photos
    checks: list[dict[str, float]] = field(default_factory=list)  # on the photos that pick the patch
    pending: list[float] = field(default_factory=list)  # margins since the curve's last point


def save_checkpoint(path: Path, job: dict[str, Any], state: State, tensors: dict[str, Tensor]) -> None:
    record = json.dumps({"format": FORMAT, "job": job, "state": asdict(state)})
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_atomically(path, safetensors.torch.save(tensors, {"gpatch": record}))


def load_checkpoint(path: Path, job: dict[str, Any]) -> tuple[State, dict[str, Tensor]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            record = json.loads(file.metadata()["gpatch"])
            tensors = {name: file.get_tensor(name).clone() for name in list(file.keys())}
        if record["format"] not in (1, FORMAT):
            raise ValueError(f"it is in format {record['format']}, from another gpatch")
        if record["format"] == 1 and "generator.coarse.0" in tensors:  # its pyramid's levels all count in full
            tensors["generator.gains"] = torch.ones(3)
        state, its_job = State(**record["state"]), dict(record["job"])
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"Cannot resume from {path}: {first_line(error)}. Delete it to start again.") from None
    require_same_job(its_job, job, path.parent)
    return state, tensors


def require_same_job(found: dict[str, Any], job: dict[str, Any], folder: Path) -> None:
    for key, value in job.items():
        if found.get(key) != value:
            other = f"{key} {found.get(key)}, not {value}"
            raise InputError(f"{folder} holds a different run ({other}). Choose another --out.")
