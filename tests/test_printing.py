import base64
import io
import re

import numpy as np
import pypdfium2
import pytest
import torch
from PIL import Image
from toys import tinted

import gpatch
from gpatch.images.decoding import enable_heic

PIXELS_PER_MM = 20


def rendered(pdf):
    page = pypdfium2.PdfDocument(pdf)[0]
    return page.render(scale=PIXELS_PER_MM * 25.4 / 72).to_pil().convert("RGB")


def cut_out(sheet):
    """The patch is the only thing in colour."""
    return sheet.crop(sheet.convert("HSV").getchannel("S").point(lambda level: 255 * (level > 60)).getbbox())


@pytest.mark.parametrize(("width", "mm", "paper"), [("8cm", 80, "a4"), ("80 mm", 80, "A4"), ("3.5in", 88.9, "letter")])
def test_the_patch_is_printed_at_its_true_size_and_unchanged(tmp_path, width, mm, paper):
    colours = torch.rand(3, 30, 50, generator=torch.Generator().manual_seed(0))
    colours[0], colours[1] = 1, colours[1] / 2
    patch = gpatch.Patch.from_tensor(colours, {"model": "some_vit", "target_name": "toaster", "view": 200})
    pdf = gpatch.print_sheet(patch, width, tmp_path / "sheet.pdf", paper)
    printed = cut_out(rendered(pdf))
    assert np.divide(printed.size, PIXELS_PER_MM) == pytest.approx((mm, mm * 0.6), abs=0.2)
    # Near each pixel's edge, too, as smoothing would show there.
    samples = np.asarray(printed.resize((200, 120), Image.Resampling.NEAREST))
    assert np.array_equal(samples, np.asarray(patch.image).repeat(4, 0).repeat(4, 1))
    text = pypdfium2.PdfDocument(pdf)[0].get_textpage().get_text_range()
    assert all(words in text for words in ("some_vit", "toaster", "This way up", "25%", "10 cm"))


def test_the_ruler_is_ten_centimetres(tmp_path, blue_patch):
    sheet = np.asarray(rendered(gpatch.print_sheet(blue_patch, "2cm", tmp_path / "sheet.pdf")).convert("L"))
    assert (sheet < 128).sum(1).max() / PIXELS_PER_MM == pytest.approx(100, abs=0.3)


@pytest.mark.parametrize(("width", "message"), [("20cm", "The most is 186 mm"), ("8", "unit"), ("1,000mm", "unit")])
def test_a_width_that_cannot_be_printed_is_refused(tmp_path, blue_patch, width, message):
    with pytest.raises(gpatch.InputError, match=message):
        gpatch.print_sheet(blue_patch, width, tmp_path / "sheet.pdf")
    assert not list(tmp_path.iterdir())


def test_from_the_sheet_through_a_phone_to_a_score(tmp_path, toy, blue_patch):
    printed = cut_out(rendered(gpatch.print_sheet(blue_patch, "8cm", tmp_path / "sheet.pdf")))
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = 6, "SecretPhone"
    exif.get_ifd(0x8825)[0x001C] = b"SecretPlace"
    enable_heic()
    for folder in ("with", "without"):
        (tmp_path / folder).mkdir()
        # In the last scene the sheet is at the very top, where the model's centre crop cuts it off.
        for name, top in (("a.JPG", 200), ("b.heic", 250), ("c.jpg", 0)):
            scene = tinted("red", 0).resize((300, 700))
            if folder == "with":
                scene.paste(printed.resize((150, 150)), (0, top))
            scene.transpose(Image.Transpose.ROTATE_90).save(tmp_path / folder / name, exif=exif.tobytes(), quality=85)
    report = gpatch.score_photos(
        blue_patch, tmp_path / "with", tmp_path / "out", control=tmp_path / "without", model=toy
    )
    assert [row["hit"] for row in report.rows] == [True, True, False, False, False, False]
    assert (report.figures["hits"], report.figures["control"]["hits"]) == (2, 0)

    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    pictures = [base64.b64decode(data) for data in re.findall(r"base64,([^\"]+)", page)]
    seen = Image.open(io.BytesIO(pictures[0]))
    assert seen.size == toy.size
    assert seen.getpixel((4, 4)) == pytest.approx((0, 0, 255), abs=10)
    assert b"SecretPlace" in (tmp_path / "with/a.JPG").read_bytes()
    assert not any(
        b"Secret" in content for content in [*pictures, *(f.read_bytes() for f in (tmp_path / "out").iterdir())]
    )
