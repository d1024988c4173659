from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import binomtest
from toys import TOY, save_photos, tinted

import gpatch
from gpatch.evaluation.labels import check_labels, enough_right
from gpatch.evaluation.score import interval
from gpatch.evaluation.testset import BATCH, TestSet
from gpatch.models.classes import Classes


def test_p_leaves_out_the_misclassified_and_the_target_class(tmp_path, toy, blue_patch):
    save_photos(tmp_path, {"red": 7, "blue": 1})
    for seed in range(2):
        tinted("green", seed).save(tmp_path / "red" / f"mistaken{seed}.png")
    score = gpatch.evaluate(blue_patch, toy, tmp_path, positions=3)
    assert (score.images, score.correct, score.trials, score.hits, score.asr) == (10, 7, 21, 21, 1)
    assert (score.clean_accuracy, score.controls) == (0.8, {"grey": 0, "noise": 0})


def test_no_photo_to_attack_is_a_clear_error(tmp_path, toy, blue_patch):
    with pytest.raises(gpatch.InputError, match="3 already of the target class"):
        gpatch.evaluate(blue_patch, toy, save_photos(tmp_path, {"blue": 3}))


def test_without_labels_the_clean_answer_stands_in_and_the_result_says_so(photos, toy, blue_patch):
    score = gpatch.evaluate(blue_patch, toy, photos / "red")
    assert (score.correct, score.labels, score.clean_accuracy) == (20, "model", None)
    assert "clean answer" in str(score)


def test_a_known_share_of_positions_succeeds(blue_patch):
    class Corner(torch.nn.Module):
        def forward(self, pixels):
            return pixels[:, :, 0, 0]

    victim = gpatch.load_model(Corner(), input_size=17, class_names=["red", "green", "blue"])
    red = torch.zeros(200, 3, 17, 17).index_fill(1, torch.tensor(0), 1)
    score = gpatch.evaluate(blue_patch, victim, red, positions=2)
    assert score.interval[0] < 1 / 4 < score.interval[1] < 1 / 3
    assert score.all_positions == pytest.approx(1 / 16, abs=0.04)


def test_untargeted_counts_any_wrong_answer(photos, toy, blue_patch):
    score = gpatch.evaluate(blue_patch, toy, photos, untargeted=True)
    assert (score.correct, score.hits, score.target) == (60, 40, None)
    assert "untargeted" in score.headline


def test_a_saved_patch_scores_the_same_hits(tmp_path, photos, toy):
    patch = gpatch.train(
        toy, save_photos(tmp_path, {"red": 4}, 100), target="blue", size=9, budget=400, brightness=0.93
    )
    patch.save(tmp_path / "patch.png")
    score = gpatch.evaluate(patch, toy, photos)
    assert 0 < score.hits < score.trials
    assert score == gpatch.evaluate(tmp_path / "patch.png", toy, photos)


def test_training_photos_are_noticed_under_any_name(tmp_path, toy):
    patch = gpatch.train(toy, save_photos(tmp_path, {"red": 4}), target="blue", size=16, budget=40)
    (tmp_path / "red/red0.png").rename(tmp_path / "red/renamed.png")
    score = gpatch.evaluate(patch, toy, save_photos(tmp_path, {"green": 3}))
    assert (score.images, score.left_out) == (3, 4)


def test_a_patch_file_never_runs_code(photos, blue_patch):
    blue_patch.info["model"] = TOY
    with pytest.raises(gpatch.InputError, match="never runs code"):
        gpatch.evaluate(blue_patch, None, photos)


def test_photos_past_the_cache_score_the_same(monkeypatch, photos, toy, blue_patch):
    from gpatch.evaluation import scorer, testset

    monkeypatch.setattr(testset, "CACHE_BYTES", 32 * 3 * 32 * 32)
    test_set, attacks = testset.TestSet(gpatch.load_images(photos), toy), {0: scorer.Attack(blue_patch, 2)}
    assert scorer.score(attacks, test_set) == scorer.score(attacks, test_set)
    assert sum(isinstance(clean.photo.source, torch.Tensor) for clean in test_set.seen) == 32


@pytest.mark.parametrize("hits", [0, 7, 20])
def test_positions_that_always_agree_add_no_certainty(hits):
    once = (np.arange(20) < hits)[:, None]
    exact = tuple(binomtest(hits, 20).proportion_ci())
    assert interval(once) == pytest.approx(exact)
    assert interval(once.repeat(8, axis=1)) == pytest.approx(exact)


def test_the_interval_covers_the_truth_when_photos_differ():
    rng = np.random.default_rng(0)
    intervals = [interval(rng.random((40, 8)) < rng.beta(0.8, 0.2, (40, 1))) for _ in range(400)]
    assert 0.93 <= np.mean([low <= 0.8 <= high for low, high in intervals]) < 0.995


@pytest.mark.parametrize("shift", [1, -1, 50])
@pytest.mark.parametrize("count", range(1, BATCH + 1))
def test_enough_right_answers_pass_the_label_check_whatever_follows(count, shift):
    answers = list(range(100, 100 + count))
    check_labels([a + shift * (n >= enough_right(count)) for n, a in enumerate(answers)], answers, "photos")


@pytest.mark.parametrize(("labels", "passes"), [(None, 6), ("none", 1)])
def test_a_quick_check_of_sound_photos_asks_about_few(photos, toy, labels, passes):
    asked = []
    counting = replace(toy, logits=lambda pixels: (asked.append(len(pixels)), toy(pixels))[1])
    TestSet(gpatch.load_images(photos, labels), counting).check_quickly()
    assert sum(asked) == passes


def test_a_quick_check_refuses_a_defence_that_spoils_every_answer(photos, toy):
    spoiled = toy.behind("swap", lambda pixels: pixels.roll(1, 1))
    with pytest.raises(gpatch.InputError, match="misclassified"):
        TestSet(gpatch.load_images(photos), spoiled).check_quickly()


@pytest.mark.parametrize(
    ("shift", "right", "target", "message"),
    [(1, 0, 0, "off by one"), (1, 5, 0, "off by one"), (2, 1, 0, "another model"), (0, 40, 1, "target class")],
)
def test_a_quick_check_refuses_what_the_full_one_does(toy, shift, right, target, message):
    images = gpatch.load_images(torch.zeros(40, 3, 32, 32, dtype=torch.uint8))
    answers = [n % 5 + 1 if shift else 1 for n in range(40)]
    photos = [
        photo._replace(source=photo.source + answer, label=answer + shift * (n >= right))
        for n, (photo, answer) in enumerate(zip(images.photos, answers, strict=True))
    ]
    reader = replace(
        toy,
        classes=Classes.of_model(10, None),
        logits=lambda pixels: torch.eye(10)[(255 * pixels[:, 0, 0, 0]).round().long()],
    )
    for check in (TestSet.check, TestSet.check_quickly):
        with pytest.raises(gpatch.InputError, match=message):
            check(TestSet(replace(images, photos=photos), reader), target)
