"""Groups runs that differ only in their seed, and sets each group against a baseline."""

import json
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from tqdm import tqdm

from timm_sattn.errors import SattnError, some
from timm_sattn.reporting.significance import LEVEL, Difference, holm, paired_difference
from timm_sattn.storage.image_results import ImageResults, read_results
from timm_sattn.storage.run_folder import Run, flat_settings
from timm_sattn.tasks import Scores


@dataclass(frozen=True)
class Group:
    name: str
    runs: list[Run]
    results: list[ImageResults]
    #: The row that it is tested against, if any.
    baseline: str | None = None
    #: From that row. None for the baseline itself, and where the scored images differ.
    difference: Difference | None = None

    @property
    def scores(self) -> list[Scores]:
        return [run.scores for run in self.runs if run.scores]

    @property
    def right(self) -> np.ndarray:
        """(seeds, images), in the first seed's order. Files may have been renamed between seeds."""
        first, rows = self.results[0].ids, []
        for one in self.results:
            right = one.guesses == one.targets
            if first is not None and one.ids is not None:
                right = right[one.ids.argsort(stable=True)][first.argsort(stable=True).argsort()]
            rows.append(right.numpy())
        return np.stack(rows)

    def mean(self, key: str) -> float:
        """Over the seeds that have this figure."""
        return statistics.mean(v for one in self.scores if (v := getattr(one, key)) is not None)

    def against(self, baseline: Group) -> Difference | None:
        """On the images that both were scored on, if those are most of either's."""
        mine, theirs = self.results[0], baseline.results[0]
        rows: Any = np.arange(len(mine.targets))
        other_rows: Any = rows
        if mine.ids is None or theirs.ids is None:  # Then only the same list shows the same images.
            if self._listing != baseline._listing:
                return None
        elif not mine.ids.equal(theirs.ids):
            _, rows, other_rows = np.intersect1d(mine.ids, theirs.ids, return_indices=True)
            if 2 * len(rows) <= min(len(mine.ids), len(theirs.ids)):
                return None
        groups = [
            r.groups[at].numpy()
            for r, at in ((mine, rows), (theirs, other_rows))
            if r.groups is not None
        ]
        coarsest = min(groups, key=lambda numbers: len(np.unique(numbers)), default=None)
        return paired_difference(self.right[:, rows], baseline.right[:, other_rows], coarsest)

    @property
    def _listing(self) -> tuple[object, ...]:
        data, scores = self.runs[0].data, self.scores[0]
        held_out = data.fingerprints["train"], data.rules
        return scores.split, scores.n, data.fingerprints.get(scores.split, held_out)


@dataclass(frozen=True)
class Comparison:
    #: The baseline comes first.
    groups: list[Group]
    warnings: list[str]

    def table(self) -> list[list[str]]:
        """The header, then a row for each group."""
        rows = [self._row(group) for group in self.groups]
        return [list(rows[0]), *(list(row.values()) for row in rows)]

    def _row(self, group: Group) -> dict[str, str]:
        test = {}
        if difference := group.difference:
            test["Difference"] = f"{difference.points:+.2f} ± {difference.margin:.2f}"
            test["p"] = f"{difference.p:.3f}" if difference.p >= 0.001 else "<0.001"
        elif len(self.groups) > 1:
            test = {
                "Difference": "other images" if group.baseline else "baseline",
                "p": "",
            }
        figures = group.scores[0].FIGURES
        paired, (key, (title, _)) = (
            figures["top1"][0],
            next(f for f in figures.items() if f[0] != "top1"),
        )
        seconds = statistics.mean(run.seconds for run in group.runs)
        return {
            "Model": group.name,
            "Seeds": str(len(group.runs)),
            f"{paired} %": spread([scores.top1 for scores in group.scores]),
            **test,
            f"{title} %": spread([getattr(scores, key) for scores in group.scores]),
            "Parameters": f"{group.runs[0].parameters / 1e6:.1f} M",
            "Training time": "unknown"
            if group.runs[0].converted
            else tqdm.format_interval(seconds),
        }

    def remarks(self) -> list[str]:
        """What kind of scores these are. One that does not hold for all rows names its rows."""
        rows: dict[str, list[str]] = {}
        for group in self.groups:
            for remark in group.scores[0].remarks():
                rows.setdefault(remark, []).append(group.name)
        everyone = len(self.groups)
        return [r if len(names) == everyone else f"{some(names)}: {r}" for r, names in rows.items()]

    def verdicts(self) -> list[str]:
        sentences = []
        for group in self.groups[1:]:
            if difference := group.difference:
                side = "above" if difference.points >= 0 else "below"
                verdict = "more than noise" if difference.p < LEVEL else "within noise"
                sentences.append(
                    f"{group.name} is {abs(difference.points):.2f} points {side} "
                    f"{group.baseline}: {verdict}."
                )
        return sentences


