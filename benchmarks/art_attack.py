"""ART's AdversarialPatchPyTorch, set to our task: a square patch of a fixed size, upright, at a random position."""

import time

import numpy as np
import timm
import torch
from art.attacks.evasion import AdversarialPatchPyTorch
from art.estimators.classification import PyTorchClassifier

import gpatch
from gpatch.images.decoded import decode_ahead

SHIPPED_RATE = 5.0


class Art:
    def __init__(self, victim, images, size: int, target: int, repaired: bool, rate=SHIPPED_RATE, batch=16) -> None:
        """`repaired` freezes the victim and clears the patch's gradient each step, neither of which ART does."""
        network = timm.create_model(victim.name, pretrained=True).eval().requires_grad_(not repaired)
        config = timm.data.resolve_model_data_config(network)
        classifier = PyTorchClassifier(
            network,
            torch.nn.CrossEntropyLoss(),
            input_shape=(3, *victim.size),
            nb_classes=len(victim.classes),
            clip_values=(0, 1),
            preprocessing=(np.float32(config["mean"]), np.float32(config["std"])),
        )
        scale = (size + 1e-3) / victim.size[0]
        self.attack = AdversarialPatchPyTorch(
            classifier,
            rotation_max=0.0,
            scale_min=scale - 1e-6,
            scale_max=scale,
            learning_rate=float(rate),
            max_iter=1,
            batch_size=batch,
            patch_shape=(3, size, size),
            patch_type="square",
            verbose=False,
        )
        self.attack.use_logits = True
        self.repaired, self.batch, self.device = repaired, batch, classifier.device
        decoded = decode_ahead(images.photos, victim.prepare, victim.size, {})
        self.photos = torch.stack([photo.pixels for photo in decoded])
        self.goal = torch.eye(len(victim.classes))[[target] * batch].to(self.device)
        self.images_seen, self.seconds = 0, 0.0

    def train_until(self, seconds: float) -> None:
        """The loop of ART's `generate`, with a clock in place of a number of epochs."""
        while self.seconds < seconds:
            began = time.perf_counter()
            if self.repaired:
                self.attack._optimizer.zero_grad()
            photos = self.photos[torch.randint(len(self.photos), (self.batch,))].to(self.device) / 255
            self.attack._train_step(photos, self.goal).item()
            self.images_seen += self.batch
            self.seconds += time.perf_counter() - began

    def patch(self) -> gpatch.Patch:
        return gpatch.Patch.from_tensor(self.attack._patch.detach())

    def deploy(self, patch, photos, rng):
        """ART resamples its patch as it pastes, so it is scored through its own paste."""
        return self.attack._random_overlay(photos, patch[:3]).clamp(0, 1)
