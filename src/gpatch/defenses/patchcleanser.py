"""PatchCleanser (Xiang, Mahloujifar and Mittal, 2022): double masking, and its certificate."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import combinations, product

import torch
from torch import Tensor

from gpatch.models.victim import Victim

MASKS_PER_SIDE = 6


def mask_spans(image: int, patch: int, count: int = MASKS_PER_SIDE) -> list[slice]:
    """Along one axis: spans such that, wherever the patch lies, one of them hides all of it."""
    stride = math.ceil((image - patch + 1) / count)
    mask = patch + stride - 1
    return [slice(start, start + mask) for start in (*range(0, image - mask, stride), image - mask)]


class PatchCleanser:
    def __init__(self, victim: Victim, patch_size: tuple[int, int], count: int = MASKS_PER_SIDE) -> None:
        self.victim = victim
        spans = [mask_spans(image, patch, count) for image, patch in zip(victim.size, patch_size, strict=True)]
        self.masks = torch.zeros(len(spans[0]) * len(spans[1]), 1, *victim.size, dtype=torch.bool, device=victim.device)
        for mask, (rows, columns) in zip(self.masks, product(*spans), strict=True):
            mask[:, rows, columns] = True
        self.blank = torch.tensor(victim.mean, dtype=torch.float32, device=victim.device)[:, None, None]

    def as_victim(self) -> Victim:
        return replace(
            self.victim, logits=self.logits, certify=self.certify, defense="patchcleanser", undefended=self.victim
        )

    def masked_logits(self, image: Tensor, pairs: list[tuple[int, int]]) -> Tensor:
        hidden = self.masks[torch.tensor(pairs)].any(1)
        return self.victim.logits(torch.where(hidden, self.blank, image))

    def logits(self, pixels: Tensor) -> Tensor:
        """The defence gives an answer and no scores, so these are 1 for that answer and 0 for the rest."""
        answers = torch.tensor([_Inquiry(self, image).answer() for image in pixels], device=pixels.device)
        return torch.nn.functional.one_hot(answers, len(self.victim.classes)).float()

    def certify(self, pixels: Tensor) -> list[tuple[int, Callable[[], bool]]]:
        inquiries = [_Inquiry(self, image) for image in pixels]
        return [(inquiry.answer(), inquiry.certified) for inquiry in inquiries]


class _Inquiry:
    """One image under masks. No pair is scored twice, and pairs likely to settle the matter go first."""

    def __init__(self, defense: PatchCleanser, image: Tensor) -> None:
        self.defense, self.image = defense, image
        alone = [(mask, mask) for mask in range(len(defense.masks))]
        self.first_logits = defense.masked_logits(image, alone)
        self.first: list[int] = self.first_logits.argmax(1).tolist()
        self.known = dict(zip(alone, self.first, strict=True))

    def answer(self) -> int:
        majority = Counter(sorted(self.first)).most_common(1)[0][0]
        # Two dissenters that each hold under every second mask share a pair, and so agree: any order will do.
        for mask, label in enumerate(self.first):
            if label != majority and self._all_say(label, ((mask, other) for other in self._by_doubt(label))):
                return label
        return majority

    def certified(self) -> bool:
        label = self.first[0]
        rank = {mask: place for place, mask in enumerate(self._by_doubt(label))}
        pairs = sorted(combinations(rank, 2), key=lambda pair: rank[pair[0]] + rank[pair[1]])
        return len(set(self.first)) == 1 and self._all_say(label, pairs)

    def _by_doubt(self, label: int) -> list[int]:
        order: list[int] = self.first_logits.log_softmax(1)[:, label].argsort().tolist()
        return order

    def _all_say(self, label: int, pairs: Iterable[tuple[int, int]]) -> bool:
        wanted = [(min(pair), max(pair)) for pair in pairs]
        if any(self.known.get(pair, label) != label for pair in wanted):
            return False
        unknown, count = [pair for pair in wanted if pair not in self.known], 2
        while unknown:
            batch, unknown, count = unknown[:count], unknown[count:], min(2 * count, 32)
            answers = self.defense.masked_logits(self.image, batch).argmax(1).tolist()
            self.known.update(zip(batch, answers, strict=True))
            if set(answers) != {label}:
                return False
        return True
