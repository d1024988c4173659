"""A run's side of the ViT shortcut: the pool's clean keys and values, and which tokens each step runs."""

from functools import cached_property

import torch
from torch import Tensor

from gpatch.models.victim import Victim
from gpatch.models.vit import SparseViT, Tokens
from gpatch.training.plan import Plan


class Shortcut:
    def __init__(self, victim: Victim, sparse: SparseViT, plan: Plan, slots: int) -> None:
        self.victim, self.sparse, self.plan = victim, sparse, plan
        self.backgrounds = torch.empty(slots, *sparse.background_shape, dtype=sparse.dtype, device=victim.device)

    @cached_property
    def touched(self) -> int:
        """How many tokens the deployer usually touches. When it touches more, the least changed count as clean."""
        black, white = self.plan.opacity.new_zeros(40, 3, *self.victim.size), self.plan.opacity.expand(4, -1, -1)
        marked = self.plan.deploy(white, black, torch.Generator(self.victim.device).manual_seed(0))
        return max(1, int(self.sparse.changes(black, marked).count_nonzero(1).median()))

    def study(self, slots: Tensor, clean: Tensor) -> None:
        """`clean` may go on past the photos of these slots."""
        self.backgrounds[slots] = self.sparse.background(self.victim.clean_up(clean))[: len(slots)]

    def tokens(self, slots: Tensor, clean: Tensor, attacked: Tensor, probes: int, rng: torch.Generator) -> Tokens:
        probes = min(probes, self.sparse.count - self.touched)
        live = self.sparse.choose(self.sparse.changes(clean, attacked), self.touched, probes, rng)
        return Tokens(live, self.backgrounds, slots, probes)
