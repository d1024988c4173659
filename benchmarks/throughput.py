"""Training images a second and peak memory, beside ART's and the machine's matmul rate.

python benchmarks/throughput.py PHOTOS
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch
from art_attack import Art
from common import FOLDER, note, peak_gigabytes, publish

import gpatch
from gpatch.models.bf16 import FrozenLinear

ENTRANTS = {
    "ART as shipped": {"repaired": False},
    "ART repaired": {"repaired": True},
    "gpatch, every token": {"method": "pixels"},
    "gpatch": {},
}


def measure(name: str, model: str, folder: str, seconds: float) -> dict:
    victim, images = gpatch.load_model(model), gpatch.load_images(folder)
    if name.startswith("ART"):
        art = Art(victim, images[:64], 80, 859, **ENTRANTS[name])
        art.train_until(1e-3)  # the first step is slow
        art.images_seen, art.seconds = 0, 0.0
        art.train_until(seconds)
        rate = art.images_seen / art.seconds
    else:
        gpatch.train(victim, images, budget=8, **ENTRANTS[name])
        run = gpatch.train(victim, images, minutes=seconds / 60, **ENTRANTS[name]).training
        rate = run["images_seen"] / run["train_seconds"]
    return {"trainer": name, "images_per_second": rate, "peak_gb": peak_gigabytes()}


def matmul_gflops() -> float:
    """The best of a few seconds of the product that a ViT-B spends most of its time on."""
    device = gpatch.models.devices.pick_device()
    layer = FrozenLinear(torch.randn(3072, 768, device=device), None)
    rows = 197 * (8 if device.type == "cpu" else 256)
    x, best = torch.randn(rows, 768, device=device).bfloat16(), 0.0
    for _ in range(20):
        began = time.perf_counter()
        [layer(x) for _ in range(5)][-1][0, 0].item()
        best = max(best, 5 * 2 * rows * 768 * 3072 / (time.perf_counter() - began) / 1e9)
    return best


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos")
    parser.add_argument("--model", default="vit_base_patch16_224")
    parser.add_argument("--seconds", type=float, default=20)
    options = parser.parse_args()
    # A process each, so that each peak is its own.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        rows = [
            note(pool.submit(measure, n, options.model, options.photos, options.seconds).result()) for n in ENTRANTS
        ]
    publish(f"{FOLDER}throughput", rows, model=options.model, matmul_gflops=matmul_gflops())
