import inspect
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from toys import ChannelMeans, small_vit

import gpatch
from gpatch import settings
from gpatch.files import claim
from gpatch.settings import Settings
from gpatch.training import loop, picking, pool
from gpatch.training.methods import METHODS, Stage
from gpatch.training.plan import Plan


def pixels(patch):
    return np.asarray(patch.image)


def stop_at(share):
    def progress(status):
        if status.task == "Training" and status.done >= share:
            raise KeyboardInterrupt

    return progress


@pytest.mark.parametrize("method", ["pyramid", "gpatch", "pixels"])
def test_every_method_finds_the_known_best_patch(toy, photos, method):
    patch = gpatch.train(toy, photos, target="green", size=16, budget=800, method=method)
    assert pixels(patch).mean((0, 1)) == pytest.approx((0, 255, 0), abs=30)
    assert patch.training["curve"][-1]["margin"] > patch.training["curve"][0]["margin"]


@pytest.mark.parametrize("size", [32, 1, "5x30"])
def test_edge_sizes_and_a_last_batch_of_one(toy, photos, size):
    patch = gpatch.train(toy, photos, target=0, size=size, budget=9)
    assert (patch.size, patch.training["images_seen"]) == (Settings(size=size).sides, 9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 33}, "does not fit"),
        ({"size": 16, "at": "17,0"}, "does not fit"),
        ({"size": 0}, "at least 1"),
        ({"sise": 8}, "Did you mean size"),
        ({"budget": 5, "minutes": 1}, "not both"),
        ({"minutes": float("nan")}, "minutes must be"),
        ({"brightness": 2}, "brightness must be"),
        ({"camera": "rotaton=4"}, "Did you mean rotation"),
        ({"defense": "patchcleanser"}, "jpeg, lgs"),
    ],
)
def test_bad_options_are_refused(toy, photos, options, message):
    with pytest.raises(gpatch.InputError, match=message):
        gpatch.train(toy, photos, target=0, **options)


def test_brightness_holds_after_rounding(toy, photos):
    assert pixels(gpatch.train(toy, photos, target=0, size=8, budget=200, brightness=0.5, learning_rate=1)).max() == 127


def test_untargeted_training_leaves_the_clean_answer(toy, photos):
    patch = gpatch.train(toy, photos / "red", untargeted=True, size=16, budget=200)
    assert pixels(patch)[..., 0].mean() < 30
    assert patch.info["target"] is None


def test_several_models_share_a_target_by_name(toy, photos):
    class Reversed(ChannelMeans):
        class_names = ("blue", "green", "red")

        def forward(self, x):
            return super().forward(x).flip(1)

    patch = gpatch.train([toy, Reversed()], photos, target="red", size=16, budget=200)
    assert pixels(patch).mean((0, 1)) == pytest.approx((255, 0, 0), abs=30)


def test_a_start_is_carried_over_with_the_photos_it_saw(toy, photos, blue_patch):
    blue_patch.info["trained_on"] = ["abc"]
    patch = gpatch.train(toy, photos, target="red", size=(8, 24), budget=4, start=blue_patch)
    assert pixels(patch).mean((0, 1)) == pytest.approx((0, 0, 255), abs=20)
    assert "abc" in patch.info["trained_on"]


def test_only_a_new_patch_starts_with_half_batches(monkeypatch, toy, photos, blue_patch):
    monkeypatch.setitem(METHODS, "pyramid", replace(METHODS["pyramid"], half_batches=8))
    for start, expected in ((None, [4, 8, 16, 24]), (blue_patch, [8, 16, 24])):
        seen = []
        gpatch.train(toy, photos, target=0, size=8, budget=24, start=start, progress=seen.append)
        assert [round(24 * status.done) for status in seen] == expected


def test_probes_join_late_in_a_run(photos):
    victim, probes = gpatch.load_model(small_vit(), "cpu"), []

    def spy(pixels, tokens):
        probes.append((tokens.probes, tokens.live.shape[1]))
        return victim.differentiable(pixels, tokens)

    gpatch.train(replace(victim, differentiable=spy), photos, target=1, size=9, budget=20)
    assert probes == 3 * [(0, 4)] + 2 * [(6, 10)]


