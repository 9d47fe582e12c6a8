import subprocess
import sys

import pytest

# These two libraries have other code for Windows, which cannot run here.
AS_ON_WINDOWS = "import filelock, psutil, sys; sys.modules.update(fcntl=None, resource=None)"


def on_windows(program, folder):
    command = [sys.executable, "-c", f"{AS_ON_WINDOWS}\n{program}"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


@pytest.mark.slow
def test_python_on_windows_is_sent_to_wsl(tmp_path):
    program = """
import arithjax
for name in "train", "load", "sweep", "reproduce", "analyze":
    try:
        getattr(arithjax, name)
    except ImportError as error:
        print(error)
"""
    assert on_windows(program, tmp_path).stdout.count("inside WSL") == 5


@pytest.mark.slow
@pytest.mark.parametrize("command", ["train --config=c2:tiny", "reproduce --study=length"])
def test_a_command_on_windows_gets_one_line_that_names_wsl(command, tmp_path):
    result = on_windows(
        f"from arithjax.cli import main; sys.exit(main({command.split()}))", tmp_path
    )
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert line.startswith("error: ") and "inside WSL" in line
