"""Renders a report as one self-contained HTML page with no scripts."""

import io
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from importlib.resources import files

from PIL import Image

from popout.errors import require_extra
from popout.reports.figures import RenderedFigure
from popout.reports.results import ReportData
from popout.reports.tables import Table

with require_extra("report"):
    import jinja2


@dataclass(frozen=True)
class ReportSection:
    """A section of the page. `tables` is keyed by file stem, and `pixels_per_inch` scales the figures."""

    title: str
    tables: dict[str, Table] = field(default_factory=dict)
    figures: Sequence[RenderedFigure] = ()
    introduction: str = ""
    pixels_per_inch: int = 140


def render_page(report: ReportData, sections: Sequence[ReportSection]) -> str:
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    template = environment.from_string(files("popout.reports").joinpath("page.html").read_text("utf-8"))
    return template.render(
        report=report,
        report_sections=sections,
        version=version("popout"),
        make_figure_url=_make_figure_url,
        make_download_url=_make_download_url,
    )


def _make_figure_url(figure: RenderedFigure) -> str:
    if "svg" in figure.files:
        return _make_data_url("image/svg+xml", figure.files["svg"])
    buffer = io.BytesIO()
    Image.open(io.BytesIO(figure.files["png"])).reduce(2).convert("RGB").save(buffer, "JPEG", quality=88, subsampling=0)
    return _make_data_url("image/jpeg", buffer.getvalue())


def _make_download_url(text: str) -> str:
    return _make_data_url("application/octet-stream", text.encode())


def _make_data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{b64encode(content).decode()}"
