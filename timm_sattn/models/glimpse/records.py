"""What a glimpse model knows at a moment, and what it leaves behind."""

from dataclasses import dataclass

from torch import Tensor

from timm_sattn.layers.retina import Retina

#: What a model remembers. The classifier reads the first tensor, and the policy the last.
State = tuple[Tensor, ...]


@dataclass(frozen=True)
class Eye:
    """Where a model has come to in a batch of images, and what it saw there."""

    retina: Retina
    state: State
    location: Tensor
    patches: Tensor

    def of_rows(self, rows: Tensor) -> Eye:
        state = tuple(part[rows] for part in self.state)
        return Eye(self.retina, state, self.location[rows], self.patches[rows])


@dataclass(frozen=True)
class Round:
    """The glimpses for one answer. Each field is (N, glimpses, ...)."""

    #: What the classifier reads after each.
    features: Tensor
    locations: Tensor
    #: Of having moved there, and the reward that was expected before the move.
    log_probs: Tensor
    baselines: Tensor
    #: The squared length of the part of the move that depends on the image.
    efforts: Tensor


@dataclass(frozen=True)
class Trace:
    #: (N, K, 4) each glimpse's sharp square, as shares of the image.
    boxes: Tensor
    #: (N, K) the class that the model would give after each. One past the last is the end.
    classes: Tensor
    #: (N, K) false after a string's end.
    used: Tensor
