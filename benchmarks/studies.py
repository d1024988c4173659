"""The sweeps, defences and audit behind docs/results.md. Their pages go to runs/studies.

python benchmarks/studies.py TRAIN_PHOTOS TEST_PHOTOS position noise ...
"""

import argparse
from functools import cache

from common import ROOT, note, publish

import gpatch
from gpatch.defenses import defend
from gpatch.evaluation.scorer import Attack, score
from gpatch.evaluation.testset import TestSet
from gpatch.patches.deployers import at

GALLERY, RUNS = ROOT / "gallery", ROOT / "runs" / "studies"
BEST, TOASTER = GALLERY / "table1/vit-b-80.png", 859
vit_b = cache(gpatch.load_model)


def sweep(name: str, kind: str, patch, keep=lambda rows: rows, **how) -> None:
    report = gpatch.sweep(kind, patch, options.test, RUNS / name, train_images=options.train, **how)
    print(report)
    publish(f"studies/{name}", keep(report.rows), **report.figures)


def position() -> None:
    def totals(rows):
        parts = {name: [row for row in rows if row["map"] == name] for name in ("image", "token")}
        # The lowest of 256 small samples is mostly luck, so the three lowest are scored again on other photos.
        lowest = sorted(parts["token"], key=lambda row: row["asr"])[:3]
        attacks = {(r["x"], r["y"]): Attack(gpatch.load_patch(BEST), TOASTER, at(r["x"], r["y"])) for r in lowest}
        again = score(attacks, TestSet(test[8:72], vit_b()))
        return [{"map": "again", "x": x, "y": y, **result.figures()} for (x, y), result in again.items()] + [
            {"map": name, "positions": len(part), "worst": min(row["asr"] for row in part)}
            | {key: sum(row[key] for row in part) for key in ("hits", "trials")}
            for name, part in parts.items()
        ]

    sweep("position", "position", BEST, totals, limit=8)


def aligned() -> None:
    patch, places = gpatch.load_patch(GALLERY / "studies/vit-b-aligned.png"), [(80, 80), (81, 80), (80, 81), (88, 88)]
    scores = score({xy: Attack(patch, TOASTER, at(*xy)) for xy in places}, TestSet(test[:48], vit_b()))
    publish("studies/aligned", [note({"x": x, "y": y, **result.figures()}) for (x, y), result in scores.items()])


def brightness() -> None:
    sweep("brightness", "brightness", BEST, levels=[1, 0.8, 0.6, 0.5], budget=1500, limit=96)


def brightness_tiny() -> None:
    sweep("brightness_tiny", "brightness", GALLERY / "studies/vit-tiny.png", budget=1000, limit=160)


def color() -> None:
    sweep("color", "color", RUNS / "brightness/brightness-0.8.png", limit=96)


def noise() -> None:
    sweep("noise", "noise", RUNS / "brightness/brightness-0.6.png", limit=96)


def noise_trained() -> None:
    sweep("noise_trained", "noise", GALLERY / "studies/vit-b-noise.png", limit=96)


def transfer() -> None:
    names = ["table1/vit-b-80.png", "studies/vit-tiny.png", "studies/two-tiny-models.png"]
    models = [f"{name}_patch16_224" for name in ("vit_base", "vit_tiny", "deit_tiny", "vit_small")] + ["resnet18"]

    def shortened(rows):
        return [row | {"patch": row["patch"].removeprefix(f"{GALLERY}/")} for row in rows]

    sweep("transfer", "transfer", [GALLERY / name for name in names], shortened, model=models, limit=96)


def defense(name: str, photos: int) -> None:
    files = [BEST] + [GALLERY / f"studies/vit-b-{name}.png"] * (name != "patchcleanser")
    attacks = {file: Attack(gpatch.load_patch(file), TOASTER) for file in files}
    scores = score(attacks, TestSet(test[:photos], defend(vit_b(), name, (80, 80))))
    publish(f"studies/{name}", [note(result.record()) for result in scores.values()])


def audit() -> None:
    report = gpatch.audit("vit_tiny_patch16_224", options.train, RUNS / "audit", minutes=5)
    print(report)
    publish("studies/audit", report.rows, **report.figures)


STUDIES = {f.__name__: f for f in (position, aligned, brightness, brightness_tiny, color, noise, noise_trained)}
STUDIES |= {
    "transfer": transfer,
    "audit": audit,
    "jpeg": lambda: defense("jpeg", 64),
    "lgs": lambda: defense("lgs", 64),
    "patchcleanser": lambda: defense("patchcleanser", 16),
}
parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("train")
parser.add_argument("test")
parser.add_argument("studies", nargs="+", choices=STUDIES)
options = parser.parse_args()
test = gpatch.load_images(options.test)
for study in options.studies:
    STUDIES[study]()
