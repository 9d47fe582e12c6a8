"""Train seed ensembles of small transformers on arithmetic, and analyse them."""

import importlib
from typing import TYPE_CHECKING, Any

from arithjax.collector import collector_paused

__version__ = "0.1.0"

if TYPE_CHECKING:
    from arithjax import analysis, config, edits, studies
    from arithjax.analysis.base import Analysis
    from arithjax.analysis.registry import analyze
    from arithjax.comparison import compare, plot_comparison
    from arithjax.config import preset
    from arithjax.errors import ArithjaxError
    from arithjax.export import (
        from_hooked_transformer,
        from_params,
        to_hooked_transformer,
        to_safetensors,
    )
    from arithjax.laws import check_laws
    from arithjax.models.model import Model
    from arithjax.objectives import Objective
    from arithjax.optimizers import Optimizer
    from arithjax.reporting.figures import plot_analysis
    from arithjax.reporting.logs import plot_training
    from arithjax.reporting.saved import read_table
    from arithjax.reporting.trace import plot_trace
    from arithjax.run import Run, load, train
    from arithjax.run.merging import merge
    from arithjax.studies import Study
    from arithjax.studies.reproduce import reproduce
    from arithjax.sweeps import sweep
    from arithjax.tasks import Task
    from arithjax.tasks.files import read_problems

__all__ = [
    "Analysis",
    "ArithjaxError",
    "Model",
    "Objective",
    "Optimizer",
    "Run",
    "Study",
    "Task",
    "analysis",
    "analyze",
    "check_laws",
    "compare",
    "config",
    "edits",
    "from_hooked_transformer",
    "from_params",
    "load",
    "merge",
    "plot_analysis",
    "plot_comparison",
    "plot_trace",
    "plot_training",
    "preset",
    "read_problems",
    "read_table",
    "reproduce",
    "studies",
    "sweep",
    "to_hooked_transformer",
    "to_safetensors",
    "train",
]

# Imported on first use, so that `arithjax --help` does not wait for jax.
_MODULES = {
    "Analysis": "analysis.base",
    "ArithjaxError": "errors",
    "Model": "models.model",
    "Objective": "objectives",
    "Optimizer": "optimizers",
    "Run": "run",
    "Study": "studies",
    "Task": "tasks",
    "analyze": "analysis.registry",
    "check_laws": "laws",
    "from_hooked_transformer": "export",
    "from_params": "export",
    "compare": "comparison",
    "load": "run",
    "merge": "run.merging",
    "plot_comparison": "comparison",
    "plot_analysis": "reporting.figures",
    "plot_trace": "reporting.trace",
    "plot_training": "reporting.logs",
    "preset": "config",
    "read_problems": "tasks.files",
    "read_table": "reporting.saved",
    "reproduce": "studies.reproduce",
    "sweep": "sweeps",
    "to_hooked_transformer": "export",
    "to_safetensors": "export",
    "train": "run",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'arithjax' has no attribute {name!r}")
    with collector_paused():
        module = importlib.import_module(f"arithjax.{_MODULES.get(name, name)}")
    return getattr(module, name) if name in _MODULES else module


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
