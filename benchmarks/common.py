"""What the benchmarks share: where figures go, and what they were measured on."""

import argparse
import resource
import sys
from pathlib import Path

import torch

import gpatch
from gpatch.evaluation.evaluate import first_photos
from gpatch.evaluation.testset import TestSet
from gpatch.experiments.run import versions
from gpatch.files import to_json, write_atomically
from gpatch.models.devices import bf16_is_faster, pick_device

ROOT = Path(__file__).resolve().parent.parent
DATA = ROOT / "docs" / "data"
FOLDER = "gpu/" if torch.cuda.is_available() else ""  # for times, which are kept for both kinds of machine


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)


def contest_parser(about: str, model: str, size: int, limit: int = 200) -> argparse.ArgumentParser:
    """With the options that `contest` reads, and these defaults."""
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("--model", default=model)
    parser.add_argument("--size", type=int, default=size)
    parser.add_argument("--limit", type=int, default=limit)
    return parser


def contest(options: argparse.Namespace) -> tuple[gpatch.Victim, gpatch.Images, TestSet, TestSet]:
    """A warmed-up victim, and three separate sets of photos: to train on, to tune on and to score on."""
    victim, images = gpatch.load_model(options.model), gpatch.load_images(options.train)
    test = first_photos(gpatch.load_images(options.test), options.limit)
    gpatch.train(victim, images[96:], size=options.size, budget=8)  # the first step is slow
    return victim, images[96:], TestSet(images[:96], victim), TestSet(test, victim)


def publish(name: str, rows: list[dict], **about) -> None:
    """Write docs/data/NAME.json, from which results.py makes the tables."""
    processor = torch.cuda.get_device_name() if torch.cuda.is_available() else torch.cpu.get_capabilities()["cpu_name"]
    bf16 = bf16_is_faster(pick_device())
    machine = {"processor": processor, "threads": torch.get_num_threads(), "bf16": bf16, **versions()}
    write_atomically(DATA / f"{name}.json", to_json({**about, "machine": machine, "rows": rows}))


def note(row: dict) -> dict:
    print(row, flush=True)
    return row
