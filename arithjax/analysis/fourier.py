"""Modular addition's Fourier circuit and its progress measures (Nanda et al. 2023)."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import ClassVar, NamedTuple

import jax
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import logsumexp

from arithjax import Analysis, Run, Task
from arithjax.errors import NotEnoughData
from arithjax.tasks import Problems, among
from arithjax.toolkit import (
    POSITIVE,
    SHARE,
    MakePanels,
    OutputStack,
    Record,
    Samples,
    each_seed,
    heat_map,
    last_layer,
    last_step,
    nth_line,
    option,
    records,
    seed_lines,
    select,
    step_axis,
)

# A key frequency's power is above both. A trained model's median can be all but zero.
_TIMES_THE_MEDIAN, _TIMES_FLAT = 3, 0.5
# In the logits, its amplitude is so many standard errors, and its power this share of a flat one.
_STANDARD_ERRORS, _LEAST_IN_LOGITS = 5, 0.1
_MOST_DRAWN = 30
_LOSSES = ("training_loss", "held_out_loss", "restricted_loss", "excluded_loss", "loss")


class Spectrum(NamedTuple):
    """Each frequency's share of power, from 1; and those that stand out from chance."""

    shares: NDArray[np.float64]
    keys: NDArray[np.intp]


def power_shares(weights: NDArray) -> NDArray[np.float64]:
    """For weights (anything, residue): the share of each frequency from 1, without the constant."""
    modulus = weights.shape[1]
    power = np.square(abs(np.fft.fft(weights.astype(float)))).sum(axis=0)[1:]
    frequency = np.minimum(np.arange(1, modulus), np.arange(1, modulus)[::-1])
    return np.bincount(frequency, power)[1:] / (power.sum() or 1)


def key_part(logits: NDArray, frequencies: NDArray) -> NDArray[np.float64]:
    """The projection of logits (a, b, c) on cos and sin of w(a + b), for each c."""
    modulus = len(logits)
    a, b = np.indices((modulus, modulus), sparse=True)
    # Means along the lines of equal a + b, which is all that those waves see.
    spectrum = np.fft.rfft(logits[a, (b - a) % modulus].mean(axis=0), axis=0)
    spectrum[~np.isin(np.arange(len(spectrum)), frequencies)] = 0
    return np.fft.irfft(spectrum, modulus, axis=0)[(a + b) % modulus]


def explained_variance(logits: NDArray, frequencies: NDArray) -> float:
    """The share of the centred logits' variance that the terms cos(w(a + b - c)) explain."""
    modulus = len(logits)
    a, b, c = np.ogrid[:modulus, :modulus, :modulus]
    centred = logits - logits.mean(axis=2, keepdims=True)
    by_offset = np.bincount(((a + b - c) % modulus).ravel(), centred.ravel()) / modulus**2
    waves = np.cos(2 * np.pi * np.outer(frequencies, np.arange(modulus)) / modulus)
    explained = (np.square(waves @ by_offset) / np.square(waves).sum(axis=1)).sum() / modulus
    return float(explained / (np.square(centred).mean() or 1))


def losses(logits: NDArray) -> NDArray[np.float64]:
    """Each pair's cross-entropy, exact even where it is tiny."""
    a, b, c = np.ix_(*map(range, logits.shape))
    right = (a + b) % len(logits) == c
    others = logsumexp(np.where(right, -np.inf, logits), axis=2)
    return np.logaddexp(0, others - logits.sum(axis=2, where=right))


def of_weights(weights: NDArray) -> Spectrum:
    """Random weights have a flat spectrum, at any modulus."""
    shares = power_shares(weights)
    least = max(_TIMES_THE_MEDIAN * np.median(shares), _TIMES_FLAT / len(shares))
    return Spectrum(shares, np.flatnonzero(shares > least) + 1)


def of_logits(logits: NDArray, pairs: NDArray[np.bool_]) -> Spectrum:
    """By the amplitude of cos(w(a + b - c)) on some `pairs`. A model may use every frequency
    alike, so each is tested against zero, and not against the others."""
    modulus = len(logits)
    a, b, offset = np.ogrid[:modulus, :modulus, :modulus]
    by_offset = logits[a, b, (a + b - offset) % modulus].reshape(-1, modulus)[pairs]
    amplitudes = np.fft.rfft(by_offset).real[:, 1:]
    mean, error = amplitudes.mean(axis=0), amplitudes.std(axis=0) / len(amplitudes) ** 0.5
    shares = np.square(mean) / (np.square(mean).sum() or 1)
    is_key = (mean > _STANDARD_ERRORS * error) & (shares > _LEAST_IN_LOGITS / len(shares))
    return Spectrum(shares, np.flatnonzero(is_key) + 1)


