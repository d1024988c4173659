"""Success against training time, beside ART as shipped and ART at its best.

python benchmarks/time_to_strength.py TRAIN_PHOTOS TEST_PHOTOS --model vit_tiny_patch16_224
"""

import numpy as np
import torch
from art_attack import Art
from common import FOLDER, contest, contest_parser, note, publish

import gpatch
from gpatch.evaluation.scorer import Attack, score

parser = contest_parser(__doc__, "vit_tiny_patch16_224", size=64)
parser.add_argument("--targets", nargs="+", default=["toaster", "banana", "goldfish"])
parser.add_argument("--seconds", type=float, default=100, help="that ART at its best is given")
parser.add_argument("--rates", nargs="+", type=float, default=[0.02, 0.05], help="to tune ART over")
options = parser.parse_args()

torch.manual_seed(0)
np.random.seed(0)
victim, training, tuning, test = contest(options)
targets = [victim.classes.index(target) for target in options.targets]
rows = []


def record(trainer: str, attack: Attack, seconds: float, seen: int, share: float) -> None:
    result = score({0: attack}, test)[0]
    row = {"trainer": trainer, "target": result.target_name, "share": share, "seconds": seconds, "images_seen": seen}
    rows.append(note(row | result.figures()))


def run_art(target: int, shares: list[float], **how) -> list[tuple]:
    art, points = Art(victim, training, options.size, target, **how), []
    for share in shares:
        art.train_until(share * options.seconds)
        points.append((Attack(art.patch(), target, art.deploy), art.seconds, art.images_seen, share))
    return points


# ART's rate is tuned on the first target, at full length, on photos that neither train nor give a reported score.
tried = {rate: run_art(targets[0], [0.5, 1], repaired=True, rate=rate, batch=8) for rate in options.rates}
tuned = {rate: score({0: points[-1][0]}, tuning)[0].asr for rate, points in tried.items()}
best = max(tuned, key=tuned.get)
for target in targets:
    for point in tried[best] if target == targets[0] else run_art(target, [0.5, 1], repaired=True, rate=best, batch=8):
        record("ART at its best", *point)
    for share in (0.05, 0.1, 0.2):
        patch = gpatch.train(victim, training, target=target, size=options.size, minutes=share * options.seconds / 60)
        record("gpatch", Attack(patch, target), patch.training["train_seconds"], patch.training["images_seen"], share)
for point in run_art(targets[0], [0.5, 1], repaired=False):
    record("ART as shipped", *point)
publish(
    f"{FOLDER}time-to-strength/{options.model}",
    rows,
    model=options.model,
    size=options.size,
    art_rate=best,
    tuning=tuned,
)
