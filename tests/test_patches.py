import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin

import gpatch
from gpatch.patches.camera import through_camera
from gpatch.patches.deployers import at, at_random, colour_shifted, noisy
from gpatch.patches.generators import GPatch, Pixels, Pyramid
from gpatch.settings import Camera

STILL = Camera(1, 1, *[0] * 10, quality=100)


def rng(seed=0):
    return torch.Generator().manual_seed(seed)


def opaque(colour):
    return torch.cat([colour, torch.ones_like(colour[:1])])


@given(st.integers(1, 70), st.integers(1, 70), st.floats(0.05, 1), st.sampled_from([GPatch, Pixels, Pyramid]))
def test_generators_make_any_size_within_range(height, width, brightness, generator):
    patch = generator((height, width), brightness)()
    assert patch.shape == (3, height, width)
    assert 0 <= patch.min() <= patch.max() <= brightness + 1e-6


def test_the_papers_generator_has_five_layers_with_batch_norm_and_relu_between():
    layers = [type(layer).__name__ for layer in GPatch((80, 80), 1).layers]
    assert layers == ["ConvTranspose2d", *["BatchNorm2d", "ReLU", "ConvTranspose2d"] * 4]


@given(st.integers(0, 270), st.integers(0, 130))
def test_a_wide_patch_lands_untransposed(x, y):
    patch, photos = torch.rand(3, 30, 50), torch.rand(2, 3, 160, 320)
    expected = photos.clone()
    expected[:, :, y : y + 30, x : x + 50] = patch
    assert torch.equal(at(x, y)(opaque(patch), photos, rng()), expected)


def test_random_positions_are_uniform_with_both_ends_included():
    pasted = at_random(torch.ones(4, 3, 5), torch.zeros(3000, 3, 4, 7), rng())
    assert (pasted.sum((1, 2, 3)) == 45).all()
    corners, counts = pasted[:, 0].flatten(1).argmax(1).unique(return_counts=True)
    assert corners.tolist() == [0, 1, 2, 7, 8, 9]
    assert counts.min() > 430


def test_colour_shift_and_noise_touch_only_the_patch():
    patch, photos = opaque(torch.full((3, 20, 20), 0.5)), torch.zeros(8, 3, 30, 30)
    shifted = colour_shifted((0.2, 0, 0), at(0, 0))(patch, photos, rng())
    assert shifted[0, :, 0, 0].tolist() == pytest.approx([0.7, 0.5, 0.5])
    grainy = noisy(0.4, at(0, 0))(patch, photos, rng())
    inside = grainy[..., :20, :20]
    assert (inside.min().item(), inside.max().item()) == pytest.approx((0.5, 0.9), abs=0.01)
    assert shifted[..., 20:].max() == grainy[..., 20:].max() == 0


def test_a_camera_with_no_faults_is_a_plain_paste():
    ramp = torch.linspace(0, 1, 48).expand(3, 32, 48) * torch.linspace(0.3, 1, 32)[:, None]
    scene = through_camera(STILL)(opaque(ramp), torch.zeros(2, 3, 32, 48), rng())
    assert (scene - ramp).abs().max() < 0.02


@pytest.mark.parametrize(
    ("pinned", "area"), [({}, 1), ({"scale": 0.5}, 0.25), ({"scale": 1.5}, 2.25), ({"tilt": 60}, 0.5)]
)
def test_the_camera_sees_the_area_that_geometry_gives(pinned, area):
    scene = through_camera(STILL, **pinned)(torch.ones(4, 40, 40), torch.zeros(8, 3, 160, 160), rng())
    assert scene[:, 0].sum((1, 2)).median() / 1600 == pytest.approx(area, rel=0.08)


def test_two_stops_less_light_is_a_quarter_in_linear_light():
    scene = through_camera(STILL, exposure=-2)(torch.ones(4, 16, 16), torch.zeros(1, 3, 16, 16), rng())
    assert scene.median() ** 2.2 == pytest.approx(0.25, abs=0.01)


def test_the_camera_is_seeded_and_differentiable():
    colour, photos = torch.rand(3, 20, 30, requires_grad=True), torch.rand(4, 3, 64, 80)
    first, again, other = (through_camera(Camera())(opaque(colour), photos, rng(seed)) for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert 0 <= first.min() <= first.max() <= 1
    first.sum().backward()
    assert (colour.grad > 0).float().mean() > 0.9


@pytest.mark.parametrize("shape", ["square", "round"])
def test_a_saved_patch_comes_back_whole(tmp_path, shape):
    patch = gpatch.Patch.from_tensor(torch.rand(3, 9, 14), {"target": 3, "model": "caf\u00e9", "shape": shape})
    patch.save(tmp_path / "patch.png")
    loaded = gpatch.load_patch(tmp_path / "patch.png")
    assert torch.equal(loaded.tensor(), patch.tensor())
    assert loaded.tensor()[3, 0, 0] == (shape == "square")
    with Image.open(tmp_path / "patch.png") as picture:
        assert json.loads(picture.info["gpatch"]) == {"format": 1, **patch.info}


def test_another_tools_patch_is_its_whole_rectangle(tmp_path):
    Image.new("RGBA", (4, 4), (255, 0, 51, 0)).save(tmp_path / "theirs.png")
    assert gpatch.load_patch(tmp_path / "theirs.png").tensor()[:, 0, 0].tolist() == pytest.approx([1, 0, 0.2, 1])


@pytest.mark.parametrize(
    ("record", "message"),
    [("{", "damaged"), ("[]", "damaged"), ('{"target": "x"}', "damaged"), ('{"format": 2}', "newer")],
)
def test_a_bad_record_is_refused(tmp_path, record, message):
    text = PngImagePlugin.PngInfo()
    text.add_text("gpatch", record)
    Image.new("RGB", (4, 4)).save(tmp_path / "patch.png", pnginfo=text)
    with pytest.raises(gpatch.InputError, match=message):
        gpatch.load_patch(tmp_path / "patch.png")


def test_a_patch_out_of_range_is_refused_by_name():
    with pytest.raises(gpatch.InputError, match="patch runs from 255 to 255"):
        gpatch.Patch.from_tensor(torch.full((3, 4, 4), 255.0))


def test_apply_pastes_exactly_and_overwrites_nothing(tmp_path, blue_patch):
    Image.new("RGB", (40, 30), "red").save(tmp_path / "a.png")
    (written,) = gpatch.apply(blue_patch, tmp_path / "a.png", tmp_path / "out", at="24,3")
    expected = np.full((30, 40, 3), (255, 0, 0))
    expected[3:19, 24:] = (0, 0, 255)
    assert np.array_equal(np.asarray(Image.open(written)), expected)
    with pytest.raises(gpatch.InputError, match="already exists"):
        gpatch.apply(blue_patch, tmp_path / "a.png", tmp_path)
    with pytest.raises(gpatch.InputError, match="does not fit"):
        gpatch.apply(blue_patch, tmp_path / "a.png", tmp_path / "other", at="25,3")


@pytest.mark.parametrize("size", [(1, 1), (3, 4), (4, 3), (700, 500)])
def test_apply_keeps_every_other_pixel_of_pure_noise(tmp_path, size):
    pixels = np.random.default_rng(0).integers(0, 256, (*size, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    (written,) = gpatch.apply(
        gpatch.Patch.from_tensor(torch.ones(3, 1, 1)), tmp_path / "a.png", tmp_path / "o", at="0,0"
    )
    pixels[0, 0] = 255
    with Image.open(written) as picture:
        assert np.array_equal(np.asarray(picture), pixels)
        assert not picture.info
