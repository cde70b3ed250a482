"""Fits a linear head to frozen features with no gradient step, and scales it into logits."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor, nn

from timm_sattn.console import progress
from timm_sattn.data.marks import bundles
from timm_sattn.data.preprocessing import Preprocessing
from timm_sattn.errors import SattnError
from timm_sattn.layers.crop import resized_crop
from timm_sattn.tasks import Task
from timm_sattn.training.images import Images
from timm_sattn.training.ridge import LandmarkRidge, ridge_path

#: This many images have their features kept, which bounds the memory. Others are streamed.
LANDMARKS = 3000
_STRENGTHS = (0.003, 0.02, 0.1, 0.4, 1.5)
_BATCH_PIXELS = 16 * 224**2
#: The model's input -> blocks of features, (N, D) each.
Extract = Callable[[Tensor], list[Tensor]]


class Block:
    """One kind of feature, of the landmarks: centred, and scaled to a mean square length of 1."""

    def __init__(self, features: Tensor) -> None:
        if not features.isfinite().all():
            raise SattnError("The backbone's features overflow on these images. Try another model.")
        self.mean = features.mean(0)
        self.features = features.sub_(self.mean)
        self.scale = 1 / max(float(features.norm()) / len(features) ** 0.5, 1e-6)
        features.mul_(self.scale)

    @cached_property
    def kernel(self) -> Tensor:
        return self.features @ self.features.T


#: Blocks, and their weights in the kernel.
Mix = Sequence[tuple[Block, float]]


@dataclass(frozen=True)
class Fit:
    mix: Mix
    strength: float
    duals: Tensor
    intercept: Tensor
    #: What turns the regression's answers into logits.
    gain: float
    shift: float
    #: Each landmark's logits with its group left out, and their balanced loss.
    left_out: Tensor
    loss: float


class HeadFitter:
    def __init__(self, images: Images, task: Task, classes: int) -> None:
        self.images, self.task, self.classes = images, task, classes
        # The classes take turns, so that the landmarks hold the rare ones too.
        chance, turns, counts = np.random.default_rng(0), np.zeros(len(images)), dict[str, int]()
        for row in chance.permutation(len(images)).tolist():
            label = images.samples[row].label
            turns[row] = counts[label] = counts.get(label, 0) + 1
        order = torch.from_numpy(np.argsort(turns + chance.random(len(images))))
        self.rows, self.others = order[:LANDMARKS], order[LANDMARKS:]
        self.targets = images.targets.cpu()[self.rows]
        self.shares = task.shares(self.targets, classes)
        self.groups = torch.from_numpy(bundles([images.samples[row] for row in self.rows])).long()
        if len(self.groups.unique()) < 2:
            self.groups = torch.arange(len(self.rows))
        self.criterion = task.training_task(nn.Identity(), 1 / (len(self.rows) + 2)).criterion

    def features(self, extract: Extract, form: Preprocessing) -> list[Block]:
        """One pass over the landmarks."""
        blocks: list[Tensor] = []
        done = 0
        for parts in self._pass(extract, form, self.rows):
            blocks = blocks or [torch.empty(len(self.rows), part.shape[1]) for part in parts]
            for block, part in zip(blocks, parts, strict=True):
                block[done : done + len(part)] = part
            done += len(parts[0])
        return [*map(Block, blocks)]

    def inputs(self, form: Preprocessing, rows: Sequence[Tensor]) -> Iterator[Tensor]:
        """Whole images, as the model's input."""
        for images, _ in self.images.batches(rows):
            whole = torch.tensor([[0.0, 0, 1, 1]], device=images.device).expand(len(images), 4)
            pixels = resized_crop(images.float(), whole, form.size, form.interpolation == "bicubic")
            yield form.normalize(pixels.round_().clamp_(0, 255)).contiguous(
                memory_format=torch.channels_last
            )

    def _pass(self, extract: Extract, form: Preprocessing, rows: Tensor) -> Iterator[list[Tensor]]:
        size = max(2, min(64, _BATCH_PIXELS // math.prod(form.size)))
        with progress("Computing features", len(rows)) as bar, torch.no_grad():
            for inputs in self.inputs(form, rows.tensor_split(max(1, len(rows) // size))):
                yield [block.float().cpu() for block in extract(inputs)]
                bar.update(len(inputs))

    def fit(
        self, mix: Mix, count: int | None = None, strengths: Sequence[float] = _STRENGTHS
    ) -> Fit:
        """With the strength whose left-out answers are best, on the first `count` landmarks."""
        part = slice(count)
        shares, groups = self.shares[part], self.groups[part]
        groups = groups if len(groups.unique()) > 1 else torch.arange(len(groups))
        weights = self.task.balance(self.targets[part])
        # A class with one group has nothing left to learn from, and says nothing of the rest.
        firsts = torch.zeros(int(groups.max()) + 1, self.classes).index_add_(0, groups, shares)
        telling = shares @ ((firsts > 0).sum(0) < 2).float() == 0
        path = ridge_path(kernel_of(mix)[part, part], shares, weights, groups, strengths)
        fits = []
        for strength, (duals, intercept, answers) in zip(strengths, path, strict=True):
            answers = answers.float()
            gain, shift, loss = self._calibrate(
                answers[telling], (shares * weights[:, None])[telling]
            )
            fits.append(
                Fit(mix, strength, duals, intercept, gain, shift, gain * answers + shift, loss)
            )
        return min(fits, key=lambda fit: fit.loss)

    def _calibrate(self, answers: Tensor, shares: Tensor) -> tuple[float, float, float]:
        """The gain and the shift with the least loss, and that loss."""
        if not len(answers):
            return 5.0, -2.5, math.inf

        @torch.enable_grad()
        def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
            point = torch.tensor(values, dtype=torch.float32, requires_grad=True)
            value = self.criterion(point[0].exp() * (answers - point[1]), shares)
            return value.item(), torch.autograd.grad(value, point)[0].double().numpy()

        best = minimize(loss, [2.0, 0.5], jac=True, bounds=[(0, 5), (-1, 2)], tol=1e-4)
        gain = math.exp(best.x[0])
        return gain, -gain * float(best.x[1]), float(best.fun)

    def write(
        self, fit: Fit, head: nn.Module, rest: tuple[Extract, Preprocessing] | None = None
    ) -> None:
        """Give `head` the fit's weights. With `rest`, the other images are learnt from first."""
        duals, intercept = fit.duals, fit.intercept
        if rest and len(self.others):
            duals, intercept = self._with_others(fit, *rest)
        weights = [b.features.T @ duals.float() * (share * b.scale) for b, share in fit.mix]
        centre = sum(b.mean @ weight for (b, _), weight in zip(fit.mix, weights, strict=True))
        weight, bias = fit.gain * torch.cat(weights).T, fit.gain * (intercept - centre) + fit.shift
        head.load_state_dict({"weight": weight.reshape(head.weight.shape), "bias": bias})  # type: ignore[arg-type]

    def _with_others(
        self, fit: Fit, extract: Extract, form: Preprocessing
    ) -> tuple[Tensor, Tensor]:
        kernel, targets = kernel_of(fit.mix), self.images.targets.cpu()
        ridge, weights = LandmarkRidge(kernel, self.classes), self.task.balance(targets)
        ridge.add(kernel, self.shares, weights[self.rows])
        for rows, blocks in self.stream(extract, form):
            shares = self.task.shares(targets[rows], self.classes)
            ridge.add(similarities(fit.mix, blocks), shares, weights[rows])
        return ridge.solve(fit.strength)

    def stream(
        self, extract: Extract, form: Preprocessing
    ) -> Iterator[tuple[Tensor, list[Tensor]]]:
        """The other images' rows and features, in parts that repay reading the landmarks'."""
        done, batches = 0, self._pass(extract, form, self.others)
        while group := list(islice(batches, 8)):
            blocks = [*map(torch.cat, zip(*group, strict=True))]
            yield self.others[done : done + len(blocks[0])], blocks
            done += len(blocks[0])


def similarities(mix: Mix, blocks: Sequence[Tensor]) -> Tensor:
    """The kernel between other images and the landmarks."""
    pairs = zip(mix, blocks, strict=True)
    return torch.stack(
        [share * b.scale * ((x - b.mean) @ b.features.T) for (b, share), x in pairs]
    ).sum(0)


def kernel_of(mix: Mix) -> Tensor:
    return torch.stack([share * block.kernel for block, share in mix]).sum(0)
