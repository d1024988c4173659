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


METHODS = {
    "pyramid": Method(Pyramid, lead, 0.05, weight_decay=0.12, hard_photos=3, showings=24, sparse=True),
    "gpatch": Method(GPatch, log_probability, 0.002),
    "pixels": Method(Pixels, log_probability, 0.15),
}
