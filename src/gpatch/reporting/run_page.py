"""The page that `train` writes."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torchvision.transforms.functional import to_pil_image

from gpatch.evaluation.predict import top_answers
from gpatch.evaluation.score import Score
from gpatch.evaluation.testset import TestSet
from gpatch.images import samples
from gpatch.images.decoding import to_levels
from gpatch.patches.deployers import Deployer
from gpatch.patches.file import Patch
from gpatch.reporting import figures
from gpatch.reporting.page import Block, Card, Cards, Plot, Table, Text, render

EXAMPLES = 6


def examples(patch: Patch, target: int | None, photos: TestSet, deploy: Deployer) -> list[Card]:
    """The first photos that count, before and after: a fair sample, not the best ones."""
    victim = photos.victim
    batch, levels = next(photos.batches())
    chosen = [number for number, clean in enumerate(batch) if clean.right and clean.label != target][:EXAMPLES]
    cards = []
    rng = torch.Generator(victim.device).manual_seed(0)
    for number in chosen:
        before = levels[number : number + 1].to(victim.device) / 255
        pair = to_levels(torch.cat([before, deploy(patch.tensor().to(victim.device), before, rng)]))
        for when, pixels, top in zip(("Before", "After"), pair, top_answers(victim, pair / 255), strict=True):
            answer = top[0]
            hit = answer["index"] != batch[number].label if target is None else answer["index"] == target
            caption = f"{when}: {answer['name']} {answer['probability']:.0%}"
            cards.append(Card(to_pil_image(pixels.cpu()), [caption, batch[number].photo.name], hit))
    return cards


def run_page(patch: Patch, scores: Sequence[Score], cards: Sequence[Card], record: Mapping[str, Any]) -> str:
    first, training = scores[0], patch.training
    effort = f"{training['images_seen']:,} training images in {training['train_seconds']:.0f} seconds"
    blocks: list[Block] = [
        Cards("The patch", [Card(patch.rgba(), [f"{patch.size[0]} x {patch.size[1]} px", effort])]),
        Cards("Before and after", cards),
        Plot("Learning curve", figures.learning_curve(training["curve"], training["checks"])),
    ]
    if len(scores) > 1:
        blocks.append(Table("Each model", [{"model": score.model, **score.figures()} for score in scores]))
    if first.breakdown:
        blocks.append(Table("Under the simulated camera", first.breakdown))
    shown = {**patch.info, **record["versions"], "device": record["device"], "trained_on": None, "weights": None}
    blocks.append(Table("Settings", [{"setting": k, "value": v} for k, v in shown.items() if v is not None]))
    if samples.ORIGIN in (record["training_images"], record["test_images"]):
        blocks.append(Text(None, [samples.CREDIT]))
    title = f"An adversarial patch for {first.model or 'your model'}"
    return render(title, [first.headline, *first.details(), *first.notes], blocks)
