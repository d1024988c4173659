import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image, ImageCms, ImageOps
from toys import save_photos

import gpatch
from gpatch.evaluation.labels import check_labels, class_indices
from gpatch.images.decoding import decode, enable_heic
from gpatch.models.classes import Classes

IMAGENET = Classes.of_model(1000, None)
RAMP = Image.linear_gradient("L").resize((96, 64))
CLEAN = Image.merge("RGB", (RAMP, RAMP.transpose(Image.Transpose.TRANSPOSE).resize((96, 64)), ImageOps.invert(RAMP)))


def difference(picture, expected=CLEAN):
    return np.abs(np.asarray(picture, dtype=int) - np.asarray(expected.convert("RGB"))).mean()


def listed(folder, *names, labels=None):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return gpatch.load_images(folder, labels)


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        ("JPEG", "RGB", {"progressive": True}),
        ("JPEG", "CMYK", {}),
        ("PNG", "RGBA", {}),
        ("PNG", "P", {}),
        *((kind, "RGB", {}) for kind in ("WEBP", "AVIF", "TIFF", "BMP", "HEIF")),
    ],
)
def test_every_format_gives_the_clean_picture_whatever_its_name(tmp_path, kind, mode, options):
    enable_heic()
    path = tmp_path / "mon \u00e9t\u00e9.JPEG"
    (CLEAN.quantize() if mode == "P" else CLEAN.convert(mode)).save(path, kind, **options)
    assert difference(decode(path)) < 5


