"""Patches under our simulated camera, and under a second one that shares no code with it and is never trained on.

python benchmarks/second_camera.py TEST_PHOTOS PATCH...
"""

import argparse
import io
import math
import random
from pathlib import Path

import numpy as np
import torch
from common import note, publish
from PIL import Image, ImageEnhance, ImageFilter
from torchvision.transforms.functional import pil_to_tensor, to_pil_image

import gpatch
from gpatch.evaluation.scorer import Attack, score
from gpatch.evaluation.testset import TestSet
from gpatch.patches.camera import through_camera
from gpatch.settings import Camera

DETAIL = 3  # the scene is composed at this many times the model's resolution


def photograph(patch: Image.Image, photo: Image.Image, rng: random.Random) -> Image.Image:
    """Print the patch, hold it askew in the scene, and take a phone's picture of all of it."""
    black, white, dot_gain = rng.uniform(8, 28), rng.uniform(225, 248), rng.uniform(1, 1.25)
    sheet = ImageEnhance.Color(patch).enhance(rng.uniform(0.7, 0.95))
    sheet = sheet.point(lambda level: round(black + (white - black) * (level / 255) ** dot_gain))
    sheet = sheet.resize((sheet.width * DETAIL, sheet.height * DETAIL), Image.Resampling.NEAREST).convert("RGBA")

    scene = photo.resize((photo.width * DETAIL, photo.height * DETAIL), Image.Resampling.BICUBIC)
    zoom, turn = rng.uniform(0.85, 1.2), math.radians(rng.uniform(-15, 15))
    corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1)], dtype=float)
    askew = (corners - 0.5 + [[rng.uniform(-0.06, 0.06) for _ in range(2)] for _ in corners]) * sheet.size * zoom
    askew = askew @ np.array([[math.cos(turn), math.sin(turn)], [-math.sin(turn), math.cos(turn)]])
    askew += [rng.uniform(-askew[:, axis].min(), scene.size[axis] - askew[:, axis].max()) for axis in (0, 1)]
    equations = []
    for (x, y), (u, v) in zip(askew, corners * sheet.size, strict=True):
        equations += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
    homography = np.linalg.solve(equations, (corners * sheet.size).ravel())
    held = sheet.transform(scene.size, Image.Transform.PERSPECTIVE, homography.tolist(), Image.Resampling.BILINEAR)
    scene.paste(held, (0, 0), held)

    scene = scene.filter(ImageFilter.GaussianBlur(DETAIL * rng.uniform(0.2, 0.8)))
    light, warmth = rng.uniform(0.75, 1.15), rng.uniform(-0.08, 0.08)
    pixels = np.asarray(scene.resize(photo.size, Image.Resampling.LANCZOS)) * light * [1 + warmth, 1, 1 - warmth]
    pixels += np.random.default_rng(rng.getrandbits(32)).normal(0, rng.uniform(1, 5), pixels.shape)
    file = io.BytesIO()
    Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=rng.randint(70, 92))
    return Image.open(file)


def second_camera(patch: gpatch.Patch):
    rng = random.Random(0)

    def deploy(_, photos, __):
        shots = [photograph(patch.image, to_pil_image((photo * 255).round().byte().cpu()), rng) for photo in photos]
        return torch.stack([pil_to_tensor(shot) for shot in shots]).to(photos.device) / 255

    return deploy


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("test")
    parser.add_argument("patches", nargs="+", type=Path)
    options = parser.parse_args()
    patches = {path.as_posix(): gpatch.load_patch(path) for path in options.patches}
    attacks = {}
    for name, patch in patches.items():
        attacks[name, "ours"] = Attack(patch, patch.info["target"], through_camera(Camera()))
        attacks[name, "second"] = Attack(patch, patch.info["target"], second_camera(patch))
    victim = gpatch.load_model(patch.info["model"])
    scores = score(attacks, TestSet(gpatch.load_images(options.test), victim))
    rows = [note({"patch": name, "camera": camera, **result.figures()}) for (name, camera), result in scores.items()]
    publish("cameras", rows, model=victim.name)
