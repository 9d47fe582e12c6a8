import os
import re
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np

import arithjax
from arithjax import backend
from arithjax.cli import main
from arithjax.objectives import single_stack
from arithjax.tasks import resolve
from arithjax.training.learner import Learner

ROOT = Path(__file__).parents[1]
KEY = jax.random.key(0)


def train(spec, workdir, overrides=None, **machine):
    return arithjax.train(arithjax.preset(spec, overrides), workdir, progress=False, **machine)


def learner(spec, overrides=None):
    return Learner(resolve(arithjax.preset(spec, overrides)))


def use_table(kind, monkeypatch):
    """One form of the table path, whatever the device."""
    for name in "CpuTable", "AcceleratorTable":
        monkeypatch.setattr(single_stack, name, kind)


def random_params(shapes, scale=0.3):
    """Unlike initial weights, these have no zero bias or unit scale to hide a fault behind."""
    generator = np.random.default_rng(0)
    return jax.tree.map(
        lambda x: jax.device_put(generator.normal(0, scale, x.shape).astype("f")), shapes
    )


def draw(one, size):
    return backend.jit(lambda: one.source.draw(KEY, size))()


def assert_same(a, b):
    jax.tree.map(np.testing.assert_array_equal, a, b)


def assert_close(a, b, atol=1e-5):
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=atol, rtol=1e-4), a, b)


def without_key_bias(params):
    """A softmax ignores the key bias, so its gradient is rounding noise, which Adam magnifies."""
    flat = jax.tree.leaves_with_path(params)
    return [leaf for path, leaf in flat if [key.key for key in path[-2:]] != ["key", "bias"]]


def contents(folder):
    return {
        path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


def cli(capsys, *arguments):
    """The exit status, output and error output of a command run in this process."""
    status = main([str(argument) for argument in arguments])
    return status, *capsys.readouterr()


def start(*arguments, env=None, **options):
    command = [sys.executable, "-m", "arithjax", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, env=os.environ | (env or {}), **pipes, **options)


def finish(process, status=0):
    output, _ = process.communicate(timeout=400)
    assert process.returncode == status, output
    return output


def wait_until(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline
        time.sleep(0.002)


def code_blocks(page, language="python"):
    """A manual page's code, at the tiny scale."""
    blocks = re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)
    return [block.replace("quick", "tiny") for block in blocks]
