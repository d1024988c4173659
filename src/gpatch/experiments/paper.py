"""The G-Patch paper's figures, to show beside ours. They are on ImageNet, for a target that it does not name."""

from collections.abc import Mapping
from typing import Any

MODELS = {
    "vit_base_patch16_224": "ViT-B/16",
    "google/vit-base-patch16-224": "ViT-B/16",
    "vit_large_patch16_224": "ViT-L/16",
    "microsoft/swin-base-patch4-window7-224": "Swin-B",
    "swin_base_patch4_window7_224": "Swin-B",
}
BY_SIZE = {
    "ViT-B/16": {48: 0.067, 64: 0.696, 80: 0.971},
    "ViT-L/16": {48: 0.027, 64: 0.643, 80: 0.887},
    "Swin-B": {48: 0.595, 64: 0.968, 80: 0.996},
}
# The rest are at 80 px. Its noise figures for Swin-B repeat ViT-B's, probably by mistake, so they are left out.
BY_COLOUR = {"ViT-B/16": (0.916, 0.909, 0.907), "Swin-B": (0.996, 0.989, 0.997)}
BY_NOISE = {"ViT-B/16": {0.1: 0.834, 0.2: 0.816, 0.3: 0.691, 0.4: 0.562}}


def paper_name(model: str | None) -> str:
    return MODELS.get((model or "").partition(".")[0], "")


def paper_figure(run: Mapping[str, Any]) -> float | None:
    """Table 1's figure, if the paper ran this experiment."""
    unusual = any(run.get(key) for key in ("untargeted", "at", "physical", "noise", "defense", "other_models"))
    if unusual or run["brightness"] != 1 or run["shape"] != "square":
        return None
    return BY_SIZE.get(paper_name(run["model"]), {}).get(run["size"])
