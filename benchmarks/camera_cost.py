"""What the simulated camera adds to a training step.

python benchmarks/camera_cost.py PHOTOS
"""

import argparse
import time
from statistics import median

import torch
from common import FOLDER, note, publish

import gpatch
from gpatch.settings import Settings
from gpatch.training.loop import Training
from gpatch.training.methods import METHODS
from gpatch.training.plan import Plan

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("photos")
parser.add_argument("--model", default="vit_base_patch16_224")
options = parser.parse_args()
victim, images = gpatch.load_model(options.model), gpatch.load_images(options.photos)[:8]


def step_seconds(method: str, batch: int, steps: int) -> dict:
    """The two kinds of step take turns, so that both meet the same changes in the machine's speed."""
    kinds = {"plain_seconds": False, "camera_seconds": True}
    runs = {kind: Training(Plan.make(victim, Settings(method=method, physical=kinds[kind])), images) for kind in kinds}
    rng, times = torch.Generator(victim.device), {kind: [] for kind in kinds}
    for _ in range(1 + steps):
        for kind, run in runs.items():
            run.pool.admit(8)
            began = time.perf_counter()
            run.learner.step(batch, METHODS[method].stage(0, 0), rng).tolist()
            times[kind].append(time.perf_counter() - began)
    return {"batch": batch} | {kind: median(times[kind][1:]) for kind in kinds}


rows = [
    note({"step": name, **step_seconds(*how)})
    for name, *how in (("every token", "pixels", 8, 5), ("default", "pyramid", 4, 41), ("default", "pyramid", 8, 31))
]
publish(f"{FOLDER}camera-cost", rows, model=options.model)
