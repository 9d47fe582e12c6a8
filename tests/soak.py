"""Kills a run at random moments, and checks that it ends as if left alone.

python tests/soak.py [KILLS]
"""

import random
import sys
import tempfile
import time
from pathlib import Path

from helpers import assert_same, finish, start, wait_until

import arithjax


def command(workdir, steps):
    schedule = "--config.checkpoint.every=10", f"--config.train.steps={steps}"
    return "train", "--config=c2_resampled:mdm,tiny", *schedule, f"--workdir={workdir}"


def soak(folder, kills):
    killed, straight, steps = folder / "killed", folder / "straight", 30 * kills
    generator, mid_save = random.Random(0), 0
    for _ in range(kills):
        began, log = time.time(), killed / "metrics.csv"
        process = start(*command(killed, steps))
        # Most of a process's life is imports, so the clock starts once it touches the run.
        wait_until(lambda t=began, log=log: log.exists() and log.stat().st_mtime > t, process)
        if generator.random() < 0.8:
            touched = log.stat().st_mtime
            wait_until(lambda t=touched, log=log: log.stat().st_mtime > t, process)
        time.sleep(generator.uniform(0, 0.3))
        process.kill()
        finish(process, -9)
        mid_save += any(killed.rglob("*.partial"))
    reached = arithjax.load(killed).steps[-1]
    for workdir in killed, straight:
        finish(start(*command(workdir, steps)))

    ours, reference = arithjax.load(killed), arithjax.load(straight)
    assert ours.steps == reference.steps
    for step in ours.steps:
        assert_same(ours.params(step), reference.params(step))
    assert (killed / "metrics.csv").read_bytes() == (straight / "metrics.csv").read_bytes()
    print(f"{kills} kills by step {reached}, {mid_save} of them mid-save: ", end="")
    print(f"all {len(ours.steps)} checkpoints and metrics.csv are identical.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        soak(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 50)
