"""Lays titled pictures out as one image."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import matplotlib
from PIL import Image, ImageDraw, ImageFont

CELL_PX = 224
_GAP, _LINE = 10, 20


@dataclass(frozen=True)
class Cell:
    picture: Image.Image
    title: str
    #: Stays whole when the title has to be shortened.
    figure: str = ""


def fit(picture: Image.Image) -> Image.Image:
    width, height = (max(1, round(side * CELL_PX / max(picture.size))) for side in picture.size)
    return picture.resize((width, height))


def font(name: str = "DejaVuSans.ttf", size: int = 13) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", name), size)


def shorten(text: str, font: ImageFont.FreeTypeFont, room: float) -> str:
    """Cuts out the middle, since names tend to differ at either end."""
    text = " ".join(text.split())
    short, keep = text, min(len(text) // 2, 40)
    while keep > 1 and font.getlength(short) > room:
        keep -= 1
        short = f"{text[:keep]}…{text[-keep:]}"
    return short


def draw_grid(headings: Sequence[Sequence[str]], rows: Sequence[Sequence[Cell]]) -> Image.Image:
    """`headings` has each column's lines; the first is bold."""
    plain, bold = font(), font("DejaVuSans-Bold.ttf")
    heights = [_LINE + max(cell.picture.height for cell in row) + _GAP for row in rows]
    headings = [[line for line in lines if line] for lines in headings]
    top = 2 * _GAP + _LINE * max(map(len, headings))
    lefts = [_GAP + column * (CELL_PX + _GAP) for column in range(len(headings))]
    grid = Image.new("RGB", (lefts[-1] + CELL_PX + _GAP, top + sum(heights)), "white")
    pen = ImageDraw.Draw(grid)
    for left, lines in zip(lefts, headings, strict=True):
        for number, line in enumerate(lines):
            face, colour = (plain, "#555") if number else (bold, "black")
            pen.text((left, _GAP + number * _LINE), shorten(line, face, CELL_PX), colour, face)
    for row, height in zip(rows, heights, strict=True):
        for left, cell in zip(lefts, row, strict=True):
            title = shorten(cell.title, plain, CELL_PX - plain.getlength(f"  {cell.figure}"))
            pen.text((left, top), f"{title}  {cell.figure}", "black", plain)
            grid.paste(cell.picture, (left, top + _LINE))
        top += height
    return grid
