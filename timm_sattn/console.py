"""Notes and progress bars. Both go to standard error, and only from the first process."""

import os
import sys
import time

from tqdm import std
from tqdm.auto import tqdm


def is_first_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def note(text: str) -> None:
    if is_first_process():
        tqdm.write(text, file=sys.stderr)


class _LogLines(std.tqdm):
    """Progress for a log file: a line now and then, and no redrawing."""

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None:
            print(self, file=sys.stderr)

    def clear(self, nolock: bool = False) -> None:
        """A line stays."""

    def refresh(self, nolock: bool = False, lock_args: object = None) -> None:
        """A note redraws every bar, which here would repeat the line."""
        if time.time() - self.last_print_t >= self.mininterval:
            self.display()

    def close(self) -> None:
        self.disable = True


def progress(title: str, total: int | None, done: int = 0) -> std.tqdm:
    """A count of images, with a time estimate. It stays hidden for short jobs."""
    live = sys.stderr.isatty() or "ipykernel" in sys.modules
    return (tqdm if live else _LogLines)(
        desc=title,
        total=total,
        initial=done,
        unit="img",
        file=sys.stderr,
        disable=not is_first_process(),
        leave=False,
        delay=2,
        mininterval=0.2 if live else 20,
        miniters=1,
        smoothing=0.1,
    )
