"""A run's side of the ViT shortcut: the pool's clean keys and values, and which tokens each step runs."""

import torch
from torch import Tensor

from gpatch.models.victim import Victim
from gpatch.models.vit import SparseViT, Tokens
from gpatch.patches.file import outline
from gpatch.patches.placement import deployer_for
from gpatch.settings import Settings


class Shortcut:
    def __init__(self, victim: Victim, sparse: SparseViT, settings: Settings, slots: int) -> None:
        self.victim, self.sparse = victim, sparse
        self.backgrounds = torch.empty(slots, *sparse.background_shape, dtype=sparse.dtype, device=victim.device)
        # How many tokens the deployer usually touches. When it touches more, the least changed count as clean.
        black = torch.zeros(40, 3, *victim.size, device=victim.device)
        white = torch.from_numpy(outline(*settings.sides, settings.shape)).to(black).expand(4, -1, -1)
        marked = deployer_for(settings.placement)(white, black, torch.Generator(victim.device).manual_seed(0))
        self.touched = max(1, int(sparse.changes(black, marked).count_nonzero(1).median()))

    def study(self, slots: Tensor, clean: Tensor) -> None:
        """`clean` may go on past the photos of these slots."""
        self.backgrounds[slots] = self.sparse.background(self.victim.clean_up(clean))[: len(slots)]

    def tokens(self, slots: Tensor, clean: Tensor, attacked: Tensor, probes: int, rng: torch.Generator) -> Tokens:
        probes = min(probes, self.sparse.count - self.touched)
        live = self.sparse.choose(self.sparse.changes(clean, attacked), self.touched, probes, rng)
        return Tokens(live, self.backgrounds, slots, probes)
