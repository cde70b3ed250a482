"""Prints results on standard output."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, astuple
from pathlib import Path
from typing import TYPE_CHECKING

from timm_sattn.console import note
from timm_sattn.reporting.spreadsheet import csv_text

if TYPE_CHECKING:
    from timm_sattn.inference.classifier import Prediction
    from timm_sattn.reporting.comparison import Comparison
    from timm_sattn.reporting.findings import Finding
    from timm_sattn.storage.run_folder import Run
    from timm_sattn.tasks import Scores
    from timm_sattn.workflows.export import Exported
    from timm_sattn.workflows.zoo import ZooModel


#: `eval` prints the classes with the lowest F1, and `--json` all.
_CLASSES = 30


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """The first row is the header. Nothing is wrapped or cut, so that names can be copied."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths, strict=True)).rstrip())


def _headline(scores: Scores) -> str:
    (key, (title, _)), *others = scores.figures.items()
    low, high = scores.interval
    details = {"top1": f" (95% interval {low:.2f} to {high:.2f}, {scores.n:,} images)"}
    figures = [(key, f"{scores.title} {title.lower()}"), *((k, title) for k, (title, _) in others)]
    lines = [
        f"{title}: {getattr(scores, key):.2f}%{details.get(key, '')}" for key, title in figures
    ]
    return "\n".join(lines + scores.remarks())


def print_result(scores: Scores | None, model: Path) -> None:
    print(_headline(scores) if scores else "No images were left to score the model on.")
    print(f"Model: {model}")


def print_folds(run: Run) -> None:
    if crossed := run.cross_validated:
        key, (title, _) = next(iter(crossed.figures.items()))
        print(f"{title} by fold: {', '.join(f'{getattr(fold, key):.2f}%' for fold in run.folds)}")
        if run.scores and run.scores.split != crossed.split:
            print(_headline(crossed), end="\n\n")


def print_findings(findings: Sequence[Finding], page: Path) -> None:
    kinds = {"label": "Likely wrong labels", "copy": "Copies", "outlier": "Images of no class"}
    for kind, title in kinds.items():
        print(f"{title}: {sum(finding.kind == kind for finding in findings):,}")
    print(f"Report: {page}")


def print_comparison(comparison: Comparison, page: Path) -> None:
    print_table(comparison.table())
    warnings = [f"Warning: {warning}" for warning in comparison.warnings]
    print("\n".join(["", *comparison.verdicts(), *comparison.remarks(), *warnings]))
    print(f"Report: {page}")


def print_export(done: Exported) -> None:
    print(f"Float32 logits are within {done.difference:.1e} of PyTorch's at batch 1 and 3.")
    if done.agreement is not None:
        print(f"Int8 agreement with float32: {done.agreement:.1f}% of {done.compared:,} images.")
    print(f"File: {done.file} ({done.file.stat().st_size / 1e6:.1f} MB)")


def print_scores(scores: Scores, as_json: bool) -> None:
    if as_json:
        print(json.dumps(asdict(scores) | ({} if math.isfinite(scores.loss) else {"loss": None})))
        return
    print(_headline(scores))
    print(f"Calibration error: {scores.ece:.2f}%")
    classes = list(scores.per_class.items())
    if len(classes) > _CLASSES:
        classes = sorted(classes, key=lambda item: item[1].f1)[:_CLASSES]
        print(f"\nThe {_CLASSES} classes with the lowest F1. --json has all.", end="")
    tables: dict[tuple[str, ...], Sequence[tuple]] = {
        ("Class", "Images", "Precision", "Recall", "F1", "ROC AUC", "Average precision"): [
            (name, *astuple(one)) for name, one in classes
        ],
        ("True", "Taken for", "Images"): scores.confused,
        ("Probability from", "Coverage", "Precision"): [
            (f"{threshold:g}", *figures) for threshold, *figures in scores.coverage
        ],
    }
    for header, rows in tables.items():
        if rows:
            print()
            print_table([header, *([*map(_shown, row)] for row in rows)])


def _shown(value: object) -> str:
    return f"{value:.1f}%" if isinstance(value, float) else "" if value is None else str(value)


def print_predictions(results: Iterable[Prediction], form: str, most: int, hedged: bool) -> int:
    """Print each result as it comes, with `most` labels at most. Returns how many files failed."""
    failed = 0
    titles = (f"{word}_{rank}" for rank in range(1, most + 1) for word in ("label", "prob"))
    header = [["file", *titles, *["certainty"] * hedged]]
    for result in results:
        pairs = list(zip(result.labels, result.probs, strict=True))
        if result.error:
            note(f"Error: {result.error}")
            failed += 1
        elif form == "json":
            keys = ("file", "labels", "probs", *["unsure"] * hedged)
            print(json.dumps({key: getattr(result, key) for key in keys}))
        elif form == "csv":
            cells = [cell for pair in pairs for cell in pair] + ["", ""] * (most - len(pairs))
            row = [result.file, *cells, *["unsure" if result.unsure else "sure"] * hedged]
            print(csv_text([*header, row]), end="")
            header = []
        else:
            answer = ", ".join(f"{label} {prob:.1%}" for label, prob in pairs) or "(none)"
            print(f"{result.file}: {f'unsure ({answer})' if result.unsure else answer}")
    return failed


def print_zoo(models: Sequence[ZooModel]) -> None:
    metrics = {"top1": "top-1", "mean_per_class": "mean per class"}
    rows = [
        (m.name, f"{m.accuracy:.2f}% {metrics[m.metric]}", f"{m.size[0]} x {m.size[1]}", m.licence)
        for m in models
    ]
    print_table([("Model", "Test accuracy", "Input", "Licence"), *rows])
