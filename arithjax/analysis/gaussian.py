"""Theorem 6.2 of the addition paper: how often a perturbed boundary disagrees with the true one."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from arithjax import Run
from arithjax.analysis.alignment import Group, groups_by_seed
from arithjax.errors import InputError
from arithjax.toolkit import (
    GREY,
    POSITIVE,
    SHARE,
    Axes,
    MakePanels,
    OfVectors,
    Panel,
    Record,
    WithContrast,
    draw_panel,
    each_seed,
    records,
    select,
)

NORMS = (1, 2, 4, 8, 16)
_PERTURBATIONS, _DRAWN_NORM = 32, 4


def error_rate(alignment: ArrayLike, dim: int, perturbation_norm: ArrayLike) -> Any:
    """Theorem 6.2: atan(norm * sqrt((1 - P) / (P (d - 1)))) / pi.

    This equals the paper's equation 3, and is stable near P = 1.

    Args:
      alignment: P, the share of variance along the true boundary's unit normal e.
      dim: d. The other d - 1 directions share the rest of the variance equally.
      perturbation_norm: the length of what is added to e, at right angles to it.

    Returns:
      The share of Gaussian points that change side, broadcast over the arguments.

    Example:
      >>> round(float(arithjax.analysis.gaussian.error_rate(0.674, 256, 4)), 6)
      0.054901
    """
    share, norm = np.asarray(alignment, float), np.asarray(perturbation_norm, float)
    if not ((share >= 0) & (share <= 1)).all():
        raise InputError(f"alignment must be between 0 and 1, not {share}.")
    if not dim >= 2 or not (norm >= 0).all():
        raise InputError("dim must be at least 2, and perturbation_norm at least 0.")
    return np.arctan2(norm * np.sqrt(1 - share), np.sqrt(share * (dim - 1))) / np.pi


def general_error_rate(true: NDArray, learned: NDArray, covariance: NDArray) -> Any:
    """Equation 5, for any covariance: the angle between the whitened normals, over pi.

    `learned` is one normal, or a stack of them.
    """
    spread = learned @ covariance
    lengths = np.sqrt((spread * learned).sum(axis=-1) * (true @ covariance @ true))
    return np.arccos(np.clip(spread @ true / lengths, -1, 1)) / np.pi


def monte_carlo_error_rate(
    true: NDArray, learned: NDArray, covariance: NDArray, samples: int = 20_000, seed: int = 0
) -> float:
    """The disagreement counted on draws from the Gaussian."""
    mean, generator = np.zeros(len(true)), np.random.default_rng(seed)
    points = generator.multivariate_normal(mean, covariance, samples, method="eigh")
    return float(((points @ true >= 0) != (points @ learned >= 0)).mean())


def theory_check(dim: int, norm: float, alignments: ArrayLike) -> pd.DataFrame:
    """Both formulas beside Monte Carlo: on the theorem's covariance, and on one whose other
    directions' variances fall as 1/k, with the perturbation along the largest of them."""
    true, across = np.eye(dim)[:2]
    learned, found = true + norm * across, []
    for share in np.asarray(alignments):
        for name, rest in ("theorem", np.ones(dim - 1)), ("general", 1 / np.arange(1, dim)):
            covariance = np.diag([share, *(1 - share) * rest / rest.sum()])
            formula = general_error_rate(true, learned, covariance)
            formula = error_rate(share, dim, norm) if name == "theorem" else formula
            found.append((share, name, formula, monte_carlo_error_rate(true, learned, covariance)))
    return pd.DataFrame(found, columns=["alignment", "covariance", "formula", "monte_carlo"])


def perturbed_boundary(
    group: Group, norm: float, generator: np.random.Generator
) -> dict[str, float]:
    """Tilts the boundary midway between a group's two sides at random, and counts the vectors
    that change side, beside what the two formulas predict."""
    centred, true = group.centred, group.direction
    noise = generator.normal(size=(_PERTURBATIONS, len(true)))
    noise -= np.outer(noise @ true, true)
    learned = true + norm * noise / np.linalg.norm(noise, axis=1, keepdims=True)
    points = centred - (centred[group.labels].mean(axis=0) - group.difference / 2)
    return {
        "measured_error": ((points @ learned.T >= 0) != (points @ true >= 0)[:, None]).mean(),
        "predicted_error": error_rate(min(group.direction_share, 1), len(true), norm),
        "predicted_error_general": general_error_rate(true, learned, centred.T @ centred).mean(),
    }


def draw_theory(axes: Axes, dim: int) -> None:
    """Theorem 6.2 and equation 5 against alignment, with their Monte Carlo check."""
    dense = np.linspace(0.02, 1, 100)
    axes.plot(dense, error_rate(dense, dim, _DRAWN_NORM), color="black", label="Theorem 6.2")
    check = theory_check(dim, _DRAWN_NORM, [0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.97])
    general, label = check[check["covariance"] == "general"], "equation 5, 1/k spectrum"
    axes.plot(general["alignment"], general["formula"], "--", color=GREY, label=label)
    axes.plot(check["alignment"], check["monte_carlo"], "x", color="black", label="Monte Carlo")
    title = f"Gaussian data, d = {dim}, perturbation norm {_DRAWN_NORM}"
    axes.set(xlabel="linear alignment P", ylabel="error rate", title=title)


class GaussianTheory(OfVectors, WithContrast):
    """Theorem 6.2 on the model"""

    name = "gaussian_theory"
    bounds: ClassVar = {"dimensions": POSITIVE, "*": SHARE}
    unprinted = ("dimensions",)

    def measure(self, run: Run, step: int) -> list[Record]:
        def one_seed(groups: list[Group]) -> Iterator[Record]:
            generator = np.random.default_rng(0)
            for norm in NORMS if groups else ():
                errors = pd.DataFrame(perturbed_boundary(x, norm, generator) for x in groups)
                yield from records(dict(errors.mean()), {"perturbation_norm": norm})
            yield from records({"dimensions": len(groups[0].direction)} if groups else {})

        by_seed = groups_by_seed(self.samples(run), step, self.site, self.contrast)
        return each_seed(run, step, one_seed, by_seed)

    def draw(self, table: pd.DataFrame, panels: MakePanels) -> None:
        dimensions = select(table, "dimensions")["value"].iloc[:1]
        measured, *theory = panels(1 + len(dimensions))
        metrics = "measured_error", "predicted_error", "predicted_error_general"
        draw_panel(measured, table, Panel("error rate", metrics, "perturbation_norm"))
        for axes, dim in zip(theory, dimensions, strict=True):
            draw_theory(axes, int(dim))
