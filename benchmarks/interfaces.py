"""Every command and its Python call, on small and large inputs, beside the bare model; and how they scale.

python benchmarks/interfaces.py TEST_PHOTOS

Python calls are timed with the model loaded. Commands include starting Python and loading it.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from itertools import count, cycle, islice
from pathlib import Path
from statistics import fmean

import timm
import torch
from common import FOLDER, ROOT, note, publish
from PIL import Image

import gpatch
from gpatch.models.devices import bf16_is_faster
from gpatch.progress import silent

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("photos")
parser.add_argument("--model", default="vit_tiny_patch16_224")
options = parser.parse_args()
workspace = tempfile.TemporaryDirectory()
scratch, numbers = Path(workspace.name), count()
sources = [Path(photo.source).resolve() for photo in gpatch.load_images(options.photos).photos]
victim = gpatch.load_model(options.model)


def fresh() -> Path:
    return scratch / f"out{next(numbers)}"


def linked(files: list[Path], total: int, labelled: bool = False) -> Path:
    (folder := fresh()).mkdir()
    for number, source in enumerate(islice(cycle(files), total)):
        (home := folder / source.parent.name if labelled else folder).mkdir(exist_ok=True)
        (home / f"{number}.jpg").symlink_to(source)
    return folder


def timed(work) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


# A child's peak memory starts from its parent's, so a small process in between starts each command and measures it.
STOPWATCH = """
import json, resource, subprocess, sys, time
began = time.perf_counter()
until, *words = sys.argv[1:]
with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as child:
    if reached := any(until and line.startswith(until) for line in child.stderr):
        child.kill()
if not reached and (until or child.returncode):
    sys.exit(f"Failed: {words}")
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
print(json.dumps({"command_seconds": time.perf_counter() - began, "peak_gb": peak}))
"""


def command(*arguments, until: str = "") -> dict:
    """With `until`, the command is ended at the first line of progress that starts so."""
    words = [sys.executable, "-c", STOPWATCH, until, sys.executable, "-m", "gpatch", *map(str, arguments)]
    return json.loads(subprocess.check_output(words))


class Bare:
    """timm's own model on ready tensors, in bf16 where that is faster."""

    def __init__(self, victim) -> None:
        dtype = torch.bfloat16 if bf16_is_faster(victim.device) else torch.float32
        self.network = timm.create_model(victim.name, pretrained=True).eval().to(victim.device, dtype)
        self.batch, self.times = torch.rand(8, 3, *victim.size, device=victim.device, dtype=dtype), []
        self.sample()

    @torch.inference_mode()
    def sample(self, *_) -> None:
        self.times.append(timed(lambda: self.network(self.batch).argmax(1).tolist()))


def measure(job: str, arguments: list, call=None, passes: int = 0, bare: Bare | None = None, until: str = "") -> None:
    """A machine's speed drifts, so the bare model is timed around the call and, as its `progress`, all through it."""
    row, bare = {"job": job, **command(*arguments, until=until)}, bare or small_bare
    bare.times = []
    seconds = call and timed(lambda: (bare.sample(), call(bare.sample), bare.sample()) if passes else call(silent))
    row["python_seconds"] = call and seconds - sum(bare.times)
    rows.append(note(row | {"bare_model_seconds": passes * fmean(bare.times) / 8 if passes else None}))


def sweep(name: str, patch: Path, victim, total: int, bare: Bare) -> None:
    folder = linked(sources, total)

    def call(progress):
        gpatch.sweep("noise", patch, folder, fresh(), model=victim, progress=progress)

    measure(name, ["sweep", "noise", patch, "--images", folder, "--out", fresh()], call, 6 * total, bare)


rows: list[dict] = []
patch, model, small_bare = scratch / "patch.png", ["--model", options.model], Bare(victim)
gpatch.train(victim, budget=8, brightness=0.6).save(patch)
Image.open(sources[0]).resize((8000, 6000)).save(huge := scratch / "huge.jpg", quality=90)
Image.open(sources[0]).resize((4000, 3000)).save(usual := scratch / "usual.jpg", quality=90)
few, phone = linked(sources, 32), linked([huge], 4)

measure("--help", ["--help"])
for name, file in (("256 px", sources[0]), ("12 megapixels", usual), ("48 megapixels", huge)):
    arguments = ["apply", patch, file, "--out", fresh()]
    measure(f"apply, {name}", arguments, lambda _, f=file: gpatch.apply(patch, f, fresh()))
arguments = ["print", patch, "--width", "8cm", "--out", fresh()]
measure("print", arguments, lambda _: gpatch.print_sheet(patch, "8cm", fresh()))
measure("classes", ["classes", "toast", *model], lambda _: gpatch.classes("toast", victim))
measure("predict, 32 photos", ["predict", few, *model], lambda _: gpatch.predict(few, victim), 32)
for name, folder, total in (("32 photos", few, 32), ("4 of 48 megapixels", phone, 4)):
    arguments = ["photos", patch, folder, "--out", fresh()]
    measure(
        f"photos, {name}", arguments, lambda _, f=folder: gpatch.score_photos(patch, f, fresh(), model=victim), total
    )
sweep("sweep noise, 128 photos", patch, victim, 128, small_bare)
large = gpatch.load_model()
sweep("sweep noise, 32 photos, ViT-B/16", ROOT / "gallery" / "studies" / "vit-b-noise.png", large, 32, Bare(large))
folder = linked(sources, 1000)
measure(
    "evaluate, 1,000 photos",
    ["evaluate", patch, "--images", folder, "--no-extras"],
    lambda progress: gpatch.evaluate(patch, victim, folder, extras=False, progress=progress),
    2000,
)
# A real model's time would hide any of our own that grew faster than the photos.
(code := scratch / "free.py").write_text(
    "from torch import nn\nbuild = lambda: nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())"
)
for total in (1000, 10_000):
    arguments = ["evaluate", patch, "--images", linked(sources, total), "--model", f"{code}:build", "--target", 2]
    measure(f"evaluate, {total:,} photos, a model that costs nothing", [*arguments, "--no-extras"])
for total in (100, 100_000):
    folder = linked(sources, total)
    arguments = ["train", *model, "--images", folder, "--test-images", few, "--budget", 8, "--no-extras"]
    measure(
        f"train on 8 images, {total:,} photos",
        [*arguments, "--out", fresh()],
        lambda _, f=folder: gpatch.train(victim, f, budget=8),
    )
arguments = ["train", "--images", linked(sources, 100_000, labelled=True), "--out", fresh()]
measure("train, to its first step, 100,000 labelled photos, ViT-B/16", arguments, until="Training")
(scratch / "grid.toml").write_text(f"model = {options.model!r}\nsize = [48, 64]\nbudget = 64\nextras = false")
arguments = ["grid", scratch / "grid.toml", "--out", fresh()]
measure("grid, 2 cells of 64 images", arguments, lambda _: gpatch.grid(scratch / "grid.toml", fresh()))
publish(f"{FOLDER}interfaces", rows, model=options.model)
