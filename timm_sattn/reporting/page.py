"""HTML pages that need no other file and no network."""

import base64
import io
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from PIL import Image

from timm_sattn.outputs import PAGE_MARK
from timm_sattn.reporting import classes, curves
from timm_sattn.reporting.comparison import Comparison

_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
)


def _data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _jpeg_url(picture: Image.Image) -> str:
    content = io.BytesIO()
    picture.save(content, "JPEG", quality=80)
    return _data_url(content.getvalue(), "jpeg")


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(policy=PAGE_MARK, jpeg_url=_jpeg_url, **values)


def render_page(comparison: Comparison) -> str:
    groups = comparison.groups
    accuracies = [classes.class_accuracy(group) for group in groups]
    labels = {label for accuracy in accuracies for label in accuracy}
    charts = {
        title: curves.curve_svg(groups, key) for key, title in curves.titles(groups[0]).items()
    }
    return render(
        "page.html.jinja",
        comparison=comparison,
        groups=groups,
        charts={title: _data_url(svg, "svg+xml") for title, svg in charts.items() if svg},
        accuracies=accuracies,
        hardest_first=sorted(labels, key=lambda label: (accuracies[0].get(label, 101), label)),
        style=curves.style,
        confusions=classes.confusions,
        mistakes=classes.mistakes,
        class_figures=classes.class_figures,
    )
