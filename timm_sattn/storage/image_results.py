"""How a run did on each scored image, so that a report needs neither model nor data."""

import json
from dataclasses import dataclass

from safetensors import SafetensorError, safe_open
from torch import Tensor

from timm_sattn.errors import SattnError
from timm_sattn.storage.atomic import write_tensors
from timm_sattn.storage.run_folder import RESULTS, Run


@dataclass(frozen=True)
class ImageResults:
    #: The labels that `targets` and `guesses` are numbers into.
    names: list[str]
    #: (N,) the true label, the predicted one (-1 if the logits overflowed) and its probability.
    targets: Tensor
    guesses: Tensor
    probs: Tensor
    #: (K,) the rows of the most confident mistakes, and their (K, H, W, 3) uint8 thumbnails.
    mistakes: Tensor
    thumbnails: Tensor
    #: (K, h, w) their maps for the predicted class; all zero if the model has none.
    heat: Tensor
    #: (N,) a hash of each image with its label, and a number that related images share.
    ids: Tensor | None = None
    groups: Tensor | None = None
    #: A figure for each class, where `names` are not the classes.
    by_class: dict[str, float] | None = None

    def save(self, run: Run) -> None:
        tensors = {key: value for key, value in vars(self).items() if isinstance(value, Tensor)}
        write_tensors(
            run.folder / RESULTS,
            tensors,
            words=json.dumps({"names": self.names, "by_class": self.by_class}),
        )


def read_results(run: Run) -> ImageResults:
    try:
        with safe_open(run.folder / RESULTS, "pt") as file:
            words, keys = json.loads(file.metadata().get("words", "{}")), file.keys()
            tensors = {key: file.get_tensor(key).clone() for key in keys}
        return ImageResults(**{"names": run.labels} | words | tensors)
    except (OSError, SafetensorError, TypeError) as error:
        raise SattnError(f"{run.folder / RESULTS} is missing or damaged. Copy it again.") from error
