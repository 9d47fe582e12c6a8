"""The network of a config."""

from arithjax import backend
from arithjax.config.groups import PrecisionName
from arithjax.config.reuse import shared
from arithjax.config.schema import Config
from arithjax.models.network import Network
from arithjax.models.precision import Precision


def network_for(
    config: Config, platform: str | None = None, precision_name: PrecisionName | None = None
) -> Network:
    """Returns one object for all runs of a shape, so that they share their compiled programs.

    The precision is by default that of training.
    """
    train = config.train
    precision_name = precision_name or train.precision
    # In bfloat16, JAX's own rules would round the weights' gradients.
    plain = not train.fast_path and precision_name != "bfloat16"
    precision = Precision(precision_name, platform or backend.platform(), plain)
    # The objective counts too, since programs that decode are found by their network.
    traced = type(config.model), type(config.task), type(config.objective)
    arguments = config.model, config.task, config.objective.causal, precision, train.fast_path
    return shared(Network, *arguments, traces=traced)