@pytest.mark.parametrize(
    ("orientation", "stored"),
    [
        (2, "FLIP_LEFT_RIGHT"),
        (3, "ROTATE_180"),
        (4, "FLIP_TOP_BOTTOM"),
        (5, "TRANSPOSE"),
        (6, "ROTATE_90"),
        (7, "TRANSVERSE"),
        (8, "ROTATE_270"),
    ],
)
def test_exif_rotation_is_undone(tmp_path, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    CLEAN.transpose(Image.Transpose[stored]).save(tmp_path / "a.jpg", exif=exif)
    picture = decode(tmp_path / "a.jpg")
    assert difference(picture) < 3
    assert not picture.getexif()


def test_sixteen_bit_grey_is_scaled(tmp_path):
    Image.fromarray(np.asarray(RAMP).astype(np.uint16) * 257).save(tmp_path / "a.png")
    assert difference(decode(tmp_path / "a.png"), RAMP) == 0


def test_what_is_under_transparent_pixels_stays_hidden(tmp_path):
    Image.new("RGBA", (4, 4), (200, 0, 0, 0)).save(tmp_path / "a.png")
    assert decode(tmp_path / "a.png").getpixel((0, 0)) == (255, 255, 255)


def test_display_p3_becomes_srgb(tmp_path):
    # Display P3 is sRGB with other primaries, so its profile is sRGB's with these three (D50 XYZ) in their place.
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    primaries = {b"r": (0.5151, 0.2412, -0.001), b"g": (0.292, 0.6922, 0.0419), b"b": (0.1571, 0.0666, 0.7841)}
    for channel, xyz in primaries.items():
        (offset,) = struct.unpack_from(">I", profile, profile.index(channel + b"XYZ") + 4)
        struct.pack_into(">3i", profile, offset + 8, *(round(value * 65536) for value in xyz))
    Image.new("RGB", (4, 4), (234, 51, 35)).save(tmp_path / "a.png", icc_profile=bytes(profile))
    assert decode(tmp_path / "a.png").getpixel((0, 0)) == pytest.approx((255, 0, 0), abs=5)


@pytest.mark.parametrize("side", [15_000, 60_000])
def test_a_huge_picture_is_refused_from_its_header(tmp_path, side):
    Image.new("L", (1, 1)).save(tmp_path / "a.png")
    content = bytearray((tmp_path / "a.png").read_bytes())
    struct.pack_into(">II", content, 16, side, side)
    struct.pack_into(">I", content, 29, zlib.crc32(content[12:29]))
    (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(gpatch.InputError, match="limit"):
        decode(tmp_path / "a.png")


def test_clutter_is_passed_over(tmp_path):
    (tmp_path / "loop").symlink_to(tmp_path)
    images = listed(tmp_path, "a b.JPG", ".DS_Store", "._a b.JPG", "notes.txt", "__MACOSX/a.jpg", ".cache/x.png")
    assert [photo.name for photo in images.photos] == ["a b.JPG"]


def test_a_damaged_photo_is_named_and_never_scored(tmp_path, toy, blue_patch):
    save_photos(tmp_path, {"red": 4})
    whole = (tmp_path / "red/red0.png").read_bytes()
    (tmp_path / "red/red0.png").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "red/empty.jpg").touch()
    score = gpatch.evaluate(blue_patch, toy, tmp_path)
    assert (score.images, list(score.damaged)) == (3, ["red/empty.jpg", "red/red0.png"])
    assert "red/red0.png" in str(score)


def test_folders_are_matched_by_meaning_and_never_by_order(tmp_path):
    expected = {
        "n01440764/a.jpg": 0,
        "n02102040/images/a.jpg": 217,
        "10/a.jpg": 10,
        "2/a.jpg": 2,
        "Golf_Ball/a.jpg": 574,
    }
    assert class_indices(listed(tmp_path, *expected), IMAGENET) == expected


def test_folders_that_name_no_class_mean_no_labels(tmp_path):
    assert class_indices(listed(tmp_path, "holiday/a.jpg", "2024/01/b.jpg", "c.jpg"), IMAGENET) is None


@pytest.mark.parametrize(
    ("name", "message"),
    [("crane/a.jpg", "134.*517"), ("toastr/a.jpg", "toaster"), ("1000/a.jpg", "from 0"), ("a.jpg", "beside")],
)
def test_a_doubtful_folder_stops_the_run(tmp_path, name, message):
    with pytest.raises(gpatch.InputError, match=message):
        class_indices(listed(tmp_path, "banana/a.jpg", name), IMAGENET)


@pytest.mark.parametrize(
    "text",
    [
        "file,label\na.jpg,tench\nb c.JPEG,859\n",
        "ImageId,PredictionString\na,n01440764 1 2 3 4\nb c,n04442312 5 6 7 8 n04442312 1 1 2 2\n",
        "\ufeffMy labels;;\r\n\r\nNotes;Label;File\r\nx;Tench;A.JPG\r\n;;\r\n;toaster ;b c.jpeg\r\n",
        'sep=;\n"a.jpg";"0"\n"b c.JPEG";"859.0"',
        "a.jpg\ttench, Tinca tinca\nb c.JPEG\ttoaster\nelsewhere.jpg\tbanana\n",
        ",file,label\n0,C:\\photos\\a.jpg,0\n1,photos/b c.JPEG,859\n",
    ],
)
def test_a_label_file_however_it_is_saved(tmp_path, text):
    (tmp_path / "labels.csv").write_bytes(text.encode())
    images = listed(tmp_path, "a.jpg", "b c.JPEG", labels=tmp_path / "labels.csv")
    assert class_indices(images, IMAGENET) == {"a.jpg": 0, "b c.JPEG": 859}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a.jpg,1\n", "no label for 1 of the photos, such as b.jpg"),
        (b"a.jpg,1\nb.jpg,2\na.jpg,3\n", "Row 3 .* a second label"),
        (b"a.jpg,1,5\nb.jpg,2,6\n", "which column"),
        (b"x.jpg,1\n", "No row"),
        ("a.jpg,1\nb.jpg,2\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_an_ambiguous_label_file_names_the_cause(tmp_path, content, message):
    (tmp_path / "labels.csv").write_bytes(content)
    with pytest.raises(gpatch.InputError, match=message):
        listed(tmp_path, "a.jpg", "b.jpg", labels=tmp_path / "labels.csv")


def test_labels_that_cannot_be_the_models_stop_the_run():
    answers = list(range(100, 132))
    check_labels(answers[:8] + [5] * 24, answers, "photos")
    with pytest.raises(gpatch.InputError, match="off by one"):
        check_labels([answer + 1 for answer in answers], answers, "photos")
    with pytest.raises(gpatch.InputError, match="another model"):
        check_labels(list(range(32)), answers, "photos")


def test_a_tensor_out_of_range_is_refused_by_name():
    with pytest.raises(gpatch.InputError, match="images runs from 255 to 255"):
        gpatch.load_images(torch.full((2, 3, 8, 8), 255.0))


def test_row_numbers_are_not_taken_for_numbered_photos(tmp_path):
    (tmp_path / "labels.csv").write_text(",file,label\n0,2.png,7\n1,0.png,0\n2,1.png,9\n")
    images = listed(tmp_path, "0.png", "1.png", "2.png", labels=tmp_path / "labels.csv")
    assert class_indices(images, IMAGENET) == {"2.png": 7, "0.png": 0, "1.png": 9}
    (tmp_path / "labels.csv").write_text(",file,label\n0,2,7\n1,0,0\n2,1,9\n")
    with pytest.raises(gpatch.InputError, match="names the photos"):
        gpatch.load_images(tmp_path, tmp_path / "labels.csv")


def test_labels_can_be_turned_off_but_are_never_dropped(tmp_path):
    assert class_indices(listed(tmp_path, "holiday/a.jpg", "pizza/b.jpg", labels="none"), IMAGENET) is None
    with pytest.raises(gpatch.InputError, match="loaded already"):
        gpatch.load_images(gpatch.load_images(tmp_path), "labels.csv")


@pytest.mark.parametrize("exif", [b"Exif\0\0garbage!!!!", b"Exif\0\0II*\0\x08"])
def test_faulty_exif_does_not_cost_the_photo(tmp_path, exif):
    CLEAN.save(tmp_path / "a.jpg", exif=exif)
    assert difference(decode(tmp_path / "a.jpg")) < 3


def test_a_turned_tiff_is_turned_once(tmp_path):
    CLEAN.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "a.tif", tiffinfo={0x0112: 6})
    assert difference(decode(tmp_path / "a.tif")) == 0
