"""What the simulated camera adds to a training step.

python benchmarks/camera_cost.py PHOTOS
"""

import argparse
import time
from statistics import median

import torch
from common import note, publish

import gpatch
from gpatch.settings import Settings
from gpatch.training.loop import Training
from gpatch.training.plan import Plan

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("photos")
parser.add_argument("--model", default="vit_base_patch16_224")
options = parser.parse_args()
victim, images = gpatch.load_model(options.model), gpatch.load_images(options.photos)[:8]


def step_seconds(method: str, physical: bool) -> float:
    training = Training(Plan.make(victim, Settings(method=method, physical=physical)), images)
    training.pool.admit(8)
    rng, times = torch.Generator(victim.device), []
    for _ in range(6):
        began = time.perf_counter()
        training.learner.step(8, 0.01, rng).tolist()
        times.append(time.perf_counter() - began)
    return median(times[1:])


rows = [
    note({"step": name, "plain_seconds": step_seconds(method, False), "camera_seconds": step_seconds(method, True)})
    for name, method in (("every token", "pixels"), ("default", "pyramid"))
]
publish("camera-cost", rows, model=options.model)
