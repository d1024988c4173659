"""The ViT shortcut's int8 products."""

import pytest
import torch
from toys import small_vit

import gpatch
from gpatch.models import devices, int8, loading, vit
from gpatch.models.int8 import Int8Linear
from gpatch.models.vit import Tokens

pytestmark = pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx2"), reason="int8 is used on x86 alone")


@pytest.fixture
def without_bf16(monkeypatch):
    monkeypatch.setattr(loading, "bf16_is_faster", lambda _: False)
    monkeypatch.setattr(devices, "bf16_is_faster", lambda _: False)


@pytest.fixture
def victim(without_bf16, monkeypatch):
    monkeypatch.setattr(vit, "INT8_WIDTH", 1)
    return gpatch.load_model(small_vit(), "cpu")


@pytest.mark.parametrize("scale", [1e-12, 1, 1e6])
def test_each_token_is_close_in_both_directions_whatever_the_others_size(scale):
    weight, bias, sizes = torch.randn(40, 64), scale * torch.randn(40), scale * torch.tensor([[1], [1e3], [1e-3]])
    x, upstream = (sizes * torch.randn(2, 3, 64)).requires_grad_(), sizes * torch.randn(2, 3, 40)
    found = Int8Linear(weight, bias)(x)
    (gradient,) = torch.autograd.grad(found, x, upstream)
    for ours, true in ((found, x @ weight.T + bias), (gradient, upstream @ weight)):
        assert ((ours - true).norm(dim=2) < 0.03 * true.norm(dim=2)).all()


def test_the_largest_products_do_not_overflow_and_zero_stays_zero():
    x = torch.tensor([[1.0], [-1], [0]]).expand(3, 512)
    assert torch.allclose(Int8Linear(torch.ones(32, 512), None)(x), 512 * x[:, :32])


def test_the_shortcut_is_rough_and_the_whole_model_and_scores_are_not(victim):
    pixels, sparse = torch.rand(2, 3, 64, 64), victim.sparse
    exact = victim(pixels)
    tokens = Tokens(torch.arange(4).expand(2, -1), sparse.background(pixels), torch.arange(2))
    assert 1e-4 < (victim.differentiable(pixels, tokens) - exact).norm() / exact.norm() < 0.1
    assert torch.allclose(victim.differentiable(pixels, None), exact, atol=1e-5)
    assert torch.equal(victim(pixels), exact)


def test_it_falls_away_when_its_answers_stray(victim, monkeypatch):
    monkeypatch.setattr(int8, "WEIGHT_LEVELS", 0.4)
    assert victim.sparse.rough is victim.sparse.vit


def test_a_narrow_vit_stays_in_fp32(without_bf16):
    sparse = gpatch.load_model(small_vit(), "cpu").sparse
    assert sparse.rough is sparse.vit
