"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Data = Annotated[str, Argument(help="cifar10, cifar100, aircraft, digits, a folder or a CSV file.")]
Model = Annotated[str, Argument(help="A timm name, a model or run folder, or hf-hub:OWNER/NAME.")]
RunnableModel = Annotated[
    str, Argument(help="A timm name, a model or run folder, hf-hub:OWNER/NAME or an .onnx file.")
]
Level = Annotated[str | None, Option(help="Aircraft's labels: variant, family or manufacturer.")]
SkipBad = Annotated[bool, Option("--skip-bad", help="Leave out unreadable images, with a count.")]
Device = Annotated[
    str | None, Option(help="Such as cpu or cuda:1. Default: a GPU if there is one.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
NewFolder = Annotated[Path, Option(help="A new or empty folder.")]
Public = Annotated[bool, Option("--public", help="Let everyone see it. Default: private.")]
DryRun = Annotated[
    Path | None, Option(metavar="DIR", help="Write what would be sent here, and send nothing.")
]
