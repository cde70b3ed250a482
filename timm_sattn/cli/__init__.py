"""The command line. A command parses, calls one workflow and prints."""

import io
import sys

from timm_sattn.cli.commands import app
from timm_sattn.errors import SattnError


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Files and pipes get UTF-8 under every locale; a terminal gets what it can show.
            if stream.isatty():
                stream.reconfigure(errors="backslashreplace")
            else:
                stream.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        app(prog_name="timm-sattn")
    except (SattnError, OSError) as error:
        sys.exit(f"Error: {error}")
