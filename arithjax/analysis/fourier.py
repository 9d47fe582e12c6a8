"""Modular addition's Fourier circuit and its progress measures (Nanda et al. 2023)."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from arithjax.analysis import shipped
from arithjax.analysis.samples import Samples
from arithjax.analysis.seeds import Record, each_seed, records
from arithjax.analysis.sites import last_layer, output_stack
from arithjax.errors import NotEnoughData
from arithjax.tasks import Problems
from arithjax.tasks.tokens import among

# A key frequency's power is above both. A trained model's median can be all but zero.
_TIMES_THE_MEDIAN, _TIMES_FLAT = 3, 0.5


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


def key_frequencies(shares: NDArray, least_share: float | None = None) -> NDArray[np.intp]:
    """By default those that stand out from the flat spectrum of random weights, at any modulus."""
    if least_share is None:
        least_share = max(_TIMES_THE_MEDIAN * np.median(shares), _TIMES_FLAT / len(shares))
    return np.flatnonzero(shares > least_share) + 1


def measure(options: shipped.Fourier, samples: Samples, step: int) -> list[Record]:
    run, modulus = samples.run, samples.task.base
    pairs, trained, tested = _pairs(samples)
    site = last_layer(run, "logits")
    outputs = run.activations(pairs, site, step, digit=1, answer_input=samples.answer_input)[site]

    def one_seed(index: int, key_step: int) -> Iterator[Record]:
        logits = outputs[index, :, :modulus].astype(float).reshape((modulus,) * 3)
        keys = key_frequencies(key_spectra[key_step][index], options.key_share)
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
        for frequency, share in enumerate(spectra[index], 1):
            key = {"key_frequency": frequency} if frequency in keys else {}
            yield from records({"power_share": share} | key, {"frequency": frequency})

    key_steps = [max(last, step) for last in _last_healthy_steps(samples)]
    spectra, key_spectra = (
        _spectra(samples, step),
        {x: _spectra(samples, x) for x in set(key_steps)},
    )
    return each_seed(run, step, one_seed, range(len(run.seeds)), key_steps)


@functools.lru_cache(maxsize=1)
def _pairs(samples: Samples) -> tuple[Problems, NDArray[np.bool_], NDArray[np.bool_]]:
    """All pairs; and by seed, those known to be trained on, and those that are held out."""
    run, task, modulus = samples.run, samples.task, samples.task.base
    operands = list(itertools.product(range(modulus), repeat=2))
    if list(task.operands()) != [range(modulus)] * 2 or any(
        task.answer(a, b) != (a + b) % modulus for a, b in operands
    ):
        raise NotEnoughData("fourier is for (a + b) mod p, with one token a residue.")
    pairs, lineage = task.encode(operands), run.lineage
    met = lineage.trained_on(pairs)
    tested = among(pairs.prompt, run.held_out.prompt) & ~met & lineage.holds_out[:, None]
    own = lineage.split.trained_on(pairs, run.seeds) if lineage.ancestors else met
    return pairs, own, tested


@functools.lru_cache(maxsize=2)
def _spectra(samples: Samples, step: int) -> list[NDArray[np.float64]]:
    """Those of each seed's map from the last MLP's neurons to the logits."""
    run = samples.run
    stack, layer = output_stack(run, step), last_layer(run, "mlp_units").split(".")[-2]
    written = stack[layer]["mlp"]["output"]["kernel"].astype(float)
    if "final_norm" in stack:
        written = (written - written.mean(axis=2, keepdims=True)) * stack["final_norm"]["scale"][
            :, None
        ]
    return [power_shares(x) for x in written @ stack["unembed"]["kernel"][..., : run.task.base]]


@functools.lru_cache(maxsize=1)
def _last_healthy_steps(samples: Samples) -> list[int]:
    """Each seed's last checkpoint before it diverged, if it did."""
    run, last = samples.run, samples.run.checkpoint()
    diverged, steps = run.diverged, run.steps
    ends = (min(diverged.get(seed, last + 1), last + 1) for seed in run.seeds)
    return [max((step for step in steps if step < end), default=0) for end in ends]
