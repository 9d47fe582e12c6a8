"""For analyses of the loss around a checkpoint."""

from arithjax.metrics.curvature import top_eigenvalue as top_eigenvalue
from arithjax.metrics.curvature import trained_weights as trained_weights
