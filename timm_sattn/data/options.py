"""The options that every command takes with DATA."""

from typing import TypedDict


class DataOptions(TypedDict, total=False):
    #: Aircraft's labels: variant, family or manufacturer.
    level: str | None
    #: A table's column, or else a regular expression for the images' paths.
    group: str | None
