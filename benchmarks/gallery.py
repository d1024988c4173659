"""Make and score the patches that gallery/commands.toml lists.

python benchmarks/gallery.py train TRAIN_PHOTOS table1/vit-b-64 ...
python benchmarks/gallery.py score TEST_PHOTOS table1/vit-b-64 ... --positions 8
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tomllib
from functools import cache
from pathlib import Path

from common import ROOT, note, publish

import gpatch
from gpatch.evaluation.evaluate import assess, first_photos
from gpatch.evaluation.testset import TestSet
from gpatch.models.devices import bf16_is_faster, pick_device
from gpatch.settings import Placement

COMMANDS = tomllib.loads((ROOT / "gallery" / "commands.toml").read_text())


def train(name: str, photos: Path) -> None:
    out = f"runs/gallery/{name}"
    command = shlex.split(COMMANDS[name].replace("PHOTOS", shlex.quote(os.path.relpath(photos, ROOT))))
    subprocess.run([sys.executable, "-m", *command, "--out", out], check=True, cwd=ROOT)
    (ROOT / "gallery" / name).parent.mkdir(exist_ok=True)
    shutil.copy(ROOT / out / "patch.png", ROOT / "gallery" / f"{name}.png")


@cache
def test_set(model: str, photos: Path) -> TestSet:
    return TestSet(first_photos(gpatch.load_images(photos), options.limit), gpatch.load_model(model))


def score(name: str, photos: Path, positions: int) -> None:
    patch = gpatch.load_patch(ROOT / "gallery" / f"{name}.png")
    info = patch.info
    result = assess(
        patch, info["target"], test_set(info["model"], photos), Placement(), positions=positions, extras=False
    )
    row = {key: info[key] for key in ("model", "size", "method", "target_name", "total_images")} | result.figures()
    folder = "rescored" if options.again else "gallery"
    publish(f"{folder}/{name}", [note(row | {"positions": positions, "all_positions": result.all_positions})])


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("action", choices=["train", "score"])
parser.add_argument("photos", type=Path)
parser.add_argument("names", nargs="+", choices=COMMANDS, metavar="NAME")
parser.add_argument("--positions", type=int, default=1)
parser.add_argument("--limit", type=int, help="score on only this many photos")
parser.add_argument("--again", action="store_true", help="keep the score beside the first, as a check on it")
options = parser.parse_args()
if options.again and bf16_is_faster(pick_device()):
    parser.error("--again is a check in fp32, so it needs a machine without bf16.")
for name in options.names:
    if options.action == "train":
        train(name, options.photos)
    else:
        score(name, options.photos, options.positions)
