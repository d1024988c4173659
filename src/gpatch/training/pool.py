"""The photos that training draws on: uint8 on the device, joining a few at a time as the run goes on."""

from collections.abc import Collection, Sequence
from itertools import islice

import torch
from torch import Tensor, nn

from gpatch.errors import InputError
from gpatch.images.decoded import CACHE_BYTES, decode_ahead
from gpatch.images.listing import Images
from gpatch.models.victim import Victim

GROWTH = 8  # photos that join at once


class Pool(nn.Module):
    """Its buffers hold what has been learnt about each photo, and go into checkpoints. The pixels do not."""

    def __init__(
        self, images: Images, victims: Sequence[Victim], leave_out: Collection[str], *, salience: bool, answers: bool
    ) -> None:
        super().__init__()
        first = victims[0]
        self.victims, self.origin, self.needs_salience, self.needs_answers = victims, images.origin, salience, answers
        capacity = min(len(images), max(GROWTH, CACHE_BYTES // (3 * first.size[0] * first.size[1])))
        self.pixels = torch.empty(capacity, 3, *first.size, dtype=torch.uint8, device=first.device)
        self.fingerprints: list[str] = []
        self.damaged: dict[str, str] = {}
        decoded = decode_ahead(images.photos, first.prepare, first.size, self.damaged)
        self._waiting = islice((photo for photo in decoded if photo.fingerprint not in leave_out), capacity)

        tokens = max(victim.sparse.count if victim.sparse and salience else 0 for victim in victims)
        self.salience = nn.Buffer(torch.zeros(len(victims), capacity, tokens))
        self.answers = nn.Buffer(torch.zeros(len(victims), capacity, dtype=torch.long))
        self.ease = nn.Buffer(torch.zeros(capacity))  # how the patch fares on each photo, against its batch

    def __len__(self) -> int:
        return len(self.fingerprints)

    def grow(self, wanted: int, study: bool = True) -> None:
        """Take in photos until there are `wanted`, or no more. A resumed run has studied them already."""
        while len(self) < wanted and (photos := list(islice(self._waiting, GROWTH))):
            new = slice(len(self), len(self) + len(photos))
            self.pixels[new] = torch.stack([photo.pixels for photo in photos])
            self.fingerprints += [photo.fingerprint for photo in photos]
            for number, victim in enumerate(self.victims if study else ()):
                if victim.sparse and self.needs_salience:
                    self.salience[number, new, : victim.sparse.count] = victim.sparse.salience(self.pixels[new] / 255)
                if self.needs_answers:
                    self.answers[number, new] = victim(self.pixels[new] / 255).argmax(1)
        if not len(self):
            reason = next(iter(self.damaged.values()), "They are all the same picture.")
            raise InputError(f"No photo in {self.origin} is left to train on. {reason}")

    def draw(self, count: int, preference: float, rng: torch.Generator) -> Tensor:
        """Photo numbers. The hardest photo is exp(`preference`) times as likely as the easiest."""
        rank = self.ease[: len(self)].argsort(stable=True).argsort() / len(self)
        return torch.multinomial((-preference * rank).exp(), count, replacement=True, generator=rng)

    def learn(self, photos: Tensor, margins: Tensor) -> None:
        change = (margins - margins.mean() - self.ease[photos]) / 2
        self.ease.scatter_reduce_(0, photos, self.ease[photos] + change, "mean", include_self=False)
