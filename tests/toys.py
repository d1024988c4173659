"""Victims whose answers are known, and photos for them."""

import os
import signal
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from torch import nn

COLOURS = ["red", "green", "blue"]
TOY = f"{__file__}:ChannelMeans"


class ChannelMeans(nn.Module):
    """Answers with the brightest channel. The best patch for a class is that pure colour."""

    input_size = 32
    class_names = COLOURS

    def forward(self, pixels):
        return 30 * pixels.mean((2, 3))


class Mortal(ChannelMeans):
    """Kills its process, once only, when the worker named in TOY_DIES has taken five steps."""

    steps = 0

    def forward(self, pixels):
        self.steps += pixels.requires_grad
        rank, _, grave = os.environ.get("TOY_DIES", "").partition(" ")
        if self.steps > 5 and rank == os.environ.get("RANK", "0") and not Path(grave).exists():
            Path(grave).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return super().forward(pixels)


def tinted(colour: str, seed: int, size=(32, 32)) -> Image.Image:
    pixels = np.random.default_rng([seed, COLOURS.index(colour)]).integers(90, 130, (*size, 3))
    pixels[..., COLOURS.index(colour)] += 20
    return Image.fromarray(pixels.astype(np.uint8))


def save_photos(folder: Path, counts: dict[str, int], first_seed: int = 0) -> Path:
    for colour, count in counts.items():
        (folder / colour).mkdir(parents=True, exist_ok=True)
        for seed in range(first_seed, first_seed + count):
            tinted(colour, seed).save(folder / colour / f"{colour}{seed}.png")
    return folder


def small_vit(**changes) -> nn.Module:
    torch.manual_seed(0)
    shape = {"img_size": 64, "patch_size": 8, "embed_dim": 32, "depth": 3, "num_heads": 2, "num_classes": 5}
    return timm.create_model("vit_tiny_patch16_224", **shape | changes).eval()


def small_swin(library: str) -> nn.Module:
    """From pixels to five logits. Its weights are large, so that every part moves the answer."""
    from transformers import SwinConfig, SwinForImageClassification

    from gpatch.models.network import _Logits

    torch.manual_seed(0)
    shape = {"patch_size": 2, "embed_dim": 8, "depths": [2, 2, 2, 2], "num_heads": [1, 2, 2, 4], "window_size": 4}
    if library == "timm":
        model = timm.create_model("swin_tiny_patch4_window7_224", img_size=64, num_classes=5, **shape)
    else:
        model = _Logits(SwinForImageClassification(SwinConfig(image_size=64, num_labels=5, **shape)))
    for name, weight in model.requires_grad_(False).named_parameters():
        if weight.ndim == 2:
            weight.normal_(std=1 if "bias_table" in name else weight.shape[1] ** -0.5)
    return model.eval()


def small_vit_folder(folder: Path) -> Path:
    """A user's own transformers ViT: 48 px, trained here to tell the three tints apart."""
    from transformers import ViTConfig, ViTForImageClassification, ViTImageProcessor

    torch.manual_seed(0)
    shape = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    model = ViTForImageClassification(
        ViTConfig(image_size=48, patch_size=8, id2label=dict(enumerate(COLOURS)), **shape)
    )
    processor = ViTImageProcessor(size={"height": 48, "width": 48})
    pixels = processor([tinted(colour, 1000 + n) for n in range(4) for colour in COLOURS], return_tensors="pt")
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(60):
        optimizer.zero_grad()
        model(**pixels, labels=torch.arange(12) % 3).loss.backward()
        optimizer.step()
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder
