"""The default method with the ViT shortcut's products in int8 and in fp32, in equal time. Needs a CPU without bf16.

python benchmarks/int8.py TRAIN_PHOTOS TEST_PHOTOS
"""

from common import contest, contest_parser, note, publish

import gpatch
from gpatch.evaluation.scorer import Attack, score

parser = contest_parser(__doc__, "vit_base_patch16_224", size=64, limit=150)
parser.add_argument("--minutes", type=float, default=3)
parser.add_argument("--targets", nargs="+", default=["toaster", "banana", "goldfish"])
options = parser.parse_args()

victim, training, _, test = contest(options)
models = {"fp32": victim.sparse.vit, "int8": victim.sparse.rough}
if models["int8"] is models["fp32"]:
    parser.error("This model does not train in int8 on this machine.")


def measure(target: str, products: str) -> dict:
    victim.sparse.rough = models[products]
    patch = gpatch.train(victim, training, target=target, size=options.size, minutes=options.minutes)
    row = {"target": target, "products": products, "images_seen": patch.training["images_seen"]}
    return note(row | score({0: Attack(patch, patch.info["target"])}, test)[0].figures())


rows = [measure(target, products) for target in options.targets for products in models]
publish("int8", rows, model=options.model, size=options.size, minutes=options.minutes)
