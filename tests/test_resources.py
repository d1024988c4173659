"""Tensors stay on the victim's device, and do not pile up."""

import gc
from dataclasses import replace

import pytest
import torch
from toys import ChannelMeans, small_vit

import gpatch
from gpatch.settings import Settings
from gpatch.training import pool
from gpatch.training.loop import Training
from gpatch.training.methods import Stage
from gpatch.training.plan import Plan


@pytest.mark.parametrize(
    "options", [{}, {"physical": True}, {"at": (3, 3)}, {"noise": 0.1}, {"defense": "lgs"}, {"defense": "jpeg"}]
)
def test_a_step_keeps_to_the_victims_device_when_torchs_default_is_another(photos, options):
    plan = Plan.make(small_vit(), Settings.parse({"target": 1, "size": 20, **options}), None, "cpu")
    margins = []
    for default in ("cpu", "meta"):  # a tensor made without naming its device lands on meta, and holds no values
        training, rng = Training(plan, gpatch.load_images(photos)), torch.Generator().manual_seed(0)
        with torch.device(default):
            training.pool.admit(8)
            margins.append(torch.cat([training.learner.step(4, Stage(0.1, probes=2), rng) for _ in range(2)]))
    assert torch.equal(*margins)


def test_a_victim_moves_its_input_to_its_own_device(toy):
    elsewhere = replace(toy, device=torch.device("meta"), logits=lambda pixels: pixels)
    assert elsewhere(torch.zeros(1, 3, 32, 32)).is_meta


def peak_tensor_bytes(work):
    """The most that the tensors made by `work` hold, looked at after each fifth of its progress."""

    def held():
        storages = [x.untyped_storage() for x in gc.get_objects() if type(x) is torch.Tensor and not x.is_mkldnn]
        return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())

    seen = {}

    def progress(status):
        if (fifth := int(5 * status.done)) not in seen:
            seen[fifth] = held()

    gc.freeze()  # hides all that exists already
    try:
        work(progress)
    finally:
        gc.unfreeze()
    return max(seen.values())


def test_ten_times_the_steps_hold_no_more_memory(monkeypatch, photos):
    monkeypatch.setattr(pool, "BACKGROUND_BYTES", 1)
    victim, images = gpatch.load_model(small_vit(), "cpu"), gpatch.load_images(photos)[:9]
    short, long = (
        peak_tensor_bytes(lambda tell, n=n: gpatch.train(victim, images, target=1, size=20, budget=n, progress=tell))
        for n in (40, 400)
    )
    assert 0 < long < 1.05 * short


def test_ten_times_the_photos_hold_no_more_memory(tmp_path, photos, blue_patch):
    victim, peaks = gpatch.load_model(ChannelMeans(), "cpu"), []
    for count in (160, 1600):
        (folder := tmp_path / f"copies{count}").mkdir()
        for number in range(count):
            (folder / f"{number}.png").hardlink_to(photos / "red" / "red0.png")
        peaks.append(peak_tensor_bytes(lambda tell, f=folder: gpatch.evaluate(blue_patch, victim, f, progress=tell)))
    assert 0 < peaks[1] < 1.25 * peaks[0]
