"""A method is a generator, a loss and how they are trained. docs/method.md gives the reasons."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from torch import Tensor

from gpatch.patches.generators import GPatch, PatchGenerator, Pixels, Pyramid
from gpatch.training.losses import lead, log_probability

DECAY_SHARE = 0.7  # of the run, over which the learning rate falls to zero
PROBES_FROM = 0.6  # of the run; earlier, they cost more than they teach
DAMPED_IMAGES = 1000  # past these, the true gradient teaches more


class Stage(NamedTuple):
    """What changes as a run goes on."""

    learning_rate: float
    probes: int = 0
    mlp_gradient: float = 1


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
    mlp_gradient: float = 1  # the share of the gradient that each MLP passes at the start
    damping_fades: bool = True
    half_batches: int = 0  # a new patch takes half batches for this many images, while steps count for more than noise
    equal_votes: bool = False  # every image's gradient has the same length

    def for_swin(self) -> Method:
        """With the changes that help a Swin and not a ViT."""
        if self.generator is not Pyramid:
            return self
        return replace(
            self,
            generator=partial(Pyramid, gains=(0.4, 0.2, 0.2)),
            weight_decay=0.06,
            probes=0,
            mlp_gradient=0.8,
            damping_fades=False,
            equal_votes=True,
        )

    def stage(self, done: float, images: int) -> Stage:
        rate = self.learning_rate * min(1, (1 - done) / DECAY_SHARE)
        damping = max(0, 1 - max(done, images / DAMPED_IMAGES)) if self.damping_fades else 1
        return Stage(rate, self.probes if done >= PROBES_FROM else 0, self.mlp_gradient**damping)


METHODS = {
    "pyramid": Method(
        Pyramid,
        lead,
        0.05,
        weight_decay=0.12,
        hard_photos=3,
        showings=24,
        sparse=True,
        probes=6,
        mlp_gradient=0.7,
        half_batches=4000,
    ),
    "gpatch": Method(GPatch, log_probability, 0.002),
    "pixels": Method(Pixels, log_probability, 0.15),
}
