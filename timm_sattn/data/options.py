"""The options that every command takes with DATA."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypedDict

#: A name or a path; a pandas DataFrame; a `datasets.Dataset` or `DatasetDict`; `(images, labels)`.
Data = str | Path | Any


class DataOptions(TypedDict, total=False):
    #: Aircraft's labels: variant, family or manufacturer.
    level: str | None
    #: A table's column, or else a regular expression for the images' paths.
    group: str | None
    #: What separates the classes in a label such as `cat;fox`. Repeated rows then add up too.
    multilabel: str | None
    #: Says that such a label is one class.
    single_label: bool
    #: Says that each character of a label is a symbol to read.
    sequence: bool
    #: A table's column of labels, or its several columns of 0 and 1.
    label_column: str | Sequence[str] | None
    #: A table's columns of images and of splits.
    path_column: str | None
    split_column: str | None
    #: The folder or archive with a table's images, if they do not lie beside it.
    images: str | Path | None


#: The options that say what a label is. A user who gives one overrides all that a model remembers.
LABEL_OPTIONS = {"multilabel", "single_label", "sequence", "label_column"}
#: The options that name a table's columns, beside `group`.
COLUMN_OPTIONS = ("path_column", "label_column", "split_column")


def label_columns(options: DataOptions) -> list[str]:
    titles = options.get("label_column") or ()
    return [titles] if isinstance(titles, str) else list(titles)
