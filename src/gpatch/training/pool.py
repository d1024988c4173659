"""The photos that training draws on. They join a few at a time, and once the pool is full the easiest make way."""

import math
from collections.abc import Collection
from itertools import islice

import torch
from torch import Tensor, nn

from gpatch.errors import InputError
from gpatch.images.decoded import CACHE_BYTES, decode_ahead
from gpatch.images.listing import Images
from gpatch.training.plan import Plan
from gpatch.training.shortcut import Shortcut

BACKGROUND_BYTES = 2**30  # for the shortcuts' keys and values: in bf16, about 150 photos on ViT-B
MIN_SLOTS = 8


class Pool(nn.Module):
    """A photo is decoded once, into `pixels`. While it holds a slot in the pool, it can be drawn.

    The buffers go into checkpoints. All else is worked out again from the photos.
    """

    def __init__(self, images: Images, plan: Plan, leave_out: Collection[str]) -> None:
        super().__init__()
        first = plan.victims[0]
        self.plan, self.origin = plan, images.origin
        most = min(len(images), max(MIN_SLOTS, CACHE_BYTES // (3 * math.prod(first.size))))
        self.pixels = torch.empty(most, 3, *first.size, dtype=torch.uint8, device=first.device)
        self.fingerprints: list[str] = []
        self.damaged: dict[str, str] = {}
        decoded = decode_ahead(images.photos, first.prepare, first.size, self.damaged)
        self._waiting = islice((photo for photo in decoded if photo.fingerprint not in leave_out), most)

        sparse = {n: v.sparse for n, v in enumerate(plan.victims) if v.sparse and plan.method.sparse}
        each = sum(math.prod(model.background_shape) * model.dtype.itemsize for model in sparse.values())
        self.slots = min(most, max(MIN_SLOTS, BACKGROUND_BYTES // max(1, each)))
        self.shortcuts = {n: Shortcut(plan.victims[n], model, plan, self.slots) for n, model in sparse.items()}
        self.answers = self.pixels.new_zeros(len(plan.victims), self.slots, dtype=torch.long)  # for untargeted runs
        self.admitted = 0
        self.members = nn.Buffer(torch.zeros(self.slots, dtype=torch.long))  # the photo in each slot
        self.ease = nn.Buffer(torch.zeros(self.slots))  # how the patch fares on each, against its batch
        self.joined = nn.Buffer(torch.zeros(most, dtype=torch.long))  # when each photo last took a slot
        self.to(first.device)

    def __len__(self) -> int:
        return min(self.admitted, self.slots)

    @property
    def growth(self) -> int:
        """How many photos join at once."""
        return 4 if self.pixels.is_cpu else max(1, min(32, self.slots // 2))

    def admit(self, total: int) -> None:
        """Let photos join until `total` have since the run began, or until all are in."""
        while self.admitted < total and len(photos := self._newcomers()):
            free = torch.arange(self.slots, device=photos.device) >= len(self)
            slots = self.ease.masked_fill(free, torch.inf).argsort(descending=True, stable=True)[: len(photos)]
            self.admitted += len(photos)
            self.members[slots], self.ease[slots], self.joined[photos] = photos, 0, self.admitted
            self._study(slots)
        if not len(self):
            reason = min(self.damaged.values(), default="They are all the same picture.")
            raise InputError(f"No photo in {self.origin} is left to train on. {reason}")

    def refit(self, members: Tensor, ease: Tensor, admitted: int) -> tuple[Tensor, Tensor]:
        """A checkpoint's buffers for this pool, as the room for photos depends on the machine and the release."""
        if len(members) < self.slots:
            self.slots = len(members)
            self.members, self.ease = nn.Buffer(self.members[: self.slots]), nn.Buffer(self.ease[: self.slots])
        kept = torch.arange(self.slots, device=ease.device)
        if min(admitted, len(members)) > self.slots:
            kept = ease[:admitted].argsort(stable=True)[: self.slots]
        return members[kept], ease[kept]

    def restore(self, decoded: int, admitted: int) -> None:
        """After loading the buffers."""
        self._decode(decoded)
        if len(self.fingerprints) < decoded:
            raise InputError(f"Some photos in {self.origin} can no longer be read, so the run cannot resume.")
        self.admitted = admitted
        for slots in torch.arange(len(self), device=self.ease.device).split(self.growth) if admitted else ():
            self._study(slots)

    def draw(self, count: int, rng: torch.Generator) -> Tensor:
        """Slots, with the photos on which the patch does worst the most likely."""
        rank = self.ease[: len(self)].argsort(stable=True).argsort() / len(self)
        return torch.multinomial((-self.plan.method.hard_photos * rank).exp(), count, replacement=True, generator=rng)

    def clean(self, slots: Tensor) -> Tensor:
        return self.pixels[self.members[slots]] / 255

    def learn(self, slots: Tensor, margins: Tensor) -> None:
        updated = self.ease[slots].lerp(margins - margins.mean(), 0.5)
        self.ease.scatter_reduce_(0, slots, updated, "mean", include_self=False)

    def _decode(self, count: int) -> None:
        for photo in islice(self._waiting, count):
            self.pixels[len(self.fingerprints)] = photo.pixels
            self.fingerprints.append(photo.fingerprint)

    def _newcomers(self) -> Tensor:
        """Photos not seen yet or, after those, the ones that have been out of the pool longest."""
        known = len(self.fingerprints)
        self._decode(self.growth)
        if len(self.fingerprints) > known:
            return torch.arange(known, len(self.fingerprints), device=self.ease.device)
        waiting = self.joined[:known].index_fill(0, self.members[: len(self)], self.admitted + 1)
        return waiting.argsort(stable=True)[: min(self.growth, known - len(self))]

    def _study(self, slots: Tensor) -> None:
        # Always a batch of one size: bf16 results depend on it, and a resumed run must get the same ones.
        clean = self.clean(slots.repeat(self.growth)[: self.growth])
        for shortcut in self.shortcuts.values():
            shortcut.study(slots, clean)
        for number, victim in enumerate(self.plan.victims if self.plan.settings.untargeted else ()):
            self.answers[number, slots] = victim(clean).argmax(1)[: len(slots)]
