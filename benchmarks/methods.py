"""The paper's open question: does a generator find what direct optimisation cannot, in equal time?

python benchmarks/methods.py TRAIN_PHOTOS TEST_PHOTOS --model vit_tiny_patch16_224
"""

import argparse

from common import note, publish

import gpatch
from gpatch.evaluation.scorer import Attack, score
from gpatch.evaluation.testset import TestSet
from gpatch.training.methods import METHODS

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("train")
parser.add_argument("test")
parser.add_argument("--model", default="vit_tiny_patch16_224")
parser.add_argument("--size", type=int, default=80)
parser.add_argument("--minutes", type=float, default=0.5)
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--limit", type=int, default=200)
options = parser.parse_args()

victim, training = gpatch.load_model(options.model), gpatch.load_images(options.train)
test = TestSet(gpatch.load_images(options.test)[: options.limit], victim)
rows = []
for method in METHODS:
    for seed in range(options.seeds):
        patch = gpatch.train(victim, training, method=method, size=options.size, minutes=options.minutes, seed=seed)
        result = score({0: Attack(patch, patch.info["target"])}, test)[0]
        row = {"method": method, "seed": seed, "images_seen": patch.training["images_seen"]}
        rows.append(note(row | result.figures()))
publish(f"methods/{options.model}", rows, model=options.model, size=options.size, minutes=options.minutes)
