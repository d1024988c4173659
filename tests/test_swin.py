import json
from dataclasses import replace

import pytest
import safetensors.torch
import torch
from torch import nn
from toys import small_swin, small_vit

import gpatch
from gpatch.models import bf16
from gpatch.models.devices import bf16_is_faster
from gpatch.models.sparse import Tokens
from gpatch.models.swin import SparseSwin
from gpatch.patches.deployers import at
from gpatch.patches.generators import Pyramid
from gpatch.settings import Settings
from gpatch.training.loop import Training
from gpatch.training.methods import METHODS
from gpatch.training.plan import Plan

both_libraries = pytest.mark.parametrize("library", ["timm", "transformers"])


def gradient(logits, pixels):
    return torch.autograd.grad(logits[:, 0].sum(), pixels)[0]


@both_libraries
def test_with_every_token_live_it_is_the_model(library):
    model = small_swin(library)
    sparse, clean, attacked = SparseSwin.of(model, lambda x: x), torch.rand(3, 3, 64, 64), torch.rand(3, 3, 64, 64)
    expected = model(attacked.requires_grad_())
    wanted = gradient(expected, attacked)
    for tokens in (None, Tokens(torch.rand(3, 64).argsort(), sparse.background(clean), torch.arange(3))):
        found = sparse(attacked, tokens)
        assert torch.allclose(found, expected, atol=1e-4)
        assert (gradient(found, attacked) - wanted).norm() < 1e-3 * wanted.norm()


@both_libraries
def test_the_kept_background_stands_in_for_each_photo(library):
    model = small_swin(library)
    sparse, clean = SparseSwin.of(model, lambda x: x), torch.rand(3, 3, 64, 64)
    tokens = Tokens(torch.rand(3, 64).topk(5).indices, sparse.background(clean), torch.tensor([2, 0, 1]))
    assert torch.allclose(sparse(clean[tokens.photos], tokens), model(clean[tokens.photos]), atol=1e-4)
    assert not torch.allclose(sparse(clean, tokens), model(clean), atol=1e-2)


def test_a_ring_runs_too_and_comes_after_the_touched_tokens():
    sparse, clean = SparseSwin.of(small_swin("timm"), lambda x: x), torch.zeros(1, 3, 64, 64)
    changes = sparse.changes(clean, at(15, 16)(torch.ones(4, 8, 9), clean, None))[0]
    assert sorted(changes.topk(2).indices.tolist()) == [17, 18]
    assert changes.nonzero().flatten().tolist() == [8, 9, 10, 11, 16, 17, 18, 19, 24, 25, 26, 27]


@both_libraries
def test_it_falls_away_where_it_does_not_fit(library):
    altered = small_swin(library)
    altered.register_forward_hook(lambda module, inputs, output: -output)
    assert gpatch.load_model(small_swin(library), input_size=64).sparse
    assert not gpatch.load_model(altered, input_size=64).sparse
    assert not gpatch.load_model(small_swin(library, 80), input_size=80).sparse  # its windows need padding


def test_it_falls_away_from_position_embeddings_too_faint_to_show_in_the_logits():
    assert not gpatch.load_model(small_swin("transformers", use_absolute_embeddings=True), input_size=64).sparse


@both_libraries
def test_in_bf16_it_stays_near_the_model(library, monkeypatch):
    if not bf16_is_faster(torch.device("cpu")):  # then oneDNN cannot pack the weights
        monkeypatch.setattr(bf16, "_pack", lambda weight: weight)
        monkeypatch.setattr(bf16, "_multiply", nn.functional.linear)
    model, pixels = small_swin(library), torch.rand(2, 3, 64, 64, requires_grad=True)
    sparse = SparseSwin.of(bf16.Bf16(model), lambda x: x)
    found = sparse(pixels, Tokens(torch.rand(2, 64).topk(9).indices, sparse.background(pixels), torch.arange(2)))
    assert (found - model(pixels)).norm() < 0.1 * found.norm()
    assert gradient(found, pixels).norm() > 0


