"""scikit-learn's one-vs-rest `LinearSVC`, solved exactly by Newton's method.

On a few thousand dense vectors this is several times as fast as liblinear's conjugate gradients.
"""

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

_MOST_STEPS = 200
_SMALLEST_STEP = 1e-8


def fit_svm(vectors: NDArray, labels: NDArray) -> NDArray[np.float64]:
    """A row for each class, in rising order: its weights, and then its intercept."""
    points = np.column_stack([vectors, np.ones(len(vectors))])
    curvature = points.T @ points + np.eye(points.shape[1]) / 2
    signs = np.where(labels == np.unique(labels)[:, None], 1.0, -1.0)
    # Zero weights leave every point inside the margin, so all classes share their first step.
    starts = np.linalg.solve(curvature, (signs @ points).T).T
    return np.stack([_fit(points, curvature, *pair) for pair in zip(signs, starts, strict=True)])


def _fit(points: NDArray, curvature: NDArray, signs: NDArray, weights: NDArray) -> NDArray:
    """Minimises |w|^2 / 2 plus the squared hinge loss. For given points inside the margin that is
    ridge regression, so the fit is exact once a step leaves the same points inside."""

    def loss(weights: NDArray, margins: NDArray) -> float:
        return weights @ weights / 2 + np.square(np.maximum(1 - margins, 0)).sum()

    counted, margins = np.ones(len(points), bool), signs * (points @ weights)
    for _ in range(_MOST_STEPS):
        inside = margins < 1
        joined, left = points[inside & ~counted], points[counted & ~inside]
        curvature, counted = curvature + joined.T @ joined - left.T @ left, inside
        factor = scipy.linalg.cho_factor(curvature, check_finite=False)
        goal = scipy.linalg.cho_solve(factor, (signs * inside) @ points, check_finite=False)
        goal_margins = signs * (points @ goal)
        if np.array_equal(goal_margins < 1, inside):
            return goal
        step, move, change = 1.0, goal - weights, goal_margins - margins
        while loss(weights + step * move, margins + step * change) >= loss(weights, margins):
            if (step := step / 2) < _SMALLEST_STEP:
                return weights
        weights, margins = weights + step * move, margins + step * change
    return weights
