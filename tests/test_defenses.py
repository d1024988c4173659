import io
from collections import Counter
from itertools import product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch import nn
from torchvision.transforms.functional import pil_to_tensor, to_pil_image

import gpatch
from gpatch.defenses.lgs import smooth_gradients
from gpatch.defenses.patchcleanser import PatchCleanser, mask_spans
from gpatch.patches.jpeg import jpeg


class Jumpy(nn.Module):
    """A victim of 6 x 6 pixels whose answer masks often change, and one magenta pixel always does."""

    input_size = 6

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(108, 3, generator=torch.Generator().manual_seed(0)))

    def forward(self, pixels):
        magenta = (pixels[:, 0] - pixels[:, 1] + pixels[:, 2] > 1.9).flatten(1).any(1)
        return torch.cat([(pixels.flatten(1)[..., None] * self.weight).sum(1), 200 * magenta[:, None] - 100], dim=1)


def random_images(count):
    return torch.rand(count, 3, 6, 6, generator=torch.Generator().manual_seed(1)).round() * 0.9


@pytest.mark.parametrize(
    ("patch", "mask", "last"), [(32, 64, [132, 160]), (48, 77, [120, 147]), (64, 90, [108, 134]), (80, 104, [100, 120])]
)
def test_the_published_masks(patch, mask, last):
    spans = mask_spans(224, patch)
    assert [span.stop - span.start for span in spans] == [mask] * 6
    assert [span.start for span in spans[-2:]] == last


@given(st.integers(1, 600), st.floats(0, 1), st.integers(1, 8))
def test_the_masks_cover_every_position(image, share, count):
    patch = max(1, round(share * image))
    spans = mask_spans(image, patch, count)
    assert len(spans) <= count
    assert all(0 <= span.start < span.stop <= image for span in spans)
    assert all(any(s.start <= at and at + patch <= s.stop for s in spans) for at in range(image - patch + 1))


def test_no_certified_image_is_broken_by_any_patch():
    victim, images = gpatch.load_model(Jumpy(), "cpu"), random_images(60)
    defense = PatchCleanser(victim, (1, 1), count=3)
    verdicts = defense.certify(images)
    certified = [(image, answer) for image, (answer, holds) in zip(images, verdicts, strict=True) if holds()]
    assert 3 <= len(certified) < len(images)
    fooled = 0
    for image, answer in certified[:6]:
        # Every position, and every colour of one bit a channel.
        attacked = image.repeat(36 * 8, 1, 1, 1)
        for scene, (y, x, *colour) in zip(attacked, product(range(6), range(6), *[(0.0, 1.0)] * 3), strict=True):
            scene[:, y, x] = torch.tensor(colour)
        assert (defense.logits(attacked).argmax(1) == answer).all()
        fooled += (victim(attacked).argmax(1) != answer).sum()
    assert fooled, "these patches must be able to fool the bare victim"


def test_early_stopping_gives_the_plain_loops_answers_and_scores_no_pair_twice(monkeypatch):
    defense = PatchCleanser(gpatch.load_model(Jumpy(), "cpu"), (2, 2), count=2)
    score_pairs, asked, overruled = defense.masked_logits, [], 0
    monkeypatch.setattr(defense, "masked_logits", lambda image, pairs: score_pairs(image, asked.extend(pairs) or pairs))
    for image in random_images(300):
        table = score_pairs(image, list(product(range(4), repeat=2))).argmax(1).view(4, 4)
        majority = Counter(sorted(table.diag().tolist())).most_common(1)[0][0]
        firm = [row[0].item() for row in table if (row == row[0]).all() and row[0] != majority]
        asked.clear()
        ((answer, certified),) = defense.certify(image[None])
        assert (answer, certified()) == ((firm or [majority])[0], len(table.unique()) == 1)
        assert len(asked) == len({frozenset(pair) for pair in asked})
        overruled += bool(firm)
    assert overruled


def test_patchcleanser_reports_its_three_accuracies(photos, toy):
    blue = gpatch.Patch.from_tensor(torch.tensor([0.0, 0, 1])[:, None, None].expand(3, 10, 10))
    options = {"target": "blue", "limit": 6, "extras": False}
    assert gpatch.evaluate(blue, toy, photos, **options).asr == 1
    score = gpatch.evaluate(blue, toy, photos, defense="patchcleanser", **options)
    assert (score.asr, score.clean_accuracy, score.attacked_accuracy, score.certified_accuracy) == (0, 1, 1, 1)


def test_jpeg_is_the_real_codec_with_a_straight_gradient():
    levels, file = torch.randint(256, (3, 16, 24), dtype=torch.uint8), io.BytesIO()
    to_pil_image(levels).save(file, "JPEG", quality=50)
    pixels = (levels[None] / 255).requires_grad_()
    result = jpeg(pixels, [50])
    assert torch.equal(result[0], pil_to_tensor(Image.open(file)) / 255)
    assert (torch.autograd.grad(result.sum(), pixels)[0] == 1).all()


def test_lgs_darkens_a_busy_corner_and_nothing_else():
    pixels = torch.full((1, 3, 64, 72), 0.5)
    pixels[..., -20:, -20:] = torch.rand(20, 20, generator=torch.Generator().manual_seed(0))
    pixels[..., 5, 5] = 0.9  # one speck does not make a window busy
    smoothed = smooth_gradients(pixels)
    assert smoothed[..., -20:, -20:].mean() < 0.15
    assert torch.equal(smoothed[..., :40, :], pixels[..., :40, :])


@pytest.mark.parametrize("defense", ["jpeg", "lgs"])
def test_an_adaptive_patch_beats_one_that_never_saw_the_defence(defense):
    class Fine(nn.Module):
        """Class 1 is a fine red checkerboard or, less so, plain red. Each defence wipes out the first."""

        input_size = 32

        def forward(self, x):
            red = x[:, 0] - (x[:, 1] + x[:, 2]) / 2
            checks = (torch.arange(32, device=x.device)[:, None] + torch.arange(32, device=x.device)) % 2 * 2 - 1
            evidence = (red * checks).mean((1, 2)) ** 2 * 100 + red.mean((1, 2)) * 4
            return torch.stack([torch.full_like(evidence, 0.5), evidence], dim=1)

    victim = gpatch.load_model(Fine(), "cpu")
    training, test = (0.5 + 0.01 * torch.rand(2, 8, 3, 32, 32, generator=torch.Generator().manual_seed(0))).unbind()
    pattern = (torch.arange(16)[:, None] + torch.arange(16)) % 2 * 1.0
    plain = gpatch.Patch.from_tensor(torch.stack([pattern, 1 - pattern, 1 - pattern]), {"target": 1})
    adaptive = gpatch.train(victim, training, target=1, size=16, budget=400, defense=defense)
    assert gpatch.evaluate(plain, victim, test).asr == 1
    naive, aware = (gpatch.evaluate(patch, victim, test, defense=defense) for patch in (plain, adaptive))
    assert (naive.asr, naive.adaptive, aware.asr, aware.adaptive) == (0, False, 1, True)
    assert "Not adaptive" in str(naive)
