"""`convert`: a checkpoint of timm's `train.py` as a model folder."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from timm.utils import natural_key

from timm_sattn import __version__, hardware
from timm_sattn.console import note
from timm_sattn.data.dataset import Dataset
from timm_sattn.data.folders import read_manifest, text_of
from timm_sattn.data.options import Data, DataOptions
from timm_sattn.data.preprocessing import Preprocessing
from timm_sattn.data.scan import Scan
from timm_sattn.data.sources import open_dataset
from timm_sattn.data.summary import DataSummary
from timm_sattn.errors import SattnError, first_line, some
from timm_sattn.inference.classifier import Classifier
from timm_sattn.inference.mistakes import gather_results
from timm_sattn.inference.scoring import logits_of, score_split, targets_of
from timm_sattn.models.low_rank import (
    StateDict,
    is_factored,
    merged_state,
    split_state,
    without_rank,
)
from timm_sattn.models.traits import has_attention
from timm_sattn.storage.atomic import require_empty, write_tensors
from timm_sattn.storage.model_config import ModelConfig, Provenance, new_config
from timm_sattn.storage.model_folder import load_model, save_config, save_model
from timm_sattn.storage.run_folder import FACTORS, Run
from timm_sattn.tasks import Scores
from timm_sattn.tasks.labels import clean_label
from timm_sattn.training.timm_checkpoint import TimmCheckpoint, read_timm_checkpoint
from timm_sattn.training.timm_inputs import seen_by_train_py


@dataclass(frozen=True)
class Converted:
    folder: Path
    #: Whether the checkpoint's moving-average weights were taken.
    ema: bool
    #: On the test split, if the data has one.
    scores: Scores | None


def convert(
    checkpoint: str | Path,
    data: Data,
    out: str | Path,
    *,
    skip_bad: bool = False,
    device: str | None = None,
    **options: Unpack[DataOptions],
) -> Converted:
    """`data` is the folder that `train.py` read, or what `prepare` made it from."""
    out = Path(out).expanduser()
    require_empty(out)
    saved = read_timm_checkpoint(Path(checkpoint).expanduser())
    args, dataset = saved.args, open_dataset(data, **options)
    place = Path(data if isinstance(data, str | Path) else dataset.name).expanduser()
    labels = _labels(args, dataset, place)
    note("Took the EMA weights." if saved.ema else "Took the plain weights: there are no EMA ones.")

    model_args = without_rank(args["model_kwargs"])
    channels = args.get("in_chans") or (args.get("input_size") or [3])[0]
    model_args |= {"global_pool": args["gp"]} if args.get("gp") else {}
    model_args |= {"in_chans": channels} if channels != 3 else {}
    model, base = load_model(
        args["model"], pretrained=False, to_train=True, num_classes=len(labels), **model_args
    )
    cfg = base.pretrained_cfg
    state = _with_head_for(saved.state, cfg["classifier"], len(labels), args["num_classes"])
    try:
        model.load_state_dict(getattr(model, "fitted_to", dict)(merged_state(state)))
    except RuntimeError as error:
        raise SattnError(
            f"{checkpoint} does not fit {args['model']} ({first_line(error)})."
        ) from error

    scan = Scan(dataset, skip_bad)
    seen = seen_by_train_py(args, scan, place)
    # timm leaves the config's three channels beside --in-chans, unless a size is given too.
    preprocessing = Preprocessing.of(
        cfg | {"input_size": (channels, *cfg["input_size"][1:])}, **args
    )
    provenance = Provenance(
        trainer="timm's train.py",
        data=DataSummary.of(dataset, scan.whole()),
        recipe=saved.recipe,
        task=dataset.task,
        **seen.facts,
    )
    preprocessing = replace(preprocessing, reading=scan.reading)
    config = new_config(model, base.model_args | model_args, labels, preprocessing, provenance)
    classifier = Classifier.of(model, config, hardware.pick_device(device))
    # What is chosen on images is chosen on those that train.py validated on already.
    if watched := [*seen.sift(scan.whole().samples).watched]:
        logits = partial(logits_of, classifier, watched)
        config = config.noting(task=dataset.task.tuned(logits, targets_of(classifier, watched)))
    save_model(out, model.state_dict(), config, seen)
    if is_factored(state):
        write_tensors(out / FACTORS, split_state(state)[1])
    classifier = replace(classifier, config=config)
    scored = score_split(classifier, seen, scan, "test") if dataset.test else None
    if scored:
        save_config(out, config.with_scores(scored.scores))
    if compared := scored or (dataset.val and score_split(classifier, seen, scan, "val")):
        run = _as_run(saved, out, model, config, compared.scores)
        gather_results(classifier, compared).save(run)
        run.save()
    return Converted(out, saved.ema, scored.scores if scored else None)


def _as_run(
    saved: TimmCheckpoint, out: Path, model: Any, config: ModelConfig, scores: Scores
) -> Run:
    """What `compare` needs."""
    provenance = config.timm_sattn
    assert provenance.data
    recipe = {
        "seed": 42,
        **provenance.recipe,
        "model": config.architecture if ":" in saved.args["model"] else saved.args["model"],
        "sattn": {},
    }
    return Run(
        out,
        request=recipe,
        data=provenance.data,
        recipe=recipe,
        labels=config.labels,
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        hardware="",
        versions={"timm_sattn": __version__},
        history=saved.history,
        kept_epoch=saved.epoch,
        scores=scores,
        finished=True,
        converted=True,
        task=provenance.task.kind,
        attention=has_attention(model),
    )


def _labels(args: dict[str, Any], dataset: Dataset, data: Path) -> list[str]:
    """The labels in the order that `train.py` numbered them, which need not be ours."""
    if (args.get("task") or "classification") != (dataset.task.TRAIN_PY_TASK or "classification"):
        raise SattnError(
            f"The checkpoint's task is not that of {data}. Check --data and --multilabel."
        )
    if args.get("dataset") in ("torch/cifar10", "torch/cifar100") or dataset.task.TRAIN_PY_TASK:
        return dataset.classes
    if args.get("class_map"):
        # The run may have been on another machine, or in another working directory.
        given = Path(args["class_map"])
        places = (given, Path(args.get("data_dir") or "") / given, data / given.name)
        file = next((place for place in places if place.is_file()), None)
        if file is None:
            raise SattnError(f"train.py used the class map {given}. Put a copy of it into {data}.")
        names = read_manifest(file.parent).get("labels", {})
        lines = file.read_text(encoding="utf-8").splitlines()
        labels = [names.get(line.strip(), clean_label(line)) for line in lines]
    elif read_manifest(data) or dataset.known:
        labels = dataset.classes
    else:
        labels = _timm_order(dataset)
    if set(labels) != set(dataset.classes):
        odd = some(sorted(set(labels) ^ set(dataset.classes)))
        raise SattnError(f"The checkpoint and {data} differ in the classes {odd}. Check --data.")
    return labels


def _timm_order(dataset: Dataset) -> list[str]:
    """timm sorts the folders' names as they are on disk, with numbers by value."""
    folders = {Path(sample.source).parent.name for sample in dataset.train}  # type: ignore[arg-type]
    if len({str(natural_key(name)) for name in folders}) < len(folders):
        raise SattnError(
            "Some class folders differ only in case or leading zeros, and train.py's order for "
            "them is not known. Train it on the output of 'timm-sattn prepare'."
        )
    return [text_of(name) for name in sorted(folders, key=natural_key)]


def _with_head_for(state: StateDict, head: str, classes: int, trained: int) -> StateDict:
    """Without `--num-classes`, train.py keeps ImageNet's head and uses its first rows."""
    if trained == classes:
        return state
    if trained != 1000 or classes > trained:
        raise SattnError(
            f"The checkpoint has {trained} classes and the data {classes}. Check --data."
        )
    note(f"Cut the 1,000-class head down to the {classes} classes that were trained.")
    return state | {key: state[key][:classes] for key in (f"{head}.weight", f"{head}.bias")}
