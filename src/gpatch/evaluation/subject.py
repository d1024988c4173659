"""Which model and target a saved patch is to be tried on."""

from gpatch.errors import InputError
from gpatch.models.loading import ModelSource, load_model
from gpatch.models.network import names_code
from gpatch.models.victim import Victim
from gpatch.patches.file import Patch


def victim_for(patch: Patch, model: ModelSource | None, device: str | None = None) -> Victim:
    if model is None:
        model = patch.info.get("model")
        if not model:
            raise InputError("The patch does not name its model. Give --model.")
        if names_code(model):
            raise InputError(
                f"The patch names code, {model}, and a patch never runs code. To run it, give it as --model."
            )
    return load_model(model, device)


def target_for(patch: Patch, victim: Victim, target: str | int | None = None, untargeted: bool = False) -> int | None:
    """The class that counts as a hit, or None if any wrong answer does."""
    if untargeted and target is not None:
        raise InputError("An untargeted score has no target. Leave one of the two out.")
    if target is not None:
        return victim.classes.index(target)
    if untargeted or patch.info.get("untargeted"):
        return None
    index, name = patch.info.get("target"), patch.info.get("target_name")
    if index is None:
        raise InputError("The patch does not name its target. Give --target.")
    return victim.classes.counterpart(index, name) if name else victim.classes.index(index)