def test_the_shortcut_gives_the_same_gradient_in_pieces(photos):
    plan, gradients = Plan.make(small_vit(), Settings(target=1, size=20), None, "cpu"), []
    for size in (8, 3):
        training = loop.Training(plan, gpatch.load_images(photos))
        training.pool.admit(8)
        training.learner.pieces.size = size
        training.learner.step(8, Stage(0.0, probes=4), torch.Generator().manual_seed(0))
        gradients.append(training.learner.generator.pixels.grad)
    assert (gradients[0] - gradients[1]).norm() < 0.02 * gradients[0].norm()


def test_the_command_offers_every_method():
    assert tuple(METHODS) == settings.METHODS  # two lists, because --help must not import torch


def test_a_gradient_holds_nothing_of_the_one_before(toy, photos):
    plan = Plan.make(toy, Settings(target=0, size=8, method="pixels"))
    training = loop.Training(plan, gpatch.load_images(photos))
    training.pool.admit(8)
    gradients = []
    for _ in range(2):
        training.learner.step(4, Stage(0.0), torch.Generator().manual_seed(0))
        gradients.append(training.learner.generator.pixels.grad.clone())
    assert gradients[0].abs().min() > 0
    assert torch.equal(*gradients)


def test_the_seed_alone_decides_the_patch(toy, photos):
    before = torch.get_rng_state()
    with torch.no_grad():
        first, again, other = (gpatch.train(toy, photos, target=0, size=8, budget=12, seed=s) for s in (1, 1, 2))
    assert np.array_equal(pixels(first), pixels(again))
    assert not np.array_equal(pixels(first), pixels(other))
    assert torch.equal(before, torch.get_rng_state())


def test_a_shortage_of_memory_does_not_change_the_batch(toy, photos):
    class Cramped(ChannelMeans):
        def forward(self, x):
            if len(x) > 1:
                raise torch.OutOfMemoryError
            return super().forward(x)

    roomy, cramped = (gpatch.train(model, photos, target=0, size=8, budget=40) for model in (toy, Cramped()))
    assert np.array_equal(pixels(roomy), pixels(cramped))


@pytest.mark.parametrize("options", [{}, {"method": "gpatch"}, {"physical": True, "untargeted": True, "target": None}])
def test_a_resumed_run_ends_on_the_same_pixels(tmp_path, monkeypatch, photos, options):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(picking, "IMAGES_BETWEEN_CHECKS", 40)
    monkeypatch.setattr(picking, "FIRST_CHECK", 40)
    monkeypatch.setattr(pool, "BACKGROUND_BYTES", 1)  # so that photos leave the pool
    victim, options = gpatch.load_model(small_vit(), "cpu"), {"target": 1, "size": 20, "budget": 160} | options
    unbroken = gpatch.train(victim, photos, **options)
    with pytest.raises(gpatch.Interrupted):
        gpatch.train(victim, photos, checkpoint=tmp_path / "saved", progress=stop_at(0.7), **options)
    shares = []
    resumed = gpatch.train(victim, photos, checkpoint=tmp_path / "saved", progress=shares.append, **options)
    assert shares[0].done == 0.7
    assert np.array_equal(pixels(resumed), pixels(unbroken))
    assert [p["margin"] for p in resumed.training["curve"]] == [p["margin"] for p in unbroken.training["curve"]]


@pytest.mark.parametrize(("before", "after"), [(2**30, 1), (1, 2**30)])
@pytest.mark.parametrize("share", [0.05, 0.7])
def test_a_run_resumes_where_the_pool_has_another_size(tmp_path, monkeypatch, photos, before, after, share):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    plan, images = (
        Plan.make(small_vit(), Settings(target=1, size=20, budget=400), None, "cpu"),
        gpatch.load_images(photos),
    )
    monkeypatch.setattr(pool, "BACKGROUND_BYTES", before)
    first = loop.Training(plan, images, tmp_path / "saved")
    with pytest.raises(gpatch.Interrupted):
        first.run(stop_at(share))
    first._save()
    monkeypatch.setattr(pool, "BACKGROUND_BYTES", after)
    second = loop.Training(plan, images, tmp_path / "saved")
    hardest = first.pool.members[first.pool.ease[: len(first.pool)].argsort(stable=True)[:8]]
    assert sorted(second.pool.members[: len(second.pool)].tolist()) == sorted(hardest.tolist())
    assert np.array_equal(pixels(second.learner.patch()), pixels(first.learner.patch()))
    assert second.run().training["images_seen"] == 400


