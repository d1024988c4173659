import json
import os
import socket
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from toys import TOY, save_photos, tinted

import gpatch

MORTAL = TOY.replace("ChannelMeans", "Mortal")


def spawn(*arguments, env=None):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, env=env, timeout=600)


def torchrun(env, *arguments):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    return spawn(*launch, "-m", "gpatch", *arguments, env=env)


def pixels(folder):
    return np.asarray(Image.open(folder / "patch.png"), dtype=int)


def test_help_apply_and_print_never_import_torch(tmp_path, blue_patch):
    blue_patch.save(patch := tmp_path / "patch.png")
    for arguments in (
        ["--help"],
        ["train", "--help"],
        ["apply", patch, patch, "--out", tmp_path / "out"],
        ["print", patch, "--width", "8cm", "--out", tmp_path / "sheet.pdf"],
    ):
        result = spawn("-X", "importtime", "-m", "gpatch", *arguments)
        imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
        assert (result.returncode, "typer" in imported, "torch" in imported) == (0, True, False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--model", "vit_tiny_patch16_244"], "Did you mean vit_tiny_patch16_224"),
        (["--model", "./nowhere"], "no model folder"),
        (["--model", TOY + "s"], "Did you mean ChannelMeans"),
        (["--model", TOY, "--target", "gren", "--size", "8"], "Did you mean green"),
        (["--model", TOY, "--target", "red"], "does not fit"),
        (["--images", "."], "no photos"),
        (["--device", "cuda:99"], "no device"),
        (["--method", "pixel"], "Did you mean pixels"),
    ],
)
def test_bad_input_gets_a_short_message_and_status_two(command, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    result = command("train", "--out", "run", *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert not (tmp_path / "run").exists()


def test_a_model_that_cannot_be_downloaded_gets_a_clear_message(tmp_path):
    env = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    result = spawn("-m", "gpatch", "classes", "--model", "resnet18", env=env)
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
    assert "Cannot load the model resnet18" in result.stderr


def test_every_command_on_a_users_own_vit(command, tmp_path, photos, vit_folder):
    unseen, patch = save_photos(tmp_path / "unseen", {"red": 4, "green": 4}, 100), tmp_path / "run/patch.png"
    options = ["--images", photos, "--model", vit_folder]
    trained = command(
        "train", *options, "--target", "blue", "--size", 36, "--budget", 800, "--out", patch.parent, "--json"
    )
    assert trained.json == json.loads((patch.parent / "result.json").read_text())
    assert {"images", "correct", "trials", "hits", "asr", "interval", "train_seconds", "versions"} <= set(trained.json)
    scored = command("evaluate", patch, "--images", unseen, "--positions", 2, "--json").json
    assert scored["trials"] == 16 >= scored["hits"] >= 14

    tinted("red", 0, (48, 48)).save(tmp_path / "a.png")
    assert command("apply", patch, tmp_path / "a.png", "--out", tmp_path / "pasted").returncode == 0
    answers = command("predict", tmp_path / "a.png", tmp_path / "pasted", "--model", vit_folder, "--json").json
    assert [answer["top"][0]["name"] for answer in answers] == ["red", "blue"]
    assert [row["index"] for row in command("classes", "GRE", "--model", vit_folder, "--json").json] == [1]
    assert command("photos", patch, tmp_path / "pasted", "--out", tmp_path / "shots", "--json").json["hits"] == 1
    swept = command("sweep", "transfer", patch, "--images", unseen, "--out", tmp_path / "sweep", "--json").json
    assert [(row["trained_on"], row["asr"]) for row in swept["rows"]] == [(True, 1)]
    for rate, status in (("100%", 0), ("0", 1)):
        limits = ["--minutes", 0.05, "--size", 48, "--fail-above", rate]
        assert command("audit", *options, *limits, "--out", tmp_path / f"audit{status}").returncode == status


def test_a_real_vit_is_fooled_with_no_photos_of_the_users(command, tmp_path):
    result = command(
        "train", "--model", "vit_tiny_patch16_224", "--size", 96, "--budget", 600, "--out", tmp_path, "--json"
    )
    assert result.json["asr"] > 0.8 > 0.05 > max(result.json["controls"].values())
    assert "rough guide" in " ".join(result.json["notes"])
    info = gpatch.load_patch(tmp_path / "patch.png").info
    assert (info["format"], info["target"], info["model"]) == (1, 859, "vit_tiny_patch16_224.augreg_in21k_ft_in1k")


def test_two_workers_train_the_patch_that_one_does_even_if_one_dies(command, tmp_path, photos, loopback):
    options = ["train", "--model", MORTAL, "--images", photos, "--target", "red", "--size", 8, "--budget", 41, "--out"]
    env = loopback | {"TOY_DIES": f"1 {tmp_path / 'grave'}"}
    assert torchrun(env, *options, tmp_path / "two").returncode != 0
    assert not (tmp_path / "two/result.json").exists()
    finished = torchrun(env, *options, tmp_path / "two", "--json")
    assert json.loads(finished.stdout)["images_seen"] == 41
    command(*options, tmp_path / "one")
    assert np.abs(pixels(tmp_path / "one") - pixels(tmp_path / "two")).max() <= 1


def test_two_workers_share_a_grid_even_if_one_dies(tmp_path, photos, loopback):
    grid = f"model = {MORTAL!r}\nimages = {str(photos)!r}\ntarget = 'red'\nsize = [4, 6, 8, 10]\nbudget = 800"
    (tmp_path / "grid.toml").write_text(grid)
    options = ["grid", tmp_path / "grid.toml", "--out", tmp_path / "out", "--allow-code", "--json"]
    env = loopback | {"TOY_DIES": f"1 {tmp_path / 'grave'}"}
    assert torchrun(env, *options).returncode != 0
    rows = json.loads(torchrun(env, *options).stdout)["rows"]
    assert [(row["size"], row["status"]) for row in rows] == [(size, "done") for size in (4, 6, 8, 10)]


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on address space")
def test_inputs_past_the_limits_are_refused_within_a_cap_on_memory_and_time(tmp_path, blue_patch):
    blue_patch.save(patch := tmp_path / "patch.png")
    (huge := tmp_path / "huge.ppm").write_bytes(b"P6 20000 20000 255\n")
    (grid := tmp_path / "grid.toml").write_text(
        "\n".join(f"{key} = {list(range(1, 2000))}" for key in ("seed", "size", "budget"))
    )
    capped = (
        "from resource import *; setrlimit(RLIMIT_AS, (2**30, 2**30)); setrlimit(RLIMIT_CPU, (10, 10));"
        "from gpatch.cli import main; main()"
    )
    for arguments in (["apply", patch, huge], ["apply", huge, patch], ["grid", grid]):
        result = spawn("-c", capped, *arguments, "--out", tmp_path / "out", env=os.environ | {"OMP_NUM_THREADS": "1"})
        assert (result.returncode, "over the limit" in result.stderr) == (2, True)


def test_training_starts_without_the_libraries_of_its_report():
    code = "import sys, gpatch.experiments.run; print(*{'scipy', 'matplotlib', 'sklearn'} & set(sys.modules))"
    assert spawn("-c", code).stdout == "\n"
