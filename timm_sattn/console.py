"""Notes and progress bars. Both go to standard error, and only from the first process."""

import os
import sys

from tqdm.auto import tqdm


def _silent() -> bool:
    return os.environ.get("RANK", "0") != "0"


def note(text: str) -> None:
    if not _silent():
        tqdm.write(text, file=sys.stderr)


def progress(title: str, total: int, unit: str = "img", done: int = 0) -> tqdm:
    """A bar with a time estimate. It stays hidden for short jobs, and is sparing in a log file."""
    return tqdm(
        desc=title,
        total=total,
        initial=done,
        unit=unit,
        file=sys.stderr,
        disable=_silent(),
        leave=False,
        delay=2,
        mininterval=0.2 if sys.stderr.isatty() else 15,
        maxinterval=60,
        smoothing=0.05,
    )