def test_it_trains_inside_inference_mode(photos):
    model, options = small_vit(), {"target": 1, "size": 16, "budget": 16}
    with torch.inference_mode():
        inside = gpatch.train(model, photos, **options)
    assert np.array_equal(pixels(inside), pixels(gpatch.train(model, photos, **options)))


def test_a_model_that_was_loaded_inside_inference_mode_trains(photos):
    model, options = small_vit(), {"target": 1, "size": 16, "budget": 16}
    with torch.inference_mode():
        victim = gpatch.load_model(model)
    expected = gpatch.train(model, photos, **options)
    assert np.array_equal(pixels(gpatch.train(victim, photos, **options)), pixels(expected))


def test_it_trains_and_reports_inside_inference_mode(photos, tmp_path):
    model, options = small_vit(), {"target": 1, "size": 16, "budget": 16, "extras": False}
    gpatch.train_and_report(tmp_path / "outside", model, photos, **options)
    with torch.inference_mode():
        gpatch.train_and_report(tmp_path / "inside", model, photos, **options)
    inside, outside = (gpatch.load_patch(tmp_path / name / "patch.png") for name in ("inside", "outside"))
    assert np.array_equal(pixels(inside), pixels(outside))


def test_the_pool_keeps_hard_photos_and_stays_within_its_memory(monkeypatch, photos):
    monkeypatch.setattr(pool, "BACKGROUND_BYTES", 1)
    photo_pool = pool.Pool(
        gpatch.load_images(photos), Plan.make(small_vit(), Settings(target=0, size=8), None, "cpu"), ()
    )
    photo_pool.admit(8)
    assert len(photo_pool.fingerprints) == 8
    photo_pool.ease[3] = -5
    photo_pool.admit(200)
    assert (len(photo_pool.fingerprints), len(photo_pool.shortcuts[0].backgrounds)) == (60, 8)
    assert photo_pool.members[3] == 3
    assert len(photo_pool.members.unique()) == 8


def test_the_best_patch_is_kept(toy, photos, blue_patch):
    picker, rest = picking.Picker.set_apart(Plan.make(toy, Settings(target=2, size=16)), gpatch.load_images(photos))
    grey = gpatch.Patch.from_tensor(torch.full((3, 16, 16), 0.5))
    for patch in (grey, blue_patch, grey):
        picker.check(patch)
    assert picker.best is blue_patch
    assert not {one.photo.name for one in picker.photos} & {photo.name for photo in rest.photos}


def test_a_stuck_run_restarts_and_then_says_what_to_change(tmp_path, photos):
    class Stubborn(ChannelMeans):
        def forward(self, x):
            return 0 * super().forward(x) + torch.tensor([1.0, 0, 0], device=x.device)

    result = gpatch.train_and_report(tmp_path, Stubborn(), photos, target=2, size=4, budget=1600, batch=16)
    assert (result["restarted"], result["images_seen"], result["asr"]) == (True, 1600, 0)
    assert "Raise --budget" in " ".join(result["notes"])


def test_a_run_that_still_gains_on_the_picking_photos_is_not_restarted(monkeypatch, photos):
    class Distant(ChannelMeans):
        def forward(self, x):
            return super().forward(x) + torch.tensor([1000.0, 0, 0], device=x.device)

    monkeypatch.setattr(loop, "is_stuck", lambda curve: True)
    monkeypatch.setattr(picking, "FIRST_CHECK", 8)
    training = gpatch.train(Distant(), photos, target=2, size=16, budget=200).training
    assert [check["success"] for check in training["checks"]] == [0, 0, 0]
    assert not training["restarted"]


