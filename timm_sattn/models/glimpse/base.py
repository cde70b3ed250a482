"""What RAM and DRAM share: the round of moving, looking and answering."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from timm_sattn.errors import SattnError
from timm_sattn.layers.pointer import Pointer
from timm_sattn.layers.retina import Retina
from timm_sattn.models.glimpse.records import Eye, Round, State, Trace
from timm_sattn.models.glimpse.reinforce import Criterion, round_loss

LOCATIONS = ("reinforce", "gradient", "random")
_LIMITS = {"glimpses": 100, "patch": 128, "scales": 6, "paths": 1000}
#: A jump's log-probability has a smaller gradient than a narrow Gaussian's, so it weighs more.
_JUMP = 10.0
#: In patches: the radius of the first path, and the scale of the policy's output.
_RING, _SLOW = 0.75, 0.25
#: How many images a run looks at by default: of one class each, and of strings.
_IMAGES_SEEN, _STRINGS_SEEN = 1_000_000, 600_000
#: Steps that spread points evenly over a square (Roberts 2018).
_EVEN = (0.754878, 0.569840)


class Glimpsing(nn.Module):
    """Gives (N, classes) logits or, with `max_length`, (N, max_length, classes + 1)."""

    pretrained_cfg: dict[str, Any]
    #: The deviation of a sampled location, in patches.
    noise = 0.1

    def __init__(
        self,
        glimpses: int,
        patch: int,
        scales: int,
        width: int,
        max_length: int | None = None,
        locations: str = "reinforce",
        paths: int = 1,
        num_classes: int = 10,
        in_chans: int = 3,
        drop_rate: float = 0.0,
    ) -> None:
        super().__init__()
        for (name, most), value in zip(
            _LIMITS.items(), (glimpses, patch, scales, paths), strict=True
        ):
            if not (isinstance(value, int) and 1 <= value <= most):
                raise SattnError(f"{name} is {value!r}. Give a whole number from 1 to {most:,}.")
        if locations not in LOCATIONS:
            raise SattnError(f"locations is {locations!r}. Use {', '.join(LOCATIONS)}.")
        self.glimpses, self.patch, self.scales, self.in_chans = glimpses, patch, scales, in_chans
        self.max_length, self.locations, self.paths = max_length, locations, paths
        self.num_features = self.head_hidden_size = width
        self.move = nn.Sequential(nn.Linear(width, 64), nn.ReLU(), last := nn.Linear(64, 2))
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
        # The policy starts as a walk around a circle, so that its first glimpses differ.
        turns = torch.arange(glimpses - 1) * (2 * math.pi / max(1, glimpses - 1))
        ring = F.pad(_RING / scales**2 * torch.stack([turns.cos(), turns.sin()], 1), (0, 0, 2, 0))
        self.habit = nn.Parameter(ring.diff(dim=0))
        self.baseline = nn.Sequential(
            nn.Linear(width, 32), nn.ReLU(), nn.Linear(32, 1), nn.Sigmoid()
        )
        self.drop = nn.Dropout(drop_rate)
        self.reset_classifier(num_classes)

    def begin(self, images: Tensor) -> State:
        raise NotImplementedError

    def jump(
        self, images: Tensor, eye: Eye, place: int, step: int
    ) -> tuple[Pointer, Tensor, Tensor, Tensor] | None:
        """If a move begins with a jump: its pointer and view, and the view's centre and reach."""
        raise NotImplementedError

    def widest(self, eye: Eye) -> tuple[Tensor, Tensor, Tensor]:
        reach = self.patch * 2 ** (self.scales - 1) / eye.retina.extent
        return eye.patches[:, -self.in_chans :], eye.location, reach

    def absorb(self, state: State, patches: Tensor, locations: Tensor) -> State:
        raise NotImplementedError

    def reset_classifier(self, num_classes: int, global_pool: str | None = None) -> None:
        self.num_classes, like = num_classes, next(self.parameters())
        outputs = num_classes + bool(self.max_length)
        self.head = nn.Linear(self.num_features, outputs).to(like) if num_classes else nn.Identity()

    def get_classifier(self) -> nn.Module:
        return self.head

    def group_matcher(self, coarse: bool = False) -> dict[str, str]:
        return {"stem": r"^(?!head)"}

    def set_grad_checkpointing(self, enable: bool = True) -> None:
        if enable:
            raise SattnError("A glimpse model keeps next to nothing. Leave out grad_checkpointing.")

    def forward_features(self, images: Tensor) -> Tensor:
        """(N, D), or for strings (N, max_length, D). With `paths`, the mean over sampled paths."""
        paths = 1 if self.training else self.paths
        repeated = images.repeat(paths, 1, 1, 1) if paths > 1 else images
        rounds = self._rounds(repeated, sampled=self.training or paths > 1)
        features = torch.stack([one.features[:, -1] for one in rounds], 1)
        features = features.unflatten(0, (paths, -1)).mean(0) if paths > 1 else features
        return features if self.max_length else features[:, 0]

    def forward_head(self, features: Tensor, pre_logits: bool = False) -> Tensor:
        return features if pre_logits else self.head(self.drop(features))

    def forward(self, images: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(images))

    def trace(self, images: Tensor) -> Trace:
        rounds = list(self._rounds(images, sampled=False))
        classes = torch.stack([self.head(one.features).argmax(2) for one in rounds], 1)
        ends = (classes[:, :, -1:] == self.num_classes).long()
        used = (ends.cumsum(1) - ends == 0).expand_as(classes)
        locations = torch.cat([one.locations for one in rounds], 1)
        boxes = Retina(self.patch, 1, images).boxes(locations)
        return Trace(boxes, classes.flatten(1), used.flatten(1))

    def training_loss(self, images: Tensor, shares: Tensor, criterion: Criterion) -> Tensor:
        """A string goes on only while it is right, and has symbols left (Ba et al. 2015)."""
        if not shares.is_floating_point():
            shares = F.one_hot(shares, self.num_classes).float()
        shares, eye = shares if self.max_length else shares[:, None], self._start(images)
        loss, count = shares.new_zeros(()), len(images)
        for place in range(shares.shape[1]):
            one, eye = self._round(images, eye, place, sampled=True)
            logits, wanted = self.forward_head(one.features).float(), shares[:, place]
            loss = loss + round_loss(one, logits, wanted, criterion) * (len(images) / count)
            guesses = logits[:, -1].argmax(1)
            goes_on = (guesses == wanted.argmax(1)) & (guesses < self.num_classes)
            if place + 1 == shares.shape[1] or not goes_on.any():
                break
            images, shares, eye = images[goes_on], shares[goes_on], eye.of_rows(goes_on)
        return loss

    def _start(self, images: Tensor) -> Eye:
        retina = Retina(self.patch, self.scales, images)
        middle = retina.extent.new_zeros(images.shape[0], 2)
        return Eye(retina, self.begin(images), middle, middle)

    def _rounds(self, images: Tensor, sampled: bool) -> Iterator[Round]:
        eye = self._start(images)
        for place in range(self.max_length or 1):
            one, eye = self._round(images, eye, place, sampled)
            yield one

    def _round(self, images: Tensor, eye: Eye, place: int, sampled: bool) -> tuple[Round, Eye]:
        steps = []
        for step in range(self.glimpses):
            baseline = self.baseline(eye.state[-1].detach())[:, 0]
            move = _SLOW * self.move(eye.state[-1]).float()
            location, log_prob = self._next(
                images, eye, move + self.habit[step], place, step, sampled
            )
            patches = eye.retina(images, location)
            state = self.absorb(eye.state, patches, location.to(images.dtype))
            eye = Eye(eye.retina, state, location, patches)
            steps.append((state[0], location, log_prob, baseline, move.square().sum(1)))
        return Round(*(torch.stack(field, 1) for field in zip(*steps, strict=True))), eye

    def _next(
        self, images: Tensor, eye: Eye, move: Tensor, place: int, step: int, sampled: bool
    ) -> tuple[Tensor, Tensor]:
        """The next location, and the log-probability that REINFORCE needs of it."""
        location, soft = eye.location, self.locations == "gradient"
        taken = move + self.noise * torch.randn_like(move) if sampled else move
        log_prob = -(taken.detach() - move).square().sum(1) / (2 * self.noise**2)
        if jump := self.jump(images, eye, place, step):
            pointer, view, centre, reach = jump
            cell, chance = pointer(view, sampled, soft)
            location, log_prob = centre + reach * cell, log_prob + _JUMP * chance
        location = (location + taken * (2 * self.patch / eye.retina.extent)).clamp(-1, 1)
        if self.locations == "random":
            location = self._anywhere(location, place * self.glimpses + step, sampled)
        return location if soft else location.detach(), log_prob * (self.locations == "reinforce")

    @staticmethod
    def _anywhere(like: Tensor, number: int, sampled: bool) -> Tensor:
        even = like.new_tensor([(0.5 + number * step) % 1 for step in _EVEN]).expand_as(like)
        return 2 * (torch.rand_like(like) if sampled else even) - 1

    def settings_for(self, count: int) -> dict[str, Any]:
        """The recipe's keys for `count` training images, which it must learn from alone."""
        batch_size = 32 if count < 10_000 else 64 if self.max_length else 128
        seen = _STRINGS_SEEN if self.max_length else _IMAGES_SEEN
        return {
            "epochs": max(1, min(300, round(seen / count))),
            "batch_size": batch_size,
            "lr": 3e-3 * math.sqrt(batch_size / 128),
            "clip_grad": 1.0,
            "smoothing": 0.0,
            "scale": (0.92 if self.max_length else 0.85, 1.0),
            "train_interpolation": "bilinear",
            "amp": False,
            "channels_last": False,
            "torchcompile": "",
        }
