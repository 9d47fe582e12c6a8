"""The local learning coefficient (Lau et al. 2023), from chains of Langevin dynamics."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, PRNGKeyArray
from numpy.typing import NDArray

from arithjax import Run
from arithjax.tasks import Problems
from arithjax.toolkit import (
    POSITIVE,
    MakePanels,
    Panel,
    Record,
    WithSize,
    draw_panel,
    each_seed,
    nth_line,
    option,
    records,
    select,
    trained_weights,
)

# A trace is kept as the means of so many stretches. The first half of them is burn-in.
_STRETCHES = 20
# A chain has settled if its last two quarters differ by less than this share, or by noise.
_DRIFT, _STANDARD_ERRORS = 0.1, 3
# Along a flat direction, a chain's spread takes 1 / (step_size * gamma) draws to build up.
_RELAXATIONS_IN_BURN_IN = 2
_MOST_TRACED_STEPS = 6


class Dynamics(NamedTuple):
    step_size: Any
    nbeta: Any
    gamma: Any


@dataclass(frozen=True)
class Chains:
    """One seed's chains: at each draw, how far the loss on a batch is above the checkpoint's."""

    run: Run
    chains: int
    draws: int
    batch_size: int

    def __call__(
        self, params: Any, problems: Problems, seed: Array, dynamics: Dynamics
    ) -> Float[Array, "chain draw"]:
        centre, params_of = trained_weights(self.run.config, params)
        step_size, nbeta, gamma = dynamics

        def loss(weights: Array, key: PRNGKeyArray) -> Array:
            rows = jax.random.randint(key, (self.batch_size,), 0, problems.size)
            batch = problems.take(rows) if self.batch_size < problems.size else problems
            return self.run.loss(params_of(weights), batch)

        def draw(weights: Array, key: PRNGKeyArray) -> tuple[Array, Array]:
            batch_key, noise_key = jax.random.split(key)
            value, gradient = jax.value_and_grad(loss)(weights, batch_key)
            pull = nbeta * gradient + gamma * (weights - centre)
            noise = step_size**0.5 * jax.random.normal(noise_key, weights.shape)
            # On the same batch, or the difference would depend on which masks each has.
            return weights - step_size / 2 * pull + noise, value - loss(centre, batch_key)

        def chain(key: PRNGKeyArray) -> Array:
            return jax.lax.scan(draw, centre, jax.random.split(key, self.draws))[1]

        key = jax.random.fold_in(jax.random.key(0, impl="threefry2x32"), seed)
        return jax.vmap(chain)(jax.random.split(key, self.chains))


def has_settled(trace: NDArray[np.float64]) -> bool:
    """`trace` has the stretches' means, less the loss at the start."""
    if not np.isfinite(trace).all():
        return False
    quarters = trace[len(trace) // 2 :].reshape(2, -1)
    noise = (quarters.var(axis=1, ddof=1).sum() / quarters.shape[1]) ** 0.5
    drift, level = abs(np.subtract(*quarters.mean(axis=1))), quarters.mean()
    # One that ends below its start has left it: that was no minimum.
    return bool(
        level > 0 and drift <= max(_DRIFT * level, min(_STANDARD_ERRORS * noise, level / 2))
    )


class LearningCoefficient(WithSize):
    """the local learning coefficient"""

    name = "learning_coefficient"
    bounds: ClassVar = {"trace": (-np.inf, np.inf), "*": POSITIVE}
    unprinted = ("trace",)
    costly = True

    step_size: float = option(1e-4, "of Langevin dynamics (default: 1e-4)", 1e-12, 10)
    nbeta: float = option(30.0, "its inverse temperature (default: 30)", 1e-6, 1e9)
    gamma: float = option(300.0, "its pull towards the checkpoint (default: 300)", 1e-6, 1e9)
    chains: int = option(4, "how many chains a seed (default: 4)", 1, 1000)
    draws: int = option(400, "how many draws a chain (default: 400)", _STRETCHES, 1_000_000)
    batch_size: int = option(128, "problems in a draw or a step (default: 128)", 1, 1_000_000)

    def measure(self, run: Run, step: int) -> list[Record]:
        stretches = np.array_split(np.arange(self.draws), _STRETCHES)
        is_long = self.step_size * self.gamma * self.draws / 2 >= _RELAXATIONS_IN_BURN_IN

        def one_seed(losses: NDArray) -> Iterator[Record]:
            rises = self.nbeta * losses.astype(float)
            traces = np.stack([rises[:, draws].mean(axis=1) for draws in stretches], axis=1)
            settled = [is_long and has_settled(trace) for trace in traces]
            yield from records({"unsettled_chains": settled.count(False)})
            if any(settled):
                yield from records({self.name: rises[settled, self.draws // 2 :].mean()})
            for chain, stretch in np.argwhere(np.isfinite(traces)):
                where = {"chain": chain, "draw": stretches[stretch][-1] + 1}
                yield from records({"trace": traces[chain, stretch]}, where)

        chains = Chains(run, self.chains, self.draws, self.batch_size)
        dynamics = Dynamics(*np.array([[self.step_size], [self.nbeta], [self.gamma]], np.float32))
        given = self.samples(run).training_batch, np.array(run.seeds, np.int32), dynamics
        return each_seed(run, step, one_seed, run.map_seeds(chains, *given, step=step))

    def draw(self, table: pd.DataFrame, panels: MakePanels) -> None:
        estimates, traces = panels(2)
        if len(select(table, self.name)):
            draw_panel(estimates, table, Panel("local learning coefficient", (self.name,)))
        else:
            estimates.set_axis_off()
        steps = np.unique(table["step"])
        shown = np.unique(np.linspace(0, len(steps) - 1, _MOST_TRACED_STEPS).round().astype(int))
        for index, step in enumerate(steps[shown], 1):
            rows = table[(table["metric"] == "trace") & (table["step"] == step)]
            label: str | None = f"chains at step {step:,}"
            for _, chain in rows.groupby(["seed", "chain"]) if len(rows) else ():
                points = chain.sort_values("draw")[["draw", "value"]].to_numpy(float).T
                traces.plot(*points, color=nth_line(index).color, lw=0.7, label=label)
                label = None
        traces.set(xlabel="draw", ylabel="nbeta times the rise in loss")

    def findings(self, table: pd.DataFrame) -> list[str]:
        count = select(table, "unsettled_chains")["value"].sum()
        said = (
            f"{count:.0f} chain(s) did not settle above their start, and give no number. "
            "Try more draws, or another step_size."
        )
        return [said] if count else []
