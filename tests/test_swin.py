import json
from dataclasses import replace

import pytest
import safetensors.torch
import torch
from torch import nn
from toys import small_swin, small_vit

import gpatch
from gpatch.patches.deployers import at
from gpatch.patches.generators import Pyramid
from gpatch.settings import Settings
from gpatch.training.loop import Training
from gpatch.training.methods import METHODS
from gpatch.training.plan import Plan


@pytest.mark.parametrize("library", ["timm", "transformers"])
def test_the_default_alone_adapts_to_a_swin(library):
    swin, vit = gpatch.load_model(small_swin(library), "cpu", input_size=64), gpatch.load_model(small_vit(), "cpu")

    def method(models, name="pyramid"):
        return Plan.make(models, Settings(target=1, size=16, method=name)).method

    assert method(swin).equal_votes
    assert method(swin).generator((16, 16), 1).gains.max() < 1
    assert method(swin).stage(0, 0).mlp_gradient == method(swin).stage(0.9, 9000).mlp_gradient < 1
    assert method(vit) == method([swin, vit]) == METHODS["pyramid"]
    assert method(swin, "pixels") == METHODS["pixels"]


def test_a_patch_moves_a_swin_towards_its_target(photos):
    victim, clean = gpatch.load_model(small_swin("transformers"), "cpu", input_size=64), torch.rand(8, 3, 64, 64)

    def lead(budget):
        patch = gpatch.train(victim, photos, target=1, size=32, budget=budget)
        return victim(at(16, 16)(patch.tensor(), clean, None)).log_softmax(1)[:, 1].mean()

    assert lead(400) - lead(1) > 0.1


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


def test_a_run_stored_without_equal_votes_resumes_with_fresh_moments(tmp_path, photos):
    plan = Plan.make(small_swin("timm"), Settings(target=1, size=16, budget=16), device="cpu")
    earlier = replace(plan, method=METHODS["pyramid"])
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
