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


def measure(options: shipped.Fourier, samples: Samples, step: int) -> list[Record]:
    run, task, modulus = samples.run, samples.task, samples.task.base
    settings = vars(task)
    if settings["modulus"] != modulus or settings.get("operation", "addition") != "addition":
        raise NotEnoughData("fourier is for addition with one token a residue.")
    pairs = task.encode(list(itertools.product(range(modulus), repeat=2)))
    (outputs,) = run.activations(pairs, last_layer(run, "logits"), step, digit=1).values()
    tested = np.transpose(task.decode(run.held_out))

    def one_seed(
        output: NDArray, shares: NDArray, last: NDArray, trained: list
    ) -> Iterator[Record]:
        logits = output[:, :modulus].astype(float).reshape((modulus,) * 3)
        keys, training = np.flatnonzero(last > options.key_share) + 1, tuple(np.transpose(trained))
        part, own = key_part(logits, keys), losses(logits)
        yield from records(
            {
                "key_frequencies": len(keys),
                "explained_variance": explained_variance(logits, keys),
                "restricted_loss": losses(part + logits.mean(axis=(0, 1))).mean(),
                "excluded_loss": losses(logits - part)[training].mean(),
                "training_loss": own[training].mean(),
                "held_out_loss": own[tuple(tested)].mean(),
            }
        )
        for frequency, share in enumerate(shares, 1):
            key = {"key_frequency": frequency} if frequency in keys else {}
            yield from records({"power_share": share} | key, {"frequency": frequency})

    spectra = (_spectra(samples, x) for x in (step, _last_step(samples)))
    return each_seed(run, step, one_seed, outputs, *spectra, _training_sets(samples))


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
def _last_step(samples: Samples) -> int:
    return samples.run.checkpoint()


@functools.lru_cache(maxsize=1)
def _training_sets(samples: Samples) -> list[list[tuple[int, int]]]:
    return samples.task.decode(samples.run.training_set)
