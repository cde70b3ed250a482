"""The commands. Each imports its workflow when it runs, so that `--help` stays quick."""

import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer

import timm_sattn
from timm_sattn.cli import options, output
from timm_sattn.console import is_first_process, note
from timm_sattn.errors import SattnError
from timm_sattn.resources import ZOO

app = Typer(
    help="Fine-tune, inspect, ship and publish attention networks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
zoo = Typer(help="The fine-tuned weights that come with the package.", no_args_is_help=True)
app.add_typer(zoo, name="zoo")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"timm-sattn {timm_sattn.__version__}")
        raise Exit


@app.callback()
def _before(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Takes the options that come before a command."""


@app.command(cls=options.Command)
@options.with_data_options
def train(
    data: options.Data,
    out: Annotated[Path, Option(help="The run's folder. The same command again resumes.")],
    model: Annotated[
        list[str] | None,
        Option(help="Repeat it to compare models. Default: a probe of ConvNeXt-T."),
    ] = None,
    gate: Annotated[
        list[str] | None, Option(help="none, streamlined, cbam or eca. Repeat it to compare them.")
    ] = None,
    recipe: Annotated[
        str | None, Option(help="probe, quick, full, paper, cifar10-quick, a file...")
    ] = None,
    epochs: Annotated[
        int | None, Option(help="Passes over the training images. Default: by their number.")
    ] = None,
    img_size: options.ImageSize = None,
    batch_size: Annotated[
        int | None, Option(help="Images a step and process. Default: 16 to 128.")
    ] = None,
    lr: Annotated[
        float | None, Option(help="The peak learning rate. Default: by the model.")
    ] = None,
    seed: Annotated[int | None, Option(help="Of the first run. Default: 42.")] = None,
    seeds: Annotated[int, Option(help="Train each model this many times.")] = 1,
    minutes: Annotated[
        float | None, Option(help="Pick the input size and epochs that fit this time.")
    ] = None,
    folds: Annotated[
        int | None, Option(metavar="K", help="Also cross-validate, with groups kept whole.")
    ] = None,
    log: Annotated[
        list[str] | None, Option(metavar="NAME", help="tensorboard or wandb. Repeat it for both.")
    ] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any recipe key.")
    ] = None,
    skip_bad: options.SkipBad = False,
    device: options.Device = None,
    **reading: Any,
) -> None:
    """Fine-tune a model, and write a folder that timm loads."""
    from timm_sattn.storage.run_folder import REPORT
    from timm_sattn.training.recipe_files import parse_settings

    try:
        runs = timm_sattn.train(
            data,
            out,
            model=model or (),
            gate=gate or (),
            recipe=recipe,
            epochs=epochs,
            img_size=img_size,
            batch_size=batch_size,
            lr=lr,
            seed=seed,
            seeds=seeds,
            minutes=minutes,
            folds=folds,
            log=log or (),
            settings=parse_settings(settings or ()),
            skip_bad=skip_bad,
            device=device,
            **reading,
        )
    except KeyboardInterrupt:
        note(f"Interrupted. To resume, run the same command: timm-sattn {shlex.join(sys.argv[1:])}")
        raise
    if is_first_process():
        for run in runs:
            output.print_folds(run)
            output.print_result(run.scores, run.model)
        if runs.comparison:
            output.print_comparison(runs.comparison, out / REPORT)


@app.command("eval", cls=options.Command)
@options.with_data_options
def evaluate(
    model: options.RunnableModel,
    data: options.Data,
    split: Annotated[str | None, Option(help="train, val or test. Default: test.")] = None,
    json: options.Json = False,
    csv: Annotated[
        Path | None, Option(metavar="FILE", help="Write a row for each scored image.")
    ] = None,
    confusion: Annotated[
        Path | None, Option(metavar="FILE", help="Draw the confusion matrix into a .png file.")
    ] = None,
    skip_bad: options.SkipBad = False,
    device: options.Device = None,
    **reading: Any,
) -> None:
    """Score a model on labelled images."""
    scores = timm_sattn.evaluate(
        model,
        data,
        split=split,
        csv=csv,
        confusion=confusion,
        skip_bad=skip_bad,
        device=device,
        **reading,
    )
    output.print_scores(scores, json)


@app.command(cls=options.Command)
def predict(
    model: options.RunnableModel,
    paths: options.Images,
    topk: Annotated[
        int | None,
        Option(help="How many labels to give. Default: 5, or all that a multi-label model finds."),
    ] = None,
    min_precision: Annotated[
        float | None,
        Option(metavar="P", help="Answer 'unsure' so often that this share of the rest is right."),
    ] = None,
    json: options.Json = False,
    csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    device: options.Device = None,
) -> None:
    """Give each image's likeliest labels."""
    if json and csv:
        raise SattnError("Give --json or --csv, not both.")
    classifier = timm_sattn.load(model, device)
    form, most = (
        "json" if json else "csv" if csv else "text",
        classifier.task.most_answers(len(classifier.labels), topk),
    )
    if min_precision is not None:
        note(f"Unsure below a probability of {classifier.threshold(min_precision):g}.")
    results = classifier.stream(paths, topk, min_precision)
    if output.print_predictions(results, form, most, hedged=min_precision is not None):
        raise Exit(1)


@app.command(cls=options.Command)
@options.with_data_options
def audit(
    data: options.Data,
    out: options.Page,
    csv: Annotated[
        Path | None, Option(metavar="FILE", help="Also write a row for each finding.")
    ] = None,
    model: Annotated[
        str | None, Option(help="The backbone whose features judge. Default: ConvNeXt-T.")
    ] = None,
    img_size: options.ImageSize = None,
    skip_bad: options.SkipBad = False,
    device: options.Device = None,
    **reading: Any,
) -> None:
    """Find likely wrong labels, copies, and images that belong to no class."""
    findings = timm_sattn.audit(
        data,
        out,
        csv=csv,
        model=model,
        img_size=img_size,
        skip_bad=skip_bad,
        device=device,
        **reading,
    )
    output.print_findings(findings, out)


@app.command(cls=options.Command)
def embed(
    model: options.Model,
    paths: options.Images,
    out: Annotated[Path, Option(help="The file to write, ending in .npz.")],
    device: options.Device = None,
) -> None:
    """Write each image as the vector that the model's head sees."""
    count, width = timm_sattn.embed(model, paths, out, device=device).embeddings.shape
    print(f"File: {out} ({count:,} x {width:,})")


@app.command(cls=options.Command)
def explain(
    images: options.Images,
    out: Annotated[Path, Option(help="The picture to write, a .png file.")],
    model: Annotated[list[str], Option(help="Repeat it for a column for each model.")],
    method: Annotated[str, Option(help="cam, gradcam or gradcam++.")] = "cam",
    label: Annotated[
        str | None, Option("--class", help="A label or its number. Default: the likeliest.")
    ] = None,
    stage: Annotated[int | None, Option(help="0 to 4 in a ResNet. Default: the last.")] = None,
    attention: Annotated[
        bool, Option("--attention", help="Also show the channel gates and CBAM's spatial mask.")
    ] = False,
    device: options.Device = None,
) -> None:
    """Draw what each model looks at in each image."""
    done = timm_sattn.explain(
        images,
        model,
        out,
        method=method,
        label=label,
        stage=stage,
        attention=attention,
        device=device,
    )
    print(f"Picture: {done.file}")


@app.command(cls=options.Command)
def compare(
    runs: Annotated[list[Path], Argument(help="Run folders, or folders of them.")],
    out: options.Page,
    baseline: Annotated[
        str | None, Option(help="The row to test the others against. Default: a plain model.")
    ] = None,
) -> None:
    """Say whether models differ by more than noise, in a table and on a page."""
    output.print_comparison(timm_sattn.compare(runs, out, baseline=baseline), out)


@app.command(cls=options.Command)
@options.with_data_options
def export(
    model: options.Model,
    out: Annotated[Path, Option(help="The file to write, ending in .onnx.")],
    int8: Annotated[
        str | None, Option(metavar="DATA", help="Quantise, calibrated on these training images.")
    ] = None,
    skip_bad: options.SkipBad = False,
    **reading: Any,
) -> None:
    """Write a model as ONNX, and check it against PyTorch."""
    output.print_export(timm_sattn.export(model, out, int8=int8, skip_bad=skip_bad, **reading))


@app.command(cls=options.Command)
def publish(
    model: options.Model,
    repo: Annotated[str, Option(metavar="OWNER/NAME", help="The Hub repository.")],
    public: options.Public = False,
    dry_run: options.DryRun = None,
) -> None:
    """Upload a model and its card to the Hugging Face Hub."""
    print(timm_sattn.publish(model, repo, public=public, dry_run=dry_run))


@app.command(cls=options.Command)
@options.with_data_options
def prepare(
    data: options.Data,
    out: options.NewFolder,
    train_on_val: Annotated[
        bool, Option("--train-on-val", help="Put the validation images into train.")
    ] = False,
    skip_bad: options.SkipBad = False,
    **reading: Any,
) -> None:
    """Write a data set as the folders that timm's train.py reads, and print the flags for it."""
    done = timm_sattn.prepare(data, out, train_on_val=train_on_val, skip_bad=skip_bad, **reading)
    print(shlex.join(done.flags))


@app.command(cls=options.Command)
@options.with_data_options
def convert(
    checkpoint: Annotated[Path, Argument(help="train.py's model_best.pth.tar or last.pth.tar.")],
    data: Annotated[str, Option(help="The data that it was trained on.")],
    out: options.NewFolder,
    skip_bad: options.SkipBad = False,
    device: options.Device = None,
    **reading: Any,
) -> None:
    """Turn a checkpoint of timm's train.py into a model folder."""
    done = timm_sattn.convert(checkpoint, data, out, skip_bad=skip_bad, device=device, **reading)
    output.print_result(done.scores, done.folder)


@zoo.command("list", cls=options.Command)
def zoo_list() -> None:
    """Show each tag with its accuracy, input size and licence."""
    output.print_zoo(timm_sattn.zoo_list())


@zoo.command("pack", cls=options.Command)
@options.with_data_options
def zoo_pack(
    run: Annotated[Path, Argument(help="A low-rank run, or what 'convert' made of one.")],
    data: Annotated[str, Option(help="The data whose test split scores the packed weights.")],
    tag: Annotated[str | None, Option(help="Default: ft_ and the data set's name.")] = None,
    zoo: Annotated[Path, Option(help="Default: the package's own.", show_default=False)] = ZOO,
    command: Annotated[str | None, Option(help="The command that made the run.")] = None,
    force: Annotated[bool, Option("--force", help="Replace an entry of the same name.")] = False,
    device: options.Device = None,
    **reading: Any,
) -> None:
    """Turn a low-rank run into a delta and a catalogue entry."""
    packed = timm_sattn.zoo_pack(
        run, data, tag=tag, zoo=zoo, command=command, force=force, device=device, **reading
    )
    output.print_zoo([packed])


@zoo.command("publish", cls=options.Command)
def zoo_publish(
    owner: Annotated[str, Option(help="Your user or organisation on the Hub.")],
    public: options.Public = False,
    dry_run: options.DryRun = None,
) -> None:
    """Upload every tag, with full weights, as OWNER/NAME."""
    print("\n".join(timm_sattn.zoo_publish(owner, public=public, dry_run=dry_run)))
