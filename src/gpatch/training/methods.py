"""A method is a generator, a loss and how they are trained. docs/method.md gives the reasons."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from gpatch.patches.generators import GPatch, PatchGenerator, Pixels, Pyramid
from gpatch.training.losses import lead, log_probability


@dataclass(frozen=True)
class Method:
    generator: Callable[[tuple[int, int], float], PatchGenerator]
    objective: Callable[[Tensor, Tensor], Tensor]
    learning_rate: float
    weight_decay: float = 0
    hard_photos: float = 0  # the hardest photo is shown exp(this) times as often as the easiest
    showings: int = 1  # training images for each photo that joins the pool
    sparse: bool = False  # on a plain ViT, run only the tokens that the patch touches
    probes: int = 0  # late in the run, this many other tokens show the patch's effect on the rest
    half_batches: int = 0  # a new patch takes half batches for this many images, while steps count for more than noise


METHODS = {
    "pyramid": Method(
        Pyramid, lead, 0.05, weight_decay=0.12, hard_photos=3, showings=24, sparse=True, probes=6, half_batches=4000
    ),
    "gpatch": Method(GPatch, log_probability, 0.002),
    "pixels": Method(Pixels, log_probability, 0.15),
}
