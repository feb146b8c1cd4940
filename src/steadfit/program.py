"""The process of the `steadfit` command."""

import atexit
import os
import sys
from pathlib import Path


def program(arguments: list[str] | None = None, model: Path | None = None) -> None:
    """After a success it leaves at once: freeing all of torch's objects one by one would take half a second."""

    def leave() -> None:
        if succeeded:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(0)

    succeeded = False
    atexit.register(leave)  # before any library is imported, so that it runs after their own
    from steadfit.cli import main

    main(arguments, model)
    succeeded = True