class TestFolder:
    @pytest.fixture
    def run(self, tmp_path, toy, photos):
        def run(images=photos, **options):
            return gpatch.train_and_report(
                tmp_path / "run", toy, images, **{"target": 2, "size": 16, "budget": 80} | options
            )

        return run

    def test_training_picking_and_scoring_use_separate_photos(self, run, tmp_path):
        result = run()
        assert (result["images"], result["left_out"], result["picking_photos"]) == (12, 0, 4)
        assert len(gpatch.load_patch(tmp_path / "run/patch.png").info["trained_on"]) == 4 + result["training_photos"]

    def test_ctrl_c_saves_the_patch_and_the_same_call_finishes(self, run, tmp_path):
        with pytest.raises(KeyboardInterrupt):
            run(progress=stop_at(0.5))
        assert gpatch.load_patch(tmp_path / "run/patch.png").info["target"] == 2
        with pytest.raises(gpatch.InputError, match="seed 0, not 1"):
            run(seed=1)
        assert run()["images_seen"] == 80
        assert {path.name for path in (tmp_path / "run").glob("[!.]*")} == {"patch.png", "report.html", "result.json"}

    def test_a_finished_run_is_neither_redone_nor_overwritten(self, run, tmp_path, photos):
        first = json.loads(json.dumps(run()))
        assert run(progress=stop_at(0)) == first
        fewer = shutil.copytree(photos, tmp_path / "fewer", ignore=shutil.ignore_patterns("red0.png"))
        for change in ({"size": 8}, {"images": fewer}):
            with pytest.raises(gpatch.InputError, match="holds a different run"):
                run(**change)
        assert json.loads((tmp_path / "run/result.json").read_text()) == first

    def test_a_stranger_in_the_folder_is_not_overwritten(self, run, tmp_path):
        (tmp_path / "run").mkdir()
        (tmp_path / "run/patch.png").write_text("mine")
        with pytest.raises(gpatch.InputError, match="already exists"):
            run()

    def test_two_runs_cannot_share_a_folder(self, run, tmp_path):
        with claim(tmp_path / "run"), pytest.raises(gpatch.InputError, match="Another run"):
            run()

    def test_a_folder_that_cannot_be_made_is_refused(self, run, tmp_path):
        (tmp_path / "run").touch()
        with pytest.raises(gpatch.InputError, match="Cannot write"):
            run()

    def test_a_full_disk_leaves_the_old_file_whole(self, tmp_path, monkeypatch, blue_patch):
        def full(_):
            raise OSError(28, "No space left on device")

        (tmp_path / "patch.png").write_text("old")
        monkeypatch.setattr("gpatch.files.fsync", full)
        with pytest.raises(OSError, match="No space"):
            blue_patch.save(tmp_path / "patch.png")
        assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]

    def test_scoring_on_the_training_photos_is_refused_before_training(self, run, photos):
        with pytest.raises(gpatch.InputError, match="separate folders"):
            run(test_images=photos, progress=stop_at(0))

    def test_a_run_inside_its_photo_folder_resumes(self, run, tmp_path, photos):
        shutil.copytree(photos, tmp_path, dirs_exist_ok=True)
        with pytest.raises(KeyboardInterrupt):
            run(tmp_path, progress=stop_at(0.5))
        assert run(tmp_path)["images_seen"] == 80


def test_an_edited_model_is_not_taken_for_the_old_one(tmp_path, photos):
    def run():
        gpatch.train_and_report(
            tmp_path / "run", f"{tmp_path}/mine.py:ChannelMeans", photos, target=0, size=8, budget=8
        )

    code = Path(inspect.getfile(ChannelMeans)).read_text()
    (tmp_path / "mine.py").write_text(code)
    run()
    (tmp_path / "mine.py").write_text(code.replace("30 *", "3 *"))
    with pytest.raises(gpatch.InputError, match="different run"):
        run()


def test_a_model_without_a_gradient_gets_a_clear_error(photos):
    class Detached(ChannelMeans):
        def forward(self, x):
            return super().forward(x).detach()

    with pytest.raises(gpatch.InputError, match="No gradient"):
        gpatch.train(Detached(), photos, target=0, size=8)


def test_training_with_noise_shows_the_victim_a_noisy_patch(photos):
    class Watching(ChannelMeans):
        def forward(self, x):
            if x.requires_grad:
                corners.append(x.detach()[:, :, :8, :8])
            return super().forward(x)

    corners = []
    gpatch.train(Watching(), photos, target=0, size=8, at="0,0", brightness=0.01, noise=0.5, budget=8)
    assert (corners[0].min().item(), corners[0].max().item()) == pytest.approx((0, 0.5), abs=0.02)