def test_a_patch_trained_through_it_moves_the_whole_model(photos):
    victim = gpatch.load_model(small_swin("transformers"), "cpu", input_size=64)
    clean = torch.rand(8, 3, 64, 64)

    def lead(trained_on, budget):
        patch = gpatch.train(trained_on, photos, target=1, size=32, budget=budget)
        return victim(at(16, 16)(patch.tensor(), clean, None)).log_softmax(1)[:, 1].mean()

    untrained = lead(victim, 1)
    assert lead(victim, 400) - untrained > (lead(replace(victim, sparse=None), 400) - untrained) / 2 > 0.05


def test_the_default_alone_adapts_to_a_swin():
    swin, vit = gpatch.load_model(small_swin("timm"), "cpu"), gpatch.load_model(small_vit(), "cpu")

    def method(models, name="pyramid"):
        return Plan.make(models, Settings(target=1, size=16, method=name)).method

    assert (method(swin).sparse, method(swin).equal_votes, method(swin).probes) == (True, True, 0)
    assert method(swin).stage(0, 0).mlp_gradient == method(swin).stage(0.9, 9000).mlp_gradient < 1
    assert not METHODS["pyramid"].for_swin(on_cpu=False).sparse
    assert method(vit) == method([swin, vit]) == METHODS["pyramid"]
    assert method(swin, "pixels") == METHODS["pixels"]


def test_with_equal_votes_a_steep_image_does_not_outvote_the_rest(photos):
    class Divided(nn.Module):
        """Of each four images, one wants a dark patch very much, two want a bright one, and one does not care."""

        input_size = 32

        def forward(self, pixels):
            on_patch, elsewhere = torch.tensor([[-100, 1, 1, 0], [0, 1e4, 1e4, 0]]).repeat(1, 2)[:, : len(pixels)]
            wish = on_patch * pixels[..., :8, :8].mean((1, 2, 3)) + elsewhere * pixels[..., 8:, 8:].mean((1, 2, 3))
            return torch.stack([wish, 0 * wish], dim=1)

    def brightness(equal_votes):
        plan = Plan.make(Divided(), Settings(target=0, size=8, at="0,0", budget=160), device="cpu")
        plan = replace(plan, method=replace(plan.method, equal_votes=equal_votes))
        return Training(plan, gpatch.load_images(photos)).run().tensor()[:3].mean()

    assert brightness(False) < 0.2 < 0.8 < brightness(True)


def test_a_run_stored_without_the_shortcut_or_equal_votes_resumes_with_fresh_moments(tmp_path, photos):
    plan = Plan.make(small_swin("timm"), Settings(target=1, size=16, budget=16), device="cpu")
    earlier = replace(plan, method=replace(METHODS["pyramid"], sparse=False))
    for stored, keeps_moments in ((earlier, False), (plan, True)):
        path = tmp_path / str(keeps_moments)
        patch = Training(stored, gpatch.load_images(photos), path).run()
        resumed = Training(plan, gpatch.load_images(photos), path)
        assert bool(resumed.learner.optimizer.state) == keeps_moments
        assert torch.equal(resumed.run().tensor(), patch.tensor())


def test_a_checkpoint_in_format_1_resumes_with_the_patch_that_it_held(tmp_path, photos):
    plan, path = Plan.make(small_swin("timm"), Settings(target=1, size=16, budget=16), device="cpu"), tmp_path / "saved"
    earlier = Training(replace(plan, method=replace(plan.method, generator=Pyramid)), gpatch.load_images(photos), path)
    earlier.run()
    with safetensors.safe_open(path, "pt") as file:
        record = json.loads(file.metadata()["gpatch"]) | {"format": 1}
        tensors = {name: file.get_tensor(name).clone() for name in list(file.keys()) if name != "generator.gains"}
    path.write_bytes(safetensors.torch.save(tensors, {"gpatch": json.dumps(record)}))
    assert torch.equal(
        Training(plan, gpatch.load_images(photos), path).learner.generator(), earlier.learner.generator()
    )


def test_the_coarse_images_count_by_their_gains():
    pyramid = Pyramid((16, 16), 1, gains=(0.4, 0.2, 0.1))
    for level, value in zip(pyramid.parameters(), (1, 10, 100, 1000), strict=True):
        nn.init.constant_(level, value)
    assert torch.allclose(pyramid.unbounded(), torch.tensor(125.0))
