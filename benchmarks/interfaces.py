"""Every command and its Python call, on small and large inputs, beside the bare model; and how they scale.

python benchmarks/interfaces.py PHOTOS

Python calls are timed with the model loaded. Commands include starting Python and loading it.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from itertools import count, cycle, islice
from pathlib import Path

import timm
import torch
from common import note, publish
from PIL import Image

import gpatch
from gpatch.models.devices import bf16_is_faster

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


def linked(files: list[Path], total: int) -> Path:
    (folder := fresh()).mkdir()
    for number, source in enumerate(islice(cycle(files), total)):
        (folder / f"{number}.jpg").symlink_to(source)
    return folder


def timed(work) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def command(*arguments, status=0) -> dict:
    began = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    _, ended, usage = os.wait4(subprocess.Popen([sys.executable, "-m", "gpatch", *map(str, arguments)], **quiet).pid, 0)
    if os.waitstatus_to_exitcode(ended) != status:
        raise SystemExit(f"gpatch {arguments} ended with status {os.waitstatus_to_exitcode(ended)}")
    return {"command_seconds": time.perf_counter() - began, "peak_gb": usage.ru_maxrss / 1e6}


@torch.inference_mode()
def bare_seconds_a_pass() -> float:
    """timm's own model on ready tensors, in bf16 where that is faster."""
    dtype = torch.bfloat16 if bf16_is_faster(victim.device) else torch.float32
    network = timm.create_model(victim.name, pretrained=True).eval().to(victim.device, dtype)
    batch = torch.rand(8, 3, *victim.size, device=victim.device, dtype=dtype)
    network(batch)
    return timed(lambda: [network(batch).argmax(1).tolist() for _ in range(20)]) / 160


def measure(job: str, arguments: list, call=None, passes: int = 0) -> None:
    row = {"job": job, **command(*arguments), "python_seconds": call and timed(call)}
    rows.append(note(row | {"bare_model_seconds": passes * bare_seconds_a_pass() if passes else None}))


rows: list[dict] = []
patch, model = scratch / "patch.png", ["--model", options.model]
gpatch.train(victim, budget=8, brightness=0.6).save(patch)
Image.open(sources[0]).resize((8000, 6000)).save(huge := scratch / "huge.jpg", quality=90)
few, phone = linked(sources, 32), linked([huge], 4)

measure("--help", ["--help"])
for name, file in (("256 px", sources[0]), ("48 megapixels", huge)):
    measure(f"apply, {name}", ["apply", patch, file, "--out", fresh()], lambda f=file: gpatch.apply(patch, f, fresh()))
measure(
    "print", ["print", patch, "--width", "8cm", "--out", fresh()], lambda: gpatch.print_sheet(patch, "8cm", fresh())
)
measure("classes", ["classes", "toast", *model], lambda: gpatch.classes("toast", victim))
measure("predict, 32 photos", ["predict", few, *model], lambda: gpatch.predict(few, victim), 32)
for name, folder, total in (("32 photos", few, 32), ("4 of 48 megapixels", phone, 4)):
    arguments = ["photos", patch, folder, "--out", fresh()]
    measure(f"photos, {name}", arguments, lambda f=folder: gpatch.score_photos(patch, f, fresh(), model=victim), total)
folder = linked(sources, 256)
arguments = ["sweep", "noise", patch, "--images", folder, "--out", fresh()]
measure(
    "sweep noise, 256 photos", arguments, lambda: gpatch.sweep("noise", patch, folder, fresh(), model=victim), 6 * 256
)
for total in (1000, 10_000):
    folder = linked(sources, total)
    call = (lambda f=folder: gpatch.evaluate(patch, victim, f, extras=False)) if total == 1000 else None
    measure(f"evaluate, {total:,} photos", ["evaluate", patch, "--images", folder, "--no-extras"], call, 2 * total)
for total in (100, 100_000):
    folder = linked(sources, total)
    arguments = [
        "train",
        *model,
        "--images",
        folder,
        "--test-images",
        few,
        "--budget",
        8,
        "--no-extras",
        "--out",
        fresh(),
    ]
    measure(f"train one step, {total:,} photos", arguments, lambda f=folder: gpatch.train(victim, f, budget=8))
(scratch / "grid.toml").write_text(f"model = {options.model!r}\nsize = [48, 64]\nbudget = 64\nextras = false")
arguments = ["grid", scratch / "grid.toml", "--out", fresh()]
measure("grid, 2 cells of 64 images", arguments, lambda: gpatch.grid(scratch / "grid.toml", fresh()))
publish("interfaces", rows, model=options.model)
