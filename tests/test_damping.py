import pytest
import torch
from torch.nn.functional import gelu
from toys import small_swin, small_vit

import gpatch
from gpatch.training import step
from gpatch.training.damping import damp_mlps
from gpatch.training.methods import METHODS


def gradient(network, pixels, share):
    pixels = pixels.clone().requires_grad_()
    logits = network(pixels)
    damp_mlps(logits, share)
    return torch.autograd.grad(logits[:, 0].sum(), pixels)[0]


def test_each_mlp_is_damped_once_and_the_skips_are_not():
    def two_blocks(x):
        x = x + gelu(x)
        return x + gelu(x)

    # So far above zero, a GELU's slope is 1.
    assert gradient(two_blocks, torch.tensor([[10.0]]), 0.5).item() == pytest.approx(1.5**2)


def small_timm_vit():
    victim = gpatch.load_model(small_vit(), "cpu")
    return lambda pixels: victim.differentiable(pixels, None)


@pytest.mark.parametrize("build", [lambda: small_swin("transformers"), small_timm_vit], ids=["swin", "vit"])
def test_the_mlps_of_both_libraries_are_found(build):
    torch.manual_seed(0)
    network, pixels = build(), torch.rand(1, 3, 64, 64)
    assert gradient(network, pixels, 1).equal(gradient(network, pixels, 1))
    assert not gradient(network, pixels, 0).equal(gradient(network, pixels, 1))


def test_only_a_new_default_patch_is_damped_and_less_with_each_step(monkeypatch, toy, photos, blue_patch):
    shares = []
    monkeypatch.setattr(step, "damp_mlps", lambda _, share: shares.append(share))
    gpatch.train(toy, photos, target=0, size=8, budget=80)
    assert shares == sorted(set(shares))
    assert shares[0] < 0.8 < 0.95 < shares[-1] <= 1
    shares.clear()
    gpatch.train(toy, photos, target=0, size=8, budget=80, method="gpatch")
    gpatch.train(toy, photos, target=0, size=8, budget=80, start=blue_patch)
    assert set(shares) == {1}


def test_a_long_run_soon_follows_the_true_gradient():
    assert METHODS["pyramid"].stage(0.02, 2000).mlp_gradient == 1