class Fourier(Analysis):
    """key frequencies, restricted and excluded loss"""

    name = "fourier"
    task = ("modular", "modular_addition")
    takes_problems = False
    unprinted = ("power_share", "key_frequency")
    bounds: ClassVar = {"power_share": SHARE, "explained_variance": SHARE, "*": POSITIVE}
    held_out = ("held_out_loss",)
    chance: ClassVar = {"key_frequencies": 0, "explained_variance": 0}

    key_share: float | None = option(
        None, "the share of power above which a frequency is key (default: by the spectrum)", 0, 1
    )

    def measure(self, run: Run, step: int) -> list[Record]:
        samples = self._samples(run)
        _, trained, tested = samples.once(_pairs)
        outputs = _logits(samples, step)

        def one_seed(index: int, key_step: int, spectrum: Spectrum) -> Iterator[Record]:
            logits, (key_shares, keys) = outputs[index].astype(float), key_spectra[key_step][index]
            if self.key_share is not None:
                keys = np.flatnonzero(key_shares > self.key_share) + 1
            part, own = key_part(logits, keys), losses(logits).ravel()
            metrics = {
                "key_frequencies": len(keys),
                "key_step": key_step,
                "explained_variance": explained_variance(logits, keys),
                "restricted_loss": losses(part + logits.mean(axis=(0, 1))).mean(),
                "loss": own.mean(),
            }
            if trained[index].any():
                metrics["excluded_loss"] = losses(logits - part).ravel()[trained[index]].mean()
                metrics["training_loss"] = own[trained[index]].mean()
            if tested[index].any():
                metrics["held_out_loss"] = own[tested[index]].mean()
            yield from records(metrics)
            for frequency, share in enumerate(spectrum.shares, 1):
                key = {"key_frequency": frequency} if frequency in keys else {}
                yield from records({"power_share": share} | key, {"frequency": frequency})

        key_steps = [max(last, step) for last in samples.once(_last_healthy_steps)]
        key_spectra = {x: samples.once(_spectra, x) for x in {step, *key_steps}}
        return each_seed(run, step, one_seed, range(len(run.seeds)), key_steps, key_spectra[step])

    def draw(self, table: pd.DataFrame, panels: MakePanels) -> None:
        spectra, measures = panels(2, height=4.2)
        shares = select(last_step(table), "power_share")
        shares = shares[shares["seed"].isin(shares["seed"].unique()[:_MOST_DRAWN])]
        image = heat_map(spectra, shares, "seed", "frequency", cmap="Blues", vmin=0)
        spectra.figure.colorbar(image, label="share of power")
        if table["step"].nunique() > 1:
            for index, metric in enumerate(_LOSSES):
                if len(rows := select(table, metric)):
                    seed_lines(measures, rows, metric.replace("_", " "), nth_line(index))
            step_axis(measures)
        else:
            rows = table[table["metric"].isin(_LOSSES)]
            names = rows["metric"].str.removesuffix("_loss")
            measures.plot(names, rows["value"], "o", alpha=0.6, label="a seed")
        measures.set(ylabel="loss", yscale="log")

    @functools.cached_property
    def _samples(self) -> Callable[[Run], Samples]:
        return functools.cache(functools.partial(Samples, slot=0))


def _pairs(samples: Samples) -> tuple[Problems, NDArray[np.bool_], NDArray[np.bool_]]:
    """All pairs; and by seed, those known to be trained on, and those that are held out."""
    run, task, lineage = samples.run, samples.task, samples.run.lineage
    assert isinstance(task, Task)
    operands = list(itertools.product(range(task.base), repeat=2))
    if list(task.operands()) != [range(task.base)] * 2 or any(
        task.answer(a, b) != (a + b) % task.base for a, b in operands
    ):
        raise NotEnoughData("fourier is for (a + b) mod p, with one token a residue.")
    met = lineage.trained_on(pairs := task.encode(operands))
    tested = among(pairs.prompt, run.held_out.prompt) & ~met & lineage.holds_out[:, None]
    own = lineage.split.trained_on(pairs, run.seeds) if lineage.ancestors else met
    return pairs, own, tested


def _logits(samples: Samples, step: int) -> NDArray[np.float32]:
    """(seed, a, b, c)."""
    pairs = samples.once(_pairs)[0]
    modulus = round(pairs.size**0.5)
    found = samples.activations(pairs, last_layer(samples.run, "logits"), step)
    return found[..., :modulus].reshape(-1, modulus, modulus, modulus)


def _spectra(samples: Samples, step: int) -> list[Spectrum]:
    """Those of each seed's map from the last MLP's neurons to the logits; or where a model has
    none, of its logits on the pairs that it cannot have memorised."""
    run, (pairs, trained, _) = samples.run, samples.once(_pairs)
    with contextlib.suppress(NotEnoughData):
        stack, modulus = OutputStack.of(run), round(pairs.size**0.5)
        weights, maps = stack.weights(run.params(step)), []
        for index in range(len(run.seeds)):
            maps.append(stack.neurons_to_logits(jax.tree.map(lambda x, i=index: x[i], weights)))
        return [of_weights(own[:, :modulus]) for own in maps]
    logits = np.nan_to_num(_logits(samples, step), posinf=0, neginf=0)
    return [
        of_logits(x.astype(float), ~own | own.all()) for x, own in zip(logits, trained, strict=True)
    ]


def _last_healthy_steps(samples: Samples) -> list[int]:
    """Each seed's last checkpoint before it diverged, if it did."""
    run, last = samples.run, samples.run.checkpoint()
    diverged, steps = run.diverged, run.steps
    ends = (min(diverged.get(seed, last + 1), last + 1) for seed in run.seeds)
    return [max((step for step in steps if step < end), default=0) for end in ends]
