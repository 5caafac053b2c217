"""Runs the CLI in the test process, which avoids the import time of a subprocess."""

import io
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from unittest.mock import patch

import pytest

from bookdim_pipeline.cli.main import main


def invoke_cli(*arguments, text=True):
    """Return the exit status and output of `bookdim ARGUMENTS`. Without `text`, stdout is bytes."""
    argv = ["bookdim", *map(str, arguments)]
    stdout = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
    stderr = io.StringIO()
    with (
        patch.object(sys, "argv", argv),
        patch.dict(os.environ),
        redirect_stdout(stdout),
        redirect_stderr(stderr),
        pytest.raises(SystemExit) as exit_info,
    ):
        main()
    status = exit_info.value.code
    if isinstance(status, str):  # The interpreter prints such a status, and exits with 1.
        print(status, file=stderr)
        status = 1
    content = stdout.buffer.getvalue()
    output = content.decode() if text else content
    return subprocess.CompletedProcess(argv, status, output, stderr.getvalue())