def spread(values: Sequence[float]) -> str:
    deviation = f" ± {statistics.stdev(values):.2f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.2f}{deviation}"


def compare_runs(runs: Sequence[Run], baseline: str | None = None) -> Comparison:
    if len({run.task for run in runs}) > 1:
        raise SattnError("These runs are of different tasks, and have no figure in common.")
    by_setup: dict[str, dict[int, Run]] = {}
    warnings, results = [], {run.folder: read_results(run) for run in runs}
    for run in runs:
        data = next(at for at, other in enumerate(runs) if run.data.same_as(other.data))
        images = run.data.rules, run.scores and run.scores.n
        setup = json.dumps([_settings(run), data, run.start or None, images], sort_keys=True)
        first = by_setup.setdefault(setup, {}).setdefault(run.recipe["seed"], run)
        if first is not run:
            warnings.append(
                f"{run.folder.name} repeats {first.folder.name}, seed and all: left out."
            )
    members = [list(seeds.values()) for seeds in by_setup.values()]
    groups = [
        Group(name, group, [results[run.folder] for run in group])
        for name, group in zip(_names([group[0] for group in members]), members, strict=True)
    ]
    base = _baseline(groups, baseline)
    others = [group for group in groups if group is not base]
    against = {g.name: _twin_of(g, groups, base) if baseline is None else base for g in others}
    tests = {g.name: test for g in others if (test := g.against(against[g.name]))}
    by_name = dict(zip(tests, holm(list(tests.values())), strict=True))
    groups = [base] + [
        replace(g, baseline=against[g.name].name, difference=by_name.get(g.name)) for g in others
    ]
    return Comparison(groups, warnings + _warnings(groups))


def _settings(run: Run) -> dict[str, Any]:
    """Everything but the seed, flat."""
    return {key: value for key, value in flat_settings(run.recipe).items() if key != "seed"}


def _differing(runs: Sequence[Run]) -> list[str]:
    settings = [_settings(run) for run in runs]
    keys = dict.fromkeys(key for one in settings for key in one)
    return [key for key in keys if any(one.get(key) != settings[0].get(key) for one in settings)]


def _names(runs: Sequence[Run]) -> list[str]:
    """The model; where that is not enough, with the settings or the folder that tell runs apart."""
    names = []
    for run in runs:
        twins = [twin for twin in runs if twin.title == run.title]
        keys = _differing(twins)
        detail = ", ".join(f"{key.split('.')[-1]} {_settings(run).get(key)}" for key in keys)
        if (
            len(keys) > 2
            or {"model", "kd_model_name"} & set(keys)
            or not all(run.data.same_as(t.data) for t in twins)
        ):
            detail = run.folder.resolve().name
        names.append(run.title + (f" ({detail})" if detail else ""))
    return [f"{name} #{at + 1}" if names.count(name) > 1 else name for at, name in enumerate(names)]


def _twin_of(group: Group, groups: Sequence[Group], base: Group) -> Group:
    """A gate is tested against the same network without it."""
    run = group.runs[0]
    twins = (g for g in groups if _differing([run, g.runs[0]]) == ["sattn.gate"])
    return next((twin for twin in twins if not twin.runs[0].attention), base)


def _baseline(groups: Sequence[Group], name: str | None) -> Group:
    if name is None:  # The plain ResNet-50 before other plain models, and those before the rest.
        return min(
            groups,
            key=lambda g: (g.runs[0].attention, g.runs[0].title.partition(".")[0] != "resnet50"),
        )
    for group in groups:
        if group.name == name:
            return group
    raise SattnError(
        f"No row is named '{name}'. The rows are {some((g.name for g in groups), 20)}."
    )


def _warnings(groups: Sequence[Group]) -> list[str]:
    runs = [group.runs[0] for group in groups]
    # One trainer's settings that the other lacks are no difference in the recipe.
    shared = set.intersection(*({*_settings(run)} for run in runs))
    mixed = len({run.converted for run in runs}) > 1
    keys = [
        key
        for key in _differing(runs)
        if key not in ("model", "sattn.gate") and (key in shared or not mixed)
    ]
    warnings = []
    if not all(group.runs[0].data.same_as(groups[0].runs[0].data) for group in groups):
        warnings.append(
            "The runs used different data, so their figures cannot be set side by side."
        )
    if keys:
        warnings.append(f"The recipes differ in {some(keys, 8)}, and not only the models.")
    if any(group.difference and group.scores[0].n != groups[0].scores[0].n for group in groups):
        warnings.append("A difference is measured on the images that both models were scored on.")
    if any(group.scores[0].split not in ("test", "folds") for group in groups):
        warnings.append("There is no test split that is new to every model.")
    if any(group.difference and len(group.runs) + len(groups[0].runs) < 4 for group in groups):
        warnings.append("One seed does not show how training varies. Add --seeds 3 to 'train'.")
    return warnings
