"""Writes docs/results.md from the catalogue and the records in zoo/. No figure is typed by hand."""

import base64
import json
import statistics
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from jinja2 import Environment, StrictUndefined

from timm_sattn.data.credits import credit_of
from timm_sattn.models.catalogue import ENTRIES
from timm_sattn.models.registered import plain_twin
from timm_sattn.reporting.comparison import spread
from timm_sattn.reporting.significance import LEVEL, Difference, holm, paired_difference
from timm_sattn.resources import ZOO

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "results.md"
#: Himabindu and Kumar (2021), test accuracy in percent.
PAPER = {
    "resnet18": {"cifar10": 85.95, "cifar100": 65.35, "aircraft": 62.33},
    "resnet34": {"cifar10": 88.63, "cifar100": 67.23, "aircraft": 68.11},
    "resnet50": {"cifar10": 88.67, "cifar100": 69.68, "aircraft": 61.72},
    "cbam_resnet50": {"cifar10": 83.75, "cifar100": 69.27, "aircraft": 86.00},
    "eca_resnet50": {"cifar10": 88.89, "cifar100": 69.79, "aircraft": 63.63},
    "streamlined_resnet50": {"cifar10": 89.45, "cifar100": 70.19, "aircraft": 97.27},
    "streamlined_resnet101": {"cifar10": 89.42, "cifar100": 69.87, "aircraft": 97.67},
    "streamlined_resnet152": {"cifar10": 89.20, "cifar100": 69.23, "aircraft": 97.77},
}
DATA = ("cifar10", "cifar100", "aircraft20", "aircraft")
SETS = {"aircraft": "Aircraft-20", "cifar100": "CIFAR-100", "flowers": "Flowers-5"}
SETS |= {"elpv": "ELPV", "mnist": "MNIST"}


def read_folder(folder: Path) -> dict[str, dict]:
    return {file.stem: json.loads(file.read_bytes()) for file in sorted(folder.glob("*.json"))}


def read_records() -> dict[tuple[str, str, str], list[dict]]:
    """The seeds of each recipe, data set and model."""
    records = defaultdict(list)
    for record in read_folder(ZOO / "records").values():
        model = record["recipe"]["model"].partition(".")[0]
        records[record["recipe_name"], record["data"]["name"], model].append(record)
    return dict(records)


def twin(model: str) -> str:
    return plain_twin(model).partition(".")[0]


def setup(recipe: dict) -> dict:
    return recipe | {"model": None}


def twin_seeds(records: dict, model: str, data: str, recipe: dict) -> list[dict] | None:
    """The runs of `model`'s ungated twin that have this data and recipe."""
    wanted = data, twin(model), setup(recipe)
    alike = (s for key, s in records.items() if (*key[1:], setup(s[0]["recipe"])) == wanted)
    return next(alike, None)


def right(seeds: list[dict]) -> np.ndarray:
    bits = (np.frombuffer(base64.b64decode(record["right"]), np.uint8) for record in seeds)
    return np.stack([np.unpackbits(row, count=seeds[0]["scores"]["n"]) for row in bits]).astype(
        bool
    )


def cell(seeds: list[dict] | None) -> str:
    """The data set's own metric. Beside it, top-1's 95% interval and the seeds' deviation."""
    if not seeds:
        return ""
    metric = credit_of(seeds[0]["data"]["name"]).metric
    text = spread([record["scores"][metric] for record in seeds])
    low, high = (statistics.mean(r["scores"]["interval"][end] for r in seeds) for end in (0, 1))
    return f"{text} ({low:.1f}–{high:.1f}), n={len(seeds)}"


def verdict(difference: Difference) -> str:
    side = "better" if difference.points > 0 else "worse"
    return side if difference.p < LEVEL else "within noise"


def tests(records: dict, recipe: str) -> list[dict]:
    """Each attention model against its ungated twin, data set by data set."""
    rows = []
    for data in DATA:
        runs = {key[2]: seeds for key, seeds in records.items() if key[:2] == (recipe, data)}
        plain = {m: twin_seeds(records, m, data, runs[m][0]["recipe"]) for m in runs}
        models = [m for m in runs if m != twin(m) and plain[m]]
        found = holm([paired_difference(right(runs[m]), right(plain[m])) for m in models])
        for model, difference in zip(models, found, strict=True):
            rows.append(
                {"data": data, "model": model, "verdict": verdict(difference), **vars(difference)}
            )
    return rows


def gate_tests(studies: list[dict]) -> list[dict]:
    found = holm([Difference(s["points"], s["margin"], s["p"]) for s in studies])
    return [
        s | {"p": one.p, "verdict": verdict(one)} for s, one in zip(studies, found, strict=True)
    ]


def render() -> str:
    records, gates = read_records(), read_folder(ZOO / "gates").values()
    environment = Environment(
        undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    return environment.from_string((HERE / "results.md.jinja").read_text(encoding="utf-8")).render(
        entries={name: entry for name, entry in ENTRIES.items() if entry.hub_id},
        records=records,
        recipes=[
            name for name in ("zoo", "full", "quick") if any(key[0] == name for key in records)
        ],
        measured=read_folder(ZOO),
        fine_grained=read_folder(ZOO / "fine_grained"),
        variants=[study for study in gates if study["stage"] == "variants"],
        gate_tests=gate_tests([study for study in gates if study["stage"] == "test"]),
        sets=SETS,
        paper=PAPER,
        data_sets=DATA,
        credit=credit_of,
        cell=cell,
        spread=spread,
        mean=statistics.mean,
        twin_seeds=partial(twin_seeds, records),
        tests=lambda recipe: tests(records, recipe),
    )


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
