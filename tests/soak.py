"""Kills a run at random moments, and checks that it ends as if left alone.

python tests/soak.py [KILLS]
"""

import multiprocessing
import random
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

import arithjax
from arithjax.cli import main

# Forked from a server that has done the imports, which are most of a short process's life.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["arithjax.run", "arithjax.reporting.tables"])


def start(workdir, steps):
    schedule = "--config.checkpoint.every=10", f"--config.train.steps={steps}"
    command = "train", "--config=c2_resampled:mdm,tiny", *schedule, f"--workdir={workdir}"
    process = PROCESSES.Process(target=main, args=([*command, "--quiet"],))
    process.start()
    return process


def wait_for_a_write(path, process):
    began = time.time()
    while not path.exists() or path.stat().st_mtime <= began:
        assert process.is_alive()
        time.sleep(0.002)


def soak(folder, kills):
    killed, straight, steps = folder / "killed", folder / "straight", 20 * kills
    generator, mid_save = random.Random(0), 0
    for _ in range(kills):
        process = start(killed, steps)
        # The log is written once as the run is claimed, and again once training is under way.
        for _ in range(1 if generator.random() < 0.2 else 2):
            wait_for_a_write(killed / "metrics.csv", process)
        time.sleep(generator.uniform(0, 0.8))
        process.kill()
        process.join()
        assert process.exitcode == -9
        mid_save += any(killed.rglob("*.partial"))
    reached = arithjax.load(killed).steps[-1]
    for process in [start(workdir, steps) for workdir in (killed, straight)]:
        process.join()

    ours, reference = arithjax.load(killed), arithjax.load(straight)
    assert ours.steps == reference.steps
    assert ours.steps[-1] == steps
    for step in ours.steps:
        jax.tree.map(np.testing.assert_array_equal, ours.params(step), reference.params(step))
    assert (killed / "metrics.csv").read_bytes() == (straight / "metrics.csv").read_bytes()
    print(f"{kills} kills by step {reached}, {mid_save} of them mid-save: ", end="")
    print(f"all {len(ours.steps)} checkpoints and metrics.csv are identical.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        soak(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 50)
