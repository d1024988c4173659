"""A sheet to print, with the patch at its true size. Needs no model and no torch."""

import io
import os
import re
from importlib.resources import files
from pathlib import Path

from reportlab.lib.pagesizes import A4, LETTER
from reportlab.lib.units import cm, inch, mm
from reportlab.lib.utils import ImageReader, simpleSplit
from reportlab.pdfbase.pdfmetrics import registerFont
from reportlab.pdfbase.ttfonts import TTFont
from reportlab.pdfgen.canvas import Canvas

from gpatch.errors import InputError, require_choice
from gpatch.files import refuse_to_overwrite, write_atomically
from gpatch.patches.file import Patch, PatchSource, load_patch

PAPERS = {"a4": A4, "letter": LETTER}
UNITS = {"mm": mm, "cm": cm, "in": inch, "inch": inch, "inches": inch, '"': inch}
SIDE, ABOVE, BELOW = 12 * mm, 28 * mm, 72 * mm  # room for the crop marks, the arrow, and the ruler and notes
FONT = "Vera"


def parse_width(text: str) -> float:
    """In points."""
    match = re.fullmatch(r"(\d+(?:\.\d*|,\d{1,2})?|\.\d+)\s*(\D+)", str(text).strip().lower())
    if not match or match[2] not in UNITS:
        raise InputError(f"The width {text!r} needs a number and a unit, such as 8cm, 80 mm or 3.5in.")
    width: float = float(match[1].replace(",", ".")) * UNITS[match[2]]
    if width < 5 * mm:
        raise InputError(f"A width of {text} is too small to print. Use 5 mm or more.")
    return width


def print_sheet(patch: PatchSource, width: str, out: str | os.PathLike[str], paper: str = "a4") -> Path:
    """Write a PDF on which the patch is `width` wide, such as "8cm"."""
    patch, out, wide = load_patch(patch), Path(out), parse_width(width)
    require_choice("paper", paper.lower(), PAPERS)
    page_width, page_height = PAPERS[paper.lower()]
    aspect = patch.image.height / patch.image.width
    widest = min(page_width - 2 * SIDE, (page_height - ABOVE - BELOW) / aspect)
    if wide > widest + 1e-6:
        raise InputError(f"A width of {width} does not fit on {paper}. The most is {int(widest / mm + 1e-6)} mm.")
    refuse_to_overwrite(out)

    registerFont(TTFont(FONT, str(files("reportlab") / "fonts" / "Vera.ttf")))
    content = io.BytesIO()
    canvas = Canvas(content, (page_width, page_height), initialFontName=FONT, initialFontSize=9, invariant=True)
    canvas.setTitle("Adversarial patch")
    canvas.setViewerPreference("PrintScaling", "None")
    canvas.setLineWidth(0.4)
    left, top = (page_width - wide) / 2, page_height - ABOVE
    # Viewers smooth a small picture as they enlarge it, so each pixel goes in as a block of equal ones.
    repeat = max(1, 1600 // max(patch.size))
    blocks = patch.rgba().resize((patch.image.width * repeat, patch.image.height * repeat), resample=0)
    picture = blocks if patch.info.get("shape") == "round" else blocks.convert("RGB")
    canvas.drawImage(ImageReader(picture), left, top - wide * aspect, wide, wide * aspect, mask="auto")
    _crop_marks(canvas, left, left + wide, top - wide * aspect, top)
    _arrow(canvas, page_width / 2, top + 6 * mm)
    _ruler(canvas, 20 * mm, 55 * mm)
    notes = canvas.beginText(20 * mm, 44 * mm)
    for note in _notes(patch, wide):
        notes.textLines(simpleSplit(note, FONT, 9, page_width - 40 * mm))
    canvas.drawText(notes)
    canvas.save()
    write_atomically(out, content.getvalue())
    return out


def _crop_marks(canvas: Canvas, left: float, right: float, bottom: float, top: float) -> None:
    for x, outward_x in ((left, -mm), (right, mm)):
        for y, outward_y in ((bottom, -mm), (top, mm)):
            canvas.line(x + 2 * outward_x, y, x + 7 * outward_x, y)
            canvas.line(x, y + 2 * outward_y, x, y + 7 * outward_y)


def _arrow(canvas: Canvas, x: float, y: float) -> None:
    tip = y + 9 * mm
    canvas.lines([(x, y, x, tip), (x, tip, x - 2 * mm, tip - 3 * mm), (x, tip, x + 2 * mm, tip - 3 * mm)])
    canvas.drawString(x + 4 * mm, y + 3 * mm, "This way up")


def _ruler(canvas: Canvas, x: float, y: float) -> None:
    canvas.line(x, y, x + 100 * mm, y)
    for tick in range(101):
        canvas.line(x + tick * mm, y, x + tick * mm, y + (4 if tick % 10 == 0 else 2.5 if tick % 5 == 0 else 1.5) * mm)
        if tick % 10 == 0:
            canvas.drawCentredString(x + tick * mm, y - 4 * mm, str(tick // 10))
    canvas.drawString(x + 104 * mm, y - 4 * mm, "cm")


def _notes(patch: Patch, width: float) -> list[str]:
    info = patch.info
    target = "any wrong answer" if info.get("untargeted") else info.get("target_name") or "not recorded"
    notes = [
        "Print at 100%, not 'fit to page'. The ruler must then measure 10 cm (3.94 in).",
        f"Patch: {width / mm:.1f} mm wide, {patch.size[0]} x {patch.size[1]} px.",
        f"Model: {Path(info.get('model') or 'not recorded').name[:80]}. Target: {target[:80]}.",
    ]
    if share := patch.share_of_frame:
        notes.append(f"Keep it near the middle, with its width filling about {share:.0%} of the frame's short side.")
    if not info.get("physical"):
        notes.append("This patch was not trained with --physical, so expect it to be weaker on paper.")
    return notes
