"""PatchCleanser's answers and certificates, beside a plain loop over all mask pairs.

python benchmarks/double_masking.py PHOTOS
"""

import argparse
import time
from collections import Counter
from itertools import combinations_with_replacement

import torch
from common import note, publish

import gpatch
from gpatch.defenses.patchcleanser import PatchCleanser
from gpatch.images.decoded import decode_ahead

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("photos")
parser.add_argument("--model", default="vit_tiny_patch16_224")
parser.add_argument("--size", type=int, default=80)
parser.add_argument("--limit", type=int, default=8)
options = parser.parse_args()

victim = gpatch.load_model(options.model)
defense = PatchCleanser(victim, (options.size, options.size))
photos = gpatch.load_images(options.photos)[: options.limit].photos
images = (
    torch.stack([one.pixels for one in decode_ahead(photos, victim.prepare, victim.size, {})]).to(victim.device) / 255
)
masks = range(len(defense.masks))


def plain(image) -> tuple[int, bool]:
    pairs = {
        pair: defense.masked_logits(image, [pair]).argmax().item() for pair in combinations_with_replacement(masks, 2)
    }
    first = [pairs[mask, mask] for mask in masks]
    majority = Counter(sorted(first)).most_common(1)[0][0]
    firm = [first[m] for m in masks if first[m] != majority and len({pairs[min(m, n), max(m, n)] for n in masks}) == 1]
    return (firm or [majority])[0], len(set(pairs.values())) == 1


def ours(image) -> tuple[int, bool]:
    ((answer, certified),) = defense.certify(image[None])
    return answer, certified()


rows, verdicts = [], []
for name, judge in (("plain loop", plain), ("gpatch", ours)):
    began = time.perf_counter()
    verdicts.append([judge(image) for image in images])
    seconds = (time.perf_counter() - began) / len(images)
    rows.append(note({"way": name, "seconds_per_photo": seconds, "certified": sum(c for _, c in verdicts[-1])}))
if verdicts[0] != verdicts[1]:
    raise SystemExit(f"The two disagree: {verdicts}")
publish(f"double-masking/{options.size}", rows, model=options.model, size=options.size, photos=len(images))
