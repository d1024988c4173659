import csv
import json
from html.parser import HTMLParser

import numpy as np
import pytest
from toys import TOY, ChannelMeans, save_photos

import gpatch
from gpatch.experiments.grid_file import read_grid
from gpatch.images import decoded

HOSTILE = '=1+1<script>alert("$x^$")'


def tags(page):
    found = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(page.read_text(encoding="utf-8"))
    return found


def test_the_position_sweep_finds_a_blind_spot(tmp_path, photos, blue_patch):
    class LeftBlind(ChannelMeans):
        def forward(self, pixels):
            return super().forward(pixels[..., 16:])

    blue_patch.info["at"] = "1,0"
    report = gpatch.sweep("position", blue_patch, photos, tmp_path, model=LeftBlind(), limit=6)
    offsets = [row for row in report.rows if row["map"] == "token"]
    assert len({(row["x_offset"], row["y_offset"]) for row in offsets}) == 256
    assert {row["asr"] for row in report.rows if row["x"] == 0} == {0}
    assert {row["asr"] for row in report.rows if row["x"] >= 4} == {1}
    assert report.figures["worst"]["x"] == 0
    assert "where it trained" in report.findings[0]
    assert {"result.json", "result.csv", "report.html", "within-a-token.png"} <= {p.name for p in tmp_path.iterdir()}
    with pytest.raises(gpatch.InputError, match="already exists"):
        gpatch.sweep("position", blue_patch, photos, tmp_path, model=LeftBlind())


def test_a_sweep_decodes_and_classifies_each_photo_once(tmp_path, monkeypatch, photos, blue_patch):
    class Counting(ChannelMeans):
        def forward(self, pixels):
            shown.append(len(pixels))
            return super().forward(pixels)

    shown, opened, decode = [], [], decoded.decode
    monkeypatch.setattr(decoded, "decode", lambda path: opened.append(path) or decode(path))
    monkeypatch.setattr("gpatch.models.loading.CLOSE_CALL", -1)
    victim, dim = (
        gpatch.load_model(Counting()),
        gpatch.Patch.from_tensor(blue_patch.tensor()[:3] * 0.6, blue_patch.info),
    )
    shown.clear()
    report = gpatch.sweep("noise", dim, photos / "red", model=victim)
    assert (len(opened), sum(shown)) == (20, 20 + 5 * 20)
    assert [row["snr_db"] for row in report.rows] == [None, 10, 7, 5.2, 4]


@pytest.mark.parametrize(("kind", "top"), [("color", 0.8), ("noise", 0.6), ("brightness", 0.2)])
def test_a_patch_too_bright_is_retrained_on_other_photos(tmp_path, photos, toy, blue_patch, kind, top):
    report = gpatch.sweep(kind, blue_patch, photos, tmp_path, model=toy, budget=40)
    retrained = gpatch.load_patch(tmp_path / f"brightness-{top}.png")
    assert 0.9 * top < np.asarray(retrained.image).max() / 255 <= top
    assert report.rows[0]["asr"] == 1
    assert "left out" not in str(report)
    assert report.rows[-1]["asr"] == (kind != "brightness")


def test_transfer_tells_models_apart(photos, toy, blue_patch):
    class Clipped(ChannelMeans):
        def forward(self, pixels):
            return super().forward(pixels * (pixels < 0.9))

    report = gpatch.sweep("transfer", [blue_patch], photos, model=[toy, Clipped()])
    assert [row["asr"] for row in report.rows] == [1, 0]


def test_names_stay_text_in_pages_and_spreadsheets(tmp_path, blue_patch):
    victim = gpatch.load_model(ChannelMeans(), class_names=["red", "green", HOSTILE])
    folder = save_photos(tmp_path / "photos", {"blue": 2, "red": 10})
    for number, file in enumerate(list(folder.glob("*/*"))):
        file.rename(folder / f"{HOSTILE}{number}.png")
    gpatch.train_and_report(tmp_path / "train", victim, folder, target=HOSTILE, size=16, budget=8)
    gpatch.score_photos(tmp_path / "train/patch.png", folder, tmp_path / "shots", model=victim)
    blue_patch.save(tmp_path / f"{HOSTILE}.png")
    gpatch.sweep("transfer", tmp_path / f"{HOSTILE}.png", folder, tmp_path / "sweep", model=victim, target=2)
    for page in (tmp_path / name / "report.html" for name in ("train", "shots", "sweep")):
        assert "&lt;script&gt;" in page.read_text(encoding="utf-8")
        assert "script" not in {tag for tag, _ in tags(page)}
        assert all(attributes["src"].startswith("data:") for tag, attributes in tags(page) if tag == "img")
    row = next(csv.DictReader((tmp_path / "shots/result.csv").read_text().splitlines()))
    assert row["file"].startswith(f"'{HOSTILE}")


