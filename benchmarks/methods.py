"""The paper's open question: does a generator find what direct optimisation cannot, in equal time?

python benchmarks/methods.py TRAIN_PHOTOS TEST_PHOTOS --model vit_tiny_patch16_224
"""

from functools import cache

from common import FOLDER, contest, contest_parser, note, publish

import gpatch
from gpatch.evaluation.scorer import Attack, score
from gpatch.evaluation.testset import TestSet
from gpatch.training.methods import METHODS

parser = contest_parser(__doc__, "vit_tiny_patch16_224", size=80)
parser.add_argument("--minutes", type=float, default=0.5)
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--rates", nargs=len(METHODS), type=float, help=f"for {', '.join(METHODS)}, in place of tuning")
parser.add_argument("--long", type=float, help="minutes for one more run of the paper's generator")
options = parser.parse_args()

victim, training, tuning, test = contest(options)


@cache
def train(method: str, rate: float, seed: int, minutes: float) -> gpatch.Patch:
    how = {"method": method, "learning_rate": rate, "seed": seed, "minutes": minutes}
    return gpatch.train(victim, training, size=options.size, **how)


def measure(photos: TestSet, method: str, rate: float, seed: int = 0, minutes: float = options.minutes) -> dict:
    patch = train(method, rate, seed, minutes)
    row = {
        "method": method,
        "rate": rate,
        "seed": seed,
        "minutes": minutes,
        "images_seen": patch.training["images_seen"],
    }
    return note(row | score({0: Attack(patch, patch.info["target"])}, photos)[0].figures())


rows, tried, best, long = [], [], {}, None
for number, (name, method) in enumerate(METHODS.items()):
    # Rates are compared on photos that neither train nor give a reported score.
    trials = [] if options.rates else [measure(tuning, name, times * method.learning_rate) for times in (1 / 3, 1, 3)]
    best[name] = max(trials, key=lambda trial: trial["asr"])["rate"] if trials else options.rates[number]
    tried += trials
    rows += [measure(test, name, best[name], seed) for seed in range(options.seeds)]
if options.long:
    long = measure(test, "gpatch", best["gpatch"], minutes=options.long)
about = {"model": options.model, "size": options.size, "minutes": options.minutes, "tuning": tried, "long": long}
publish(f"{FOLDER}methods/{options.model}", rows, **about)
