import subprocess
import sys

import pytest

# The function puts the script's globals, and so any open file, in a cycle.
SCRIPT = """
import atexit, gc, sys
atexit.register(lambda: print(gc.get_freeze_count() > 2000))
import arithjax
arithjax.ArithjaxError
def function(): pass
file = open(sys.argv[1], "w")
file.write("kept")
"""


@pytest.mark.parametrize(("ending", "frozen"), [("file.close()", "True"), ("", "False")])
def test_the_exit_skips_collection_unless_a_file_was_left_open(tmp_path, ending, frozen):
    command = sys.executable, "-c", SCRIPT + ending, tmp_path / "file"
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.strip() == frozen
    assert (tmp_path / "file").read_text() == "kept"
