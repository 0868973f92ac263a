"""The Matplotlib style that all figures share, and their serialization."""

import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from popout.errors import require_extra
from popout.reports.escaping import format_code_point, normalize_line

with require_extra("report"):
    from matplotlib import font_manager, rcParams, style
    from matplotlib.figure import Figure

PAGE_WIDTH = 7.0
"""The text width of a two-column paper in inches, so that figures are printed without scaling."""

DPI = 300
FONTS = ("STIXGeneral", "DejaVu Sans")
STYLE: dict[str, Any] = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e4e4e4",
    "grid.linewidth": 0.5,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "legend.frameon": False,
    "text.parse_math": False,
    "pdf.fonttype": 42,  # publishers reject Type 3 fonts
    "svg.hashsalt": "popout",
    "savefig.dpi": DPI,
}
SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    "svg": {"metadata": {"Date": None}},
    "pdf": {"metadata": {"CreationDate": None}},
    "png": {"pil_kwargs": {"compress_level": 2}},
}


@dataclass(frozen=True)
class RenderedFigure:
    """A figure's file contents by extension, its width in inches, and the names of the images that it shows."""

    stem: str
    title: str
    width: float
    files: dict[str, bytes]
    image_names: Sequence[str] = ()


@contextmanager
def apply_paper_style(labels: Iterable[str]) -> Iterator[None]:
    """Override the user's matplotlibrc, with fonts that cover the characters of `labels`. Draw and save inside it."""
    with style.context(["default", STYLE | {"font.family": _select_fonts(normalize_line("".join(labels)))}]):
        yield


def replace_missing_glyphs(text: str) -> str:
    """Return `text` on one line, with the code point of each character that no font has, so labels stay distinct."""
    families = (font_manager.FontProperties(family=[family]) for family in rcParams["font.family"])
    faces = [font_manager.get_font(font_manager.findfont(family)) for family in families]
    return "".join(
        character if any(face.get_char_index(ord(character)) for face in faces) else format_code_point(character)
        for character in normalize_line(text)
    )


def save_figure(
    figure: Figure, stem: str, title: str, extensions: Sequence[str], image_names: Sequence[str] = ()
) -> RenderedFigure:
    """Serialize `figure` in memory, once for each of `extensions` (keys of `SAVE_OPTIONS`)."""
    files = {}
    for extension in extensions:
        buffer = io.BytesIO()
        figure.savefig(buffer, format=extension, **SAVE_OPTIONS[extension])
        figure.set_layout_engine("none")  # the layout is computed once for all formats
        files[extension] = buffer.getvalue()
    return RenderedFigure(stem, title, figure.get_figwidth(), files, list(map(normalize_line, image_names)))


def _select_fonts(text: str) -> list[str]:
    """Return `FONTS`, followed by each installed font that covers a character of `text` that the others lack."""
    missing_code_points, font_names = {ord(character) for character in text if not character.isascii()}, list(FONTS)
    installed_fonts = [font for font in font_manager.fontManager.ttflist if not font.name.startswith("Last Resort")]
    for font in sorted(installed_fonts, key=lambda font: (font.name not in FONTS, font.name)):
        if not missing_code_points:
            break
        face = font_manager.get_font(font.fname)
        if face.scalable and (covered_code_points := set(filter(face.get_char_index, missing_code_points))):
            missing_code_points -= covered_code_points
            font_names.append(font.name)
    return list(dict.fromkeys(font_names))
