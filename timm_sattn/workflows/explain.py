"""`explain`: a grid of what each model looks at in each image."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from timm_sattn import hardware, heatmaps
from timm_sattn.console import note
from timm_sattn.data.decoding import parallel_map, report_unreadable, worker_count
from timm_sattn.data.folders import text_of
from timm_sattn.data.images import ImageError, read_image
from timm_sattn.data.inputs import AnyImages, samples_in
from timm_sattn.data.samples import Sample
from timm_sattn.errors import SattnError
from timm_sattn.inference.attention import Attention, read_attention
from timm_sattn.inference.classifier import MARGIN, Classifier
from timm_sattn.inference.maps import Maps
from timm_sattn.models.glimpse.records import Trace
from timm_sattn.outputs import PICTURE_MARK, output_file
from timm_sattn.reporting.glimpses import path_picture, readings_picture
from timm_sattn.reporting.grid import CELL_PX, Cell, draw_grid, fit
from timm_sattn.storage.atomic import written_aside
from timm_sattn.storage.model_folder import load_model

MAX_IMAGES = 1000
_TITLES = {"cam": "Class activation map", "gradcam": "Grad-CAM", "gradcam++": "Grad-CAM++"}
Columns = dict[tuple[str, ...], list[Cell]]


@dataclass(frozen=True)
class Explanation:
    file: Path
    #: One for each model, with a map for each image.
    maps: list[Maps]


@dataclass(frozen=True)
class _Request:
    samples: list[Sample]
    method: str
    label: str | int | None
    stage: int | None
    attention: bool
    device: torch.device


def explain(
    images: AnyImages,
    models: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    method: str = "cam",
    label: str | int | None = None,
    stage: int | None = None,
    attention: bool = False,
    device: str | None = None,
) -> Explanation:
    """Write one row for each image: the original, then each model's map of what it saw of it."""
    out, samples = output_file(out, PICTURE_MARK, ".png"), list(samples_in(images))
    if not 0 < len(samples) <= MAX_IMAGES:
        raise SattnError(f"One picture takes 1 to {MAX_IMAGES:,} images, not {len(samples):,}.")
    originals = list(parallel_map(_original, samples, worker_count(samples)))
    report_unreadable([cell for cell in originals if isinstance(cell, str)])
    request = _Request(samples, method, label, stage, attention, hardware.pick_device(device))
    headings: list[tuple[str, ...]] = [("Original",)]
    columns, maps = [[cell for cell in originals if isinstance(cell, Cell)]], []
    with torch.inference_mode(False):
        for model in [models] if isinstance(models, str | Path) else models:
            model_maps, model_columns = _explain_model(model, request)
            maps.append(model_maps)
            headings += model_columns
            columns += model_columns.values()
    grid, signature = draw_grid(headings, list(zip(*columns, strict=True))), PngInfo()
    signature.add_text("Software", PICTURE_MARK)
    with written_aside(out) as aside:
        grid.save(aside, "PNG", compress_level=3, pnginfo=signature)
    return Explanation(out, maps)


def _original(sample: Sample) -> Cell | str:
    try:
        return Cell(fit(read_image(sample, (CELL_PX, CELL_PX))), sample.name)
    except ImageError as error:
        return str(error)


def _explain_model(model: str | Path, request: _Request) -> tuple[Maps, Columns]:
    if str(model).lower().endswith(".onnx"):
        raise SattnError(f"Maps need the PyTorch model. Give the folder that {model} came from.")
    module, config = load_model(model)
    classifier = Classifier.of(module, config, request.device, not request.attention)
    fast, labels, name = classifier.module, classifier.labels, _name(model)
    columns: Columns = {}
    parts = []
    for _, batch, inputs in classifier.inputs(request.samples, MARGIN):
        report_unreadable(list(batch.errors.values()))
        maps = classifier.maps(inputs, request.label, request.method, request.stage)
        gates = None
        if request.attention:
            gates = read_attention(module.to(request.device), inputs, request.stage)
        regions = fast.regions(inputs).cpu().numpy() if hasattr(fast, "regions") else None
        trace = fast.trace(inputs) if hasattr(fast, "trace") else None
        for row, (label, prob) in enumerate(classifier.captions(inputs, maps)):
            seen = fit(whole := Image.fromarray(batch.pixels[row]))
            if trace:
                cells = _glimpse_cells(trace, row, whole, labels, (label, f"{prob:.0%}"))
            else:
                picture = heatmaps.overlay(seen, maps.heat[row].numpy())
                if regions is not None:
                    heatmaps.draw_regions(picture, regions[row])
                cells = {_TITLES[request.method]: Cell(picture, label, f"{prob:.0%}")}
            for title, cell in (cells | _attention_cells(gates, row, seen)).items():
                columns.setdefault((*name, title), []).append(cell)
        parts.append(maps)
    if request.attention and gates is None:
        note(f"{model} has no gates, so there is no attention to show.")
    return Maps(
        *(torch.cat(field) for field in zip(*(vars(p).values() for p in parts), strict=True))
    ), columns


def _glimpse_cells(
    trace: Trace, row: int, seen: Image.Image, labels: Sequence[str], caption: tuple[str, str]
) -> dict[str, Cell]:
    boxes, names = trace.boxes[row, trace.used[row]].cpu().numpy(), [*labels, "end"]
    readings = [names[number] for number in trace.classes[row, trace.used[row]]]
    return {
        "Glimpses": Cell(path_picture(seen, boxes), *caption),
        "What it read at each": Cell(readings_picture(seen, boxes, readings), ""),
    }


def _attention_cells(gates: Attention | None, row: int, seen: Image.Image) -> dict[str, Cell]:
    def span(factors: np.ndarray) -> str:
        return f"×{factors.min():.2f} to ×{factors.max():.2f}, red above 1"

    if gates is None:
        return {}
    blocks = [block[row].numpy() for block in gates.channels]
    picture, shown = heatmaps.gate_picture(blocks, seen.size)
    cells = {"Channel gates, a row a block": Cell(picture, span(shown))}
    if gates.spatial is not None:
        mask = gates.spatial[row].numpy()
        cells["Spatial mask"] = Cell(heatmaps.mask_overlay(seen, mask), span(mask))
    return cells


def _name(model: str | Path) -> tuple[str, str]:
    """Two lines for a column's heading: the architecture or folder, and what tells it apart."""
    path = Path(str(model).removeprefix("local-dir:"))
    if not path.is_dir():
        architecture, _, tag = str(model).partition(".")
        return architecture, tag
    folder = path.resolve()
    return text_of(folder.parent.name if folder.name == "model" else folder.name), ""
