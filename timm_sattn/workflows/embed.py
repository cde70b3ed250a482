"""`embed`: each image as the vector that a model's head sees."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZipFile

import numpy as np

from timm_sattn.data.inputs import AnyImages, samples_in
from timm_sattn.outputs import EMBEDDINGS_MARK, output_file
from timm_sattn.storage.atomic import written_aside
from timm_sattn.workflows.load import load


@dataclass(frozen=True)
class Embeddings:
    files: list[str]
    #: (N, D) float32.
    embeddings: np.ndarray


def embed(
    model: str | Path, paths: AnyImages, out: str | Path | None = None, *, device: str | None = None
) -> Embeddings:
    """With `out`, also write both fields as arrays of an `.npz` file."""
    file = None if out is None else output_file(out, EMBEDDINGS_MARK, ".npz")
    files: list[str] = []

    def sources() -> Iterator:
        for sample in samples_in(paths):
            files.append(str(sample))
            yield sample.source

    embeddings = load(model, device).embed(sources())
    if file:
        with written_aside(file) as aside:
            with aside.open("wb") as stream:
                np.savez(stream, files=np.array(files), embeddings=embeddings)
            with ZipFile(aside, "a") as archive:
                archive.comment = EMBEDDINGS_MARK.encode()
    return Embeddings(files, embeddings)
