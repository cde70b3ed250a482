"""What a run predicted for each scored image, so that a report needs neither model nor data."""

from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from timm_sattn.errors import SattnError
from timm_sattn.storage.atomic import write_tensors
from timm_sattn.storage.run_folder import PREDICTIONS


@dataclass(frozen=True)
class Predictions:
    #: (N,) the true class, the predicted class (-1 if the logits overflowed) and its probability.
    targets: Tensor
    guesses: Tensor
    probs: Tensor
    #: (K,) the rows of the most confident mistakes, and their (K, H, W, 3) uint8 thumbnails.
    mistakes: Tensor
    thumbnails: Tensor
    #: (K, h, w) their maps for the predicted class; all zero if the model has none.
    heat: Tensor

    def save(self, run: Path) -> None:
        write_tensors(run / PREDICTIONS, vars(self))


def read_predictions(run: Path) -> Predictions:
    try:
        return Predictions(**load_file(run / PREDICTIONS))
    except (OSError, SafetensorError) as error:
        raise SattnError(f"{run / PREDICTIONS} is missing or damaged. Copy it again.") from error
