"""The `hepacs` command within the test's own process, where it costs no start-up."""

import io
import sys
from contextlib import redirect_stderr, redirect_stdout
from unittest.mock import patch

from hepacs.cli.main import main


def hepacs_here(*arguments, status=0):
    """Gives all that it printed."""
    printed, ended = io.StringIO(), 0
    with (
        patch.object(sys, "argv", ["hepacs", *map(str, arguments)]),
        redirect_stdout(printed),
        redirect_stderr(printed),
    ):
        try:
            main()
        except SystemExit as stop:
            ended = stop.code or 0
    assert ended == status, printed.getvalue()
    return printed.getvalue()
