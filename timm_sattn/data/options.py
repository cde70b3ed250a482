"""The options that every command takes with DATA."""

from collections.abc import Sequence
from typing import TypedDict


class DataOptions(TypedDict, total=False):
    #: Aircraft's labels: variant, family or manufacturer.
    level: str | None
    #: A table's column, or else a regular expression for the images' paths.
    group: str | None
    #: What separates the classes in a label such as `cat;fox`. Repeated rows then add up too.
    multilabel: str | None
    #: Says that such a label is one class.
    single_label: bool
    #: A table's column of labels, or its several columns of 0 and 1.
    label_column: str | Sequence[str] | None


#: The options that say what a label is. A user who gives one overrides all that a model remembers.
LABEL_OPTIONS = {"multilabel", "single_label", "label_column"}
