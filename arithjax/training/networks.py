"""The network of a config."""

import functools

from arithjax import backend
from arithjax.config.components import is_shipped
from arithjax.config.schema import Config
from arithjax.models.network import Network
from arithjax.models.precision import Precision


def network_for(config: Config, platform: str | None = None) -> Network:
    """One object for all runs of a shape, so that they share their compiled programs. A user's
    component may read state of its own, so its programs are never shared."""
    train = config.train
    # In bfloat16, JAX's own rules would round the weights' gradients.
    plain = not train.fast_path and train.precision != "bfloat16"
    precision = Precision(train.precision, platform or backend.platform(), plain)
    # The objective too, since programs that decode are kept by their network.
    shipped = all(is_shipped(type(x)) for x in (config.model, config.task, config.objective))
    make = _shared_network if shipped else Network
    return make(config.model, config.task, config.objective.causal, precision, train.fast_path)


_shared_network = functools.lru_cache(maxsize=32)(Network)
