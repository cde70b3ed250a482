"""The arguments and options that several commands share."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

from timm_sattn.errors import SattnError

Data = Annotated[
    str,
    Argument(
        help="A folder, a CSV or Parquet file, a zip or tar, hf-datasets:OWNER/NAME, or cifar10, "
        "cifar100, aircraft, digits, mnist, mnist-translated, "
        "mnist-cluttered or mnist-strings."
    ),
]
Model = Annotated[str, Argument(help="A timm name, a model or run folder, or hf-hub:OWNER/NAME.")]
RunnableModel = Annotated[
    str, Argument(help="A timm name, a model or run folder, hf-hub:OWNER/NAME or an .onnx file.")
]
SkipBad = Annotated[bool, Option("--skip-bad", help="Leave out unreadable images, with a count.")]
Device = Annotated[
    str | None, Option(help="Such as cpu or cuda:1. Default: a GPU if there is one.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Page = Annotated[Path, Option(help="The page to write, an .html file.")]
ImageSize = Annotated[
    int | None, Option(help="The input's side in pixels. Default: from the images' size.")
]
NewFolder = Annotated[Path, Option(help="A new or empty folder.")]
Public = Annotated[bool, Option("--public", help="Let everyone see it. Default: private.")]
DryRun = Annotated[
    Path | None, Option(metavar="DIR", help="Write what would be sent here, and send nothing.")
]
Images = Annotated[list[Path], Argument(help="Image files, or folders of them.")]

Level = Annotated[str | None, Option(help="Aircraft's labels: variant, family or manufacturer.")]
Group = Annotated[
    str | None,
    Option(metavar="COLUMN|REGEX", help="What keeps related images on one side. Default: 'group'."),
]
Multilabel = Annotated[
    str | None, Option(metavar="SEP", help="Labels such as cat;fox, or repeated rows, add up.")
]
SingleLabel = Annotated[
    bool, Option("--single-label", help="A label such as cat;fox is one class.")
]
Strings = Annotated[
    bool, Option("--sequence", help="A label such as 007 is a string, read symbol by symbol.")
]
LabelColumn = Annotated[
    list[str] | None, Option(metavar="NAME", help="The labels' column. Repeat it for 0/1 columns.")
]
PathColumn = Annotated[
    str | None, Option(metavar="NAME", help="The column of the images, their paths or their ids.")
]
SplitColumn = Annotated[
    str | None, Option(metavar="NAME", help="The column that says train, val or test.")
]
ImageFolder = Annotated[
    Path | None, Option(metavar="DIR", help="Where a table's images are. Default: beside it.")
]
#: The flag for each of `DataOptions`, and its default.
_DATA_OPTIONS = {
    "level": (Level, None),
    "group": (Group, None),
    "multilabel": (Multilabel, None),
    "single_label": (SingleLabel, False),
    "sequence": (Strings, False),
    "label_column": (LabelColumn, None),
    "path_column": (PathColumn, None),
    "split_column": (SplitColumn, None),
    "images": (ImageFolder, None),
}


def with_data_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the options of DATA in place of the command's last parameter, `**reading`."""
    signature = inspect.signature(command)
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind)
        for name, (kind, default) in _DATA_OPTIONS.items()
    ]
    own = list(signature.parameters.values())[:-1]
    command.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
    return command


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """The last of two values for one option would win without a word."""
        given = self.make_parser(ctx).parse_args(list(args))[2]
        for option in given:
            repeatable = option.multiple or getattr(option, "is_flag", False)
            if given.count(option) > 1 and not repeatable:
                raise SattnError(f"{option.opts[0]} is given twice. Give it once.")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        from timm_sattn import hardware  # It imports torch.

        hardware.keep_freed_memory()
        with hardware.enough_memory("Close other programs, or try another --device."):
            return super().invoke(ctx)
