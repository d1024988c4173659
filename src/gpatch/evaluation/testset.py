"""Photos to score on, with a victim's clean answers, each worked out once however often it is used."""

import time
from collections.abc import Iterator, Sequence
from itertools import batched, islice
from typing import NamedTuple

import torch
from torch import Tensor

from gpatch.errors import InputError
from gpatch.evaluation.labels import check_labels, class_indices, enough_right
from gpatch.images.decoded import CACHE_BYTES, Decoded, decode_ahead
from gpatch.images.listing import Images, Photo
from gpatch.models.victim import Victim
from gpatch.progress import Progress, Status, silent

BATCH = 32
GLANCE = 12  # the most photos that a quick check tries


class Clean(NamedTuple):
    photo: Photo  # holding its decoded pixels, while the cache has room
    fingerprint: str
    label: int
    right: bool
    right_undefended: bool
    certified: bool


class TestSet:
    __test__ = False  # not pytest's

    def __init__(self, images: Images, victim: Victim, *, once: bool = False) -> None:
        """With `once`, the photos will be gone through only once, so their pixels are not kept."""
        self.images, self.victim, self.cache_bytes = images, victim, 0 if once else CACHE_BYTES
        self.labels = class_indices(images, victim.classes)
        self.damaged: dict[str, str] = {}
        self.seen: list[Clean] = []
        self.undefended_seconds = self.defended_seconds = 0.0
        self._unseen = batched(decode_ahead(images.photos, victim.prepare, victim.size, self.damaged), BATCH)

    def check(self, target: int | None = None) -> None:
        """Meet wrong labels, or photos that give no score, before any long work."""
        if not any(clean.right and clean.label != target for batch, _ in self.batches() for clean in batch):
            raise self.nothing_to_attack(self.seen)

    def check_quickly(self, target: int | None = None) -> None:
        """`check`, unless a few photos prove that it would pass. Their answers are not kept, so no score changes."""
        victim, needed = self.victim, enough_right(BATCH) if self.labels else 1
        few = self.images.photos[:GLANCE] if len(self.images) > GLANCE else []
        decoded = decode_ahead(few, victim.prepare, victim.size, {})
        while batch := list(islice(decoded, needed)):
            pixels = torch.stack([one.pixels for one in batch]) / 255
            undefended = (victim.undefended or victim)(pixels).argmax(1).tolist()
            answers = victim(pixels).argmax(1).tolist() if victim.undefended else undefended
            for label, bare, answer in zip(self._labels(batch, undefended), undefended, answers, strict=True):
                needed -= label == bare == answer != target
        if needed:
            self.check(target)

    def nothing_to_attack(self, scored: Sequence[Clean]) -> InputError:
        right = sum(clean.right for clean in scored)
        counts = {
            "damaged": len(self.damaged),
            "used to train this patch": len(self.seen) - len(scored),
            "misclassified without a patch": len(scored) - right,
            "already of the target class": right,
        }
        causes = ", ".join(f"{count} {cause}" for cause, count in counts.items() if count) or "there are none"
        reason = min(self.damaged.values(), default="Give other photos.")
        return InputError(f"No photo from {self.images.origin} is left to attack: {causes}. {reason}")

    def batches(self, progress: Progress = silent) -> Iterator[tuple[list[Clean], Tensor]]:
        """Every readable photo, with its uint8 pixels."""
        known = {clean.photo.name: clean for clean in self.seen}
        again = decode_ahead([c.photo for c in self.seen], self.victim.prepare, self.victim.size, self.damaged)
        for batch in batched(again, BATCH):
            yield [known[one.photo.name] for one in batch], torch.stack([one.pixels for one in batch])
        for batch in self._unseen:
            pixels = torch.stack([one.pixels for one in batch])
            yield self._answer(batch, pixels, progress), pixels

    def _labels(self, batch: Sequence[Decoded], undefended: list[int]) -> list[int]:
        return [self.labels[one.photo.name] for one in batch] if self.labels else undefended

    def _answer(self, batch: tuple[Decoded, ...], levels: Tensor, progress: Progress) -> list[Clean]:
        victim, pixels = self.victim, levels.to(self.victim.device) / 255
        if victim.undefended and not self.seen:
            victim.undefended(pixels[:8])  # the first pass is slow, and would make the defence look cheap
        began = time.perf_counter()
        undefended = (victim.undefended or victim)(pixels).argmax(1).tolist()
        self.undefended_seconds += time.perf_counter() - began
        labels = self._labels(batch, undefended)
        if not self.seen:
            check_labels(labels, undefended, self.images.origin)

        began = time.perf_counter()
        if victim.certify:
            verdicts = victim.certify(pixels)
        else:
            answers = victim(pixels).argmax(1).tolist() if victim.undefended else undefended
            verdicts = [(answer, lambda: False) for answer in answers]
        self.defended_seconds += time.perf_counter() - began

        room = (len(self.seen) + len(batch)) * levels[0].numel() <= self.cache_bytes
        for one, label, bare, (answer, certified) in zip(batch, labels, undefended, verdicts, strict=True):
            photo = one.photo._replace(source=one.pixels) if room else one.photo
            right = answer == label
            if victim.certify:
                progress(Status("Certifying", len(self.seen) / len(self.images)))
            self.seen.append(Clean(photo, one.fingerprint, label, right, bare == label, right and certified()))
        return self.seen[-len(batch) :]
