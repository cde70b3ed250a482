"""What all the other images say of each one: its likely class, and whether any is like it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from timm_sattn.data.marks import bundles
from timm_sattn.data.preprocessing import Preprocessing
from timm_sattn.models.fine_grained.probe import BilinearProbe
from timm_sattn.tasks.sheet import Sheet
from timm_sattn.training.closed_form import Fit, HeadFitter, kernel_of, similarities
from timm_sattn.training.probe import best_mix, fast_copy
from timm_sattn.training.ridge import LandmarkRidge

_FOLDS, _NEIGHBOURS = 5, 5


@dataclass(frozen=True)
class Opinion:
    #: The images' rows, in the order of the other fields.
    rows: Tensor
    #: From a head that did not learn from the image, its copies or its group.
    logits: Sheet
    #: The mean cosine distance to its nearest neighbours that are not related to it.
    distances: Tensor


def second_opinion(
    model: BilinearProbe, fitter: HeadFitter, form: Preprocessing, dtype: torch.dtype
) -> Opinion:
    model.keep([1])  # A second stage would double the features.
    fast = fast_copy(model, fitter, form, 0, dtype)
    blocks = fitter.features(extract := partial(fast.blocks, 0), form)
    fit = fitter.fit(best_mix(fitter, blocks).mix)
    groups = torch.from_numpy(bundles(fitter.images.samples)).long()
    means = blocks[0].features / blocks[0].scale + blocks[0].mean

    def distances(rows: Tensor, features: Tensor) -> Tensor:
        cosines = (features @ means.T).masked_fill_(groups[rows, None] == groups[fitter.rows], 0)
        return 1 - cosines.topk(min(_NEIGHBOURS, len(means) - 1)).values.mean(1)

    found = [distances(fitter.rows, means)]
    if not len(fitter.others):
        return Opinion(fitter.rows, Sheet([fit.left_out]), found[0])

    def others() -> Iterator[Tensor]:
        yield kernel_of(fit.mix)
        for rows, features in fitter.stream(extract, form):
            found.append(distances(rows, features[0]))
            yield similarities(fit.mix, features)

    rows = torch.cat([fitter.rows, fitter.others])
    logits = _out_of_fold(fit, fitter, Sheet(others()), rows, groups[rows] % _FOLDS)
    return Opinion(rows, logits, torch.cat(found))


def _out_of_fold(fit: Fit, fitter: HeadFitter, kernel: Sheet, rows: Tensor, folds: Tensor) -> Sheet:
    """With so many images, leaving out a fifth is as good as leaving out one."""
    targets, landmarks = fitter.images.targets.cpu()[rows], kernel_of(fit.mix).double()
    weights = fitter.task.balance(targets)
    ridges = [LandmarkRidge(landmarks, fitter.classes) for _ in range(_FOLDS)]
    for place, block in kernel.rows():
        shares = fitter.task.shares(targets[place], fitter.classes)
        for number, ridge in enumerate(ridges):
            own = folds[place] == number
            ridge.add(block[own], shares[own], weights[place][own])
    rests = ([other for other in ridges if other is not ridge] for ridge in ridges)
    # A landmark is far more like itself than like any other, so it is left out with its fold.
    heads = [
        first.solve(fit.strength, rest, folds[: len(landmarks)] != number)
        for number, (first, *rest) in enumerate(rests)
    ]

    def answers() -> Iterator[Tensor]:
        for place, block in kernel.rows():
            logits = torch.empty(len(block), fitter.classes)
            for number, (duals, intercept) in enumerate(heads):
                own = folds[place] == number
                logits[own] = (block[own].double() @ duals + intercept).float()
            yield fit.gain * logits + fit.shift

    return Sheet(answers())
