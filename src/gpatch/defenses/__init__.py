"""Defences wrap a victim, and are a victim."""

from gpatch.defenses.lgs import smooth_gradients
from gpatch.defenses.patchcleanser import PatchCleanser
from gpatch.errors import require_choice
from gpatch.models.victim import Victim
from gpatch.patches.jpeg import jpeg
from gpatch.settings import DEFENSES, require_fit

JPEG_QUALITY = 50


def defend(victim: Victim, defense: str | None, patch_size: tuple[int, int]) -> Victim:
    if defense is None:
        return victim
    require_choice("defense", defense, DEFENSES)
    if defense == "patchcleanser":
        require_fit(patch_size, victim.size, None, f"the input of {victim}")
        return PatchCleanser(victim, patch_size).as_victim()
    if defense == "jpeg":
        return victim.behind(defense, lambda pixels: jpeg(pixels, [JPEG_QUALITY] * len(pixels)))
    return victim.behind(defense, smooth_gradients)
