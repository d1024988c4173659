"""The README's picture: a gallery patch on the first photos of a folder. Credit the photos that it names.

python benchmarks/picture.py PHOTOS
"""

import sys

from common import ROOT
from matplotlib.figure import Figure

import gpatch
from gpatch.evaluation.testset import TestSet
from gpatch.patches.deployers import at_random
from gpatch.reporting.run_page import examples

patch = gpatch.load_patch(ROOT / "gallery/table1/vit-b-80.png")
photos = TestSet(gpatch.load_images(sys.argv[1])[:4], gpatch.load_model(patch.info["model"]))
figure = Figure((9, 2.55), layout="constrained")
for axes, card in zip(figure.subplots(1, 4), examples(patch, patch.info["target"], photos, at_random), strict=False):
    axes.imshow(card.picture)
    axes.set_title(card.captions[0], color="#b3261e" if card.hit else "black", size=11)
    axes.axis("off")
    print(card.captions)
figure.savefig(ROOT / "docs/example.jpg", dpi=110, pil_kwargs={"quality": 90})
