"""The recurrent attention model."""

from typing import Any

from torch import Tensor, nn

from timm_sattn.layers.pointer import Pointer, cell_centres
from timm_sattn.models.glimpse.base import Glimpsing
from timm_sattn.models.glimpse.records import Eye, State


class Ram(Glimpsing):
    """A glimpse network joins the patches with their location, and feeds a recurrent core."""

    paper = "Mnih, Heess, Graves and Kavukcuoglu, *Recurrent Models of Visual Attention*, 2014."

    def __init__(
        self, glimpses: int = 6, patch: int = 8, scales: int = 1, width: int = 256, **shared: Any
    ) -> None:
        super().__init__(glimpses, patch, scales, width, None, **shared)
        self.what = nn.Linear(self.in_chans * scales * patch**2, width)
        self.where = nn.Linear(2, width)
        self.glimpse = nn.Sequential(nn.LayerNorm(width), nn.ReLU(), nn.Linear(width, width))
        self.recur = nn.Linear(width, width, bias=False)
        self.settle = nn.Sequential(nn.LayerNorm(width), nn.ReLU())
        # After the first look, anywhere in sight. After the second, probably close by.
        distances = cell_centres(patch, patch).square().sum(2)
        priors = (-distances, -20 * distances)[: glimpses - 1] if scales > 1 else ()
        self.pointers = nn.ModuleList(Pointer(self.in_chans, prior) for prior in priors)

    def jump(self, images: Tensor, eye: Eye, place: int, step: int) -> Any:
        return (
            (self.pointers[step - 1], *self.widest(eye)) if 0 < step <= len(self.pointers) else None
        )

    def begin(self, images: Tensor) -> State:
        return (images.new_zeros(images.shape[0], self.num_features),)

    def absorb(self, state: State, patches: Tensor, locations: Tensor) -> State:
        glimpse = self.glimpse(self.what(patches.flatten(1)) + self.where(locations))
        return (self.settle(glimpse + self.recur(state[0])),)
