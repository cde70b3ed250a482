"""Prints results on standard output."""

from __future__ import annotations

import csv
import json
import math
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from timm_sattn.console import note

if TYPE_CHECKING:
    from timm_sattn.inference.classifier import Prediction
    from timm_sattn.reporting.comparison import Comparison
    from timm_sattn.tasks import Scores
    from timm_sattn.workflows.export import Exported
    from timm_sattn.workflows.zoo import ZooModel


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """The first row is the header. Nothing is wrapped or cut, so that names can be copied."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def _headline(scores: Scores) -> str:
    (key, (title, _)), *others = scores.FIGURES.items()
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
    if scores.confused:
        print()
        print_table(
            [("True", "Taken for", "Images"), *((a, b, str(n)) for a, b, n in scores.confused)]
        )


def _cell(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula, unless it is just a number."""
    number = re.fullmatch(r"[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", text, re.ASCII)
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) and not number else text


def print_predictions(results: Iterable[Prediction], form: str, most: int) -> int:
    """Print each result as it comes, with `most` labels at most. Returns how many files failed."""
    table, failed, first = csv.writer(sys.stdout, lineterminator="\n"), 0, True
    for result in results:
        pairs = list(zip(result.labels, result.probs, strict=True))
        if result.error:
            note(f"Error: {result.error}")
            failed += 1
        elif form == "json":
            print(json.dumps({"file": result.file, "labels": result.labels, "probs": result.probs}))
        elif form == "csv":
            if first:
                ranks = range(1, most + 1)
                table.writerow(["file", *(f"{w}_{k}" for k in ranks for w in ("label", "prob"))])
            cells = (cell for label, prob in pairs for cell in (_cell(label), f"{prob:.6f}"))
            table.writerow([_cell(result.file), *cells, *["", ""] * (most - len(pairs))])
            first = False
        else:
            answer = ", ".join(f"{label} {prob:.1%}" for label, prob in pairs)
            print(f"{result.file}: {answer or '(none)'}")
    return failed


def print_zoo(models: Sequence[ZooModel]) -> None:
    metrics = {"top1": "top-1", "mean_per_class": "mean per class"}
    rows = [
        (m.name, f"{m.accuracy:.2f}% {metrics[m.metric]}", f"{m.size[0]} x {m.size[1]}", m.licence)
        for m in models
    ]
    print_table([("Model", "Test accuracy", "Input", "Licence"), *rows])
