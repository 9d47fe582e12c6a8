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
from arithjax.config import make_config, resolve
from arithjax.config.components import is_shipped, registered
from arithjax.decoders.rule import Rule
from arithjax.ensemble import trees
from arithjax.models.hooks import Hooks
from arithjax.models.network import BoundModel
from arithjax.objectives.decoding import Decoding
from arithjax.training.networks import network_for
from arithjax.training.step import Constants, Trainer

ROOT = Path(__file__).parents[1]
KEY = jax.random.key(0)


def train(spec, workdir, overrides=None, **machine):
    return arithjax.train(arithjax.preset(spec, overrides), workdir, progress=False, **machine)


def planted(spec, workdir, overrides=None, scale=0.3):
    """A run of random weights, for a test that needs no training."""
    config = resolve(make_config(spec, overrides or {}))
    each = jax.tree.map(
        lambda x: np.empty((len(config.seeds), *x.shape)), network_for(config).shapes
    )
    return arithjax.from_params(config, random_params(each, scale), workdir)


def trainer(spec, overrides=None, platform="cpu"):
    """`platform` picks that device's kernels, which any device can run."""
    return Trainer(resolve(arithjax.preset(spec, overrides)), platform)


def loss_of(one, params, batch, **options):
    model = BoundModel(one.network, params, **options)
    return one.config.objective.loss(model, jax.tree.map(jax.numpy.asarray, batch), KEY)


def decode(one, params, prompt, decoder=None):
    objective, model = one.config.objective, BoundModel(one.network, params)
    chosen = objective.decoder(decoder)
    return objective.decode(model, prompt, KEY, Decoding(chosen and Rule.of(chosen)))


def start_state(one, params):
    """One seed's constants, and its state before the first step."""
    trainable, frozen = trees.split(params, one.config.init.freeze)
    constants = Constants(0, one.config.optimizer.hyperparameters(), frozen)
    return constants, backend.jit(lambda x: one.start(x, constants, None, 0)[0].state)(trainable)


def first_moments(packed):
    """Adam's, as a tree like the weights."""
    own = {
        path.partition(":mu:")[2]: x for path, x in packed["optimizer"].items() if ":mu:" in path
    }
    return trees.tree({path.replace(":", "."): x for path, x in own.items()})


# For tests that do not depend on how long an analysis searches or samples.
BRIEF = {
    "edges": {"size": 10},
    "interchange": {"iterations": 2, "dimensions": (1,), "size": 200},
    "learning_coefficient": {"draws": 20, "chains": 1, "batch_size": 8, "size": 32},
    "sampling": {"samples": 2},
    "sharpness": {"size": 16},
}
ALL_BRIEFLY = "analyze", "all", "--iterations=2", "--dimensions=1", "--samples=2"


def shipped(kind):
    """Without those that other tests have defined, or the benchmark's stand-ins for a user's."""
    every = registered(kind).items()
    return {name: x for name, x in every if is_shipped(x) and ".benchmark." not in x.__module__}


def random_params(shapes, scale=0.3):
    """Unlike initial weights, these have no zero bias or unit scale to hide a fault behind."""
    generator = np.random.default_rng(0)
    return jax.tree.map(
        lambda x: jax.device_put(generator.normal(0, scale, x.shape).astype("f")), shapes
    )


def draw(one, size):
    return backend.jit(lambda: one.data.source.draw(KEY, size))()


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


def compare_with_flax(spec, overrides, size=13):
    """Gives the paths that were used. The kernels have a form for each device."""
    plain = trainer(spec, overrides | {"train.fast_path": False})
    params, batch, used = random_params(plain.network.shapes), draw(plain, size), set()
    if overrides.keys() & {"model.init_scale", "model.initializer"}:
        # These settings show only in the initial weights.
        params = plain.network.initializer(0)

    def results(one):
        def loss(params):
            return loss_of(one, params, batch, paths=used, hooks=Hooks(key=KEY))

        return backend.jit(lambda x: (jax.value_and_grad(loss)(x), decode(one, x, batch.prompt)))(
            params
        )

    expected = results(plain)
    assert used.pop() == "the Flax model"
    for platform in "cpu", "gpu":
        assert_close(results(trainer(spec, overrides, platform)), expected)
    return used
