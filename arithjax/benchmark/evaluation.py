"""What evaluation costs on long sequences: beside PyTorch, and as a share of a run."""

import functools
import statistics
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np

from arithjax import host
from arithjax.benchmark import contest
from arithjax.benchmark.ours import fresh_ensemble
from arithjax.benchmark.workers import Setup
from arithjax.config import Config
from arithjax.errors import ArithjaxError
from arithjax.training.ensemble import QUICK_STEPS, Ensemble

# Past this step, an ensemble takes its tuned programs.
_STEP = QUICK_STEPS + 1
# This bias outweighs any initial logit.
_WINNING_BIAS = 20.0


def entries(config: Config, platform: str, *, peers: bool) -> list[contest.Entry]:
    """The contenders for one evaluation, which takes the place of a step."""
    ours = functools.partial(_our_evaluation, config)
    listed = [contest.Entry(contest.TUNED, contest.TUNED, [ours], len(config.seeds), 1)]
    cores = host.cpu_count()
    for processes in contest.process_counts(platform) if peers else ():
        setup: Setup = functools.partial(_peer_evaluation, config, cores // processes)
        name = "plain PyTorch, a process a core" if processes > 1 else "plain PyTorch"
        listed.append(contest.Entry(name, contest.BEST_PEER, [setup] * processes, processes, 1))
    return listed


def share(config: Config, steps: int, rounds: int) -> dict[str, Any]:
    """Evaluation's share of a run whose model answers rightly, and so is decoded to the end.

    The task's answer must be constant. Each of `rounds` times `steps` steps and one evaluation.
    """
    ensemble = fresh_ensemble(config)
    (params,) = ensemble.initial_params()
    params["unembed"]["bias"][:, config.task.token_spec.vocabulary["0"]] = _WINNING_BIAS
    ensemble.load([params])
    _require_right_answers(ensemble)

    def median_seconds(action: Callable[[], object]) -> float:
        return statistics.median(timeit.repeat(action, number=1, repeat=rounds))

    evaluation = median_seconds(lambda: ensemble.evaluate(_STEP))
    ensemble.advance(_STEP, _STEP + 1)
    step = median_seconds(lambda: ensemble.advance(_STEP, _STEP + steps)) / steps
    return {
        "objective": config.objective.name,
        "seeds": len(config.seeds),
        "eval.every": config.eval_every,
        "eval.size": config.eval_size,
        "step s": step,
        "evaluation s": evaluation,
        "evaluation %": 100 * evaluation / (evaluation + config.eval_every * step),
    }


def _require_right_answers(ensemble: Ensemble) -> None:
    (metrics,) = ensemble.evaluate(_STEP)
    for name in "train_accuracy", "held_out_accuracy":
        solved, problems = np.transpose(metrics[name])
        if (solved != problems).any():
            raise ArithjaxError(f"The model's {name} is below 1, so this is not the worst case.")


def _our_evaluation(config: Config) -> Callable[[int], None]:
    ensemble = fresh_ensemble(config)

    def evaluate(times: int) -> None:
        for _ in range(times):
            ensemble.evaluate(_STEP)

    return evaluate


def _peer_evaluation(config: Config, threads: int) -> Callable[[int], None]:
    from arithjax.benchmark import peer_evaluation

    return peer_evaluation.setup(config, threads)