class TestGrid:
    @pytest.fixture
    def run(self, tmp_path, photos):
        def run(text, **options):
            (tmp_path / "grid.toml").write_text(f"model = {TOY!r}\nimages = {str(photos)!r}\n{text}")
            return gpatch.grid(tmp_path / "grid.toml", tmp_path / "out", **{"allow_code": True} | options)

        return run

    def test_finished_cells_are_kept_and_changed_ones_are_not_mistaken_for_them(self, run, tmp_path):
        first = run('size = [8, 16]\ntarget = "blue"\nbudget = 8')
        steps = []
        assert run("Size = [16, 8]\ntarget = 2\nbudget = 8", progress=steps.append).rows == first.rows[::-1]
        assert not steps
        changed = run('size = [8, 16]\ntarget = "blue"\nbudget = 12')
        assert [row["images_seen"] for row in changed.rows] == [12, 12]
        assert len(list((tmp_path / "out").glob("*/patch.png"))) == 4

    def test_a_failing_cell_does_not_stop_the_others(self, run):
        report = run('size = [99, 8]\ntarget = "blue"\nbudget = 8')
        assert [row["status"] for row in report.rows] == ["failed", "done"]
        assert "does not fit" in str(report)

    @pytest.mark.parametrize(
        ("text", "message"),
        [
            ("budgte = 8", "Did you mean budget"),
            ("size = []", "empty list"),
            ('budget = "many"', "whole number"),
            ("size = [", "TOML"),
            ("\n".join(f"{key} = {list(range(1, 400))}" for key in ("seed", "size", "budget")), "over the limit"),
        ],
        ids=range(5),
    )
    def test_a_faulty_file_is_refused(self, run, text, message):
        with pytest.raises(gpatch.InputError, match=message):
            run(text)

    def test_a_grid_runs_no_code_unless_allowed(self, run):
        with pytest.raises(gpatch.InputError, match="allow-code"):
            run("budget = 8", allow_code=False)

    def test_the_papers_study(self, request):
        cells = read_grid(request.config.rootpath / "grids" / "paper.toml")
        assert len([cell for cell in cells if "brightness" not in cell]) == 9
        assert {0.8, 0.6, 0.5} <= {cell.get("brightness") for cell in cells}


def test_an_audit_closes_in_on_the_size_that_breaks_the_toy(tmp_path, monkeypatch, photos, toy):
    # A budget in place of the clock, so that the outcome does not hang on the machine's speed.
    def train(*arguments, minutes, **options):
        return gpatch.train(*arguments, budget=300, **options)

    monkeypatch.setattr("gpatch.experiments.audit.train", train)
    report = gpatch.audit(toy, photos, tmp_path, size=12, targets=["blue"], fail_above=0.5, minutes=60)
    # A pure patch of side s outweighs a tint of 20 once 255 s^2 > 20 (32^2 - s^2), which is at 9 px.
    assert report.figures["smallest"]["size"] in (9, 10)
    assert report.figures["failed"]
    assert [row["defense"] for row in report.figures["defenses"]] == ["jpeg", "lgs", "patchcleanser"]
    assert "no proof of safety" in str(report)
    assert json.loads((tmp_path / "result.json").read_text())["rows"] == report.rows


def test_the_camera_breakdown_shows_that_a_distant_sheet_fails(photos, toy, blue_patch):
    score = gpatch.evaluate(blue_patch, toy, photos, physical=True)
    rates = {(row["effect"], row["value"]): row["asr"] for row in score.breakdown}
    assert rates["scale", 0.5] < 0.2 < 0.9 < rates["scale", 1.5]
    assert "simulated" in score.headline
