"""How a run shows in a notebook."""

from pathlib import Path

import pandas as pd

from arithjax.config import Config
from arithjax.config.components import settings_of
from arithjax.config.fields import flatten

_MOST_SEEDS = 10


def as_html(path: Path, config: Config, steps: tuple[int, ...], log: pd.DataFrame) -> str:
    """pandas escapes the cells."""

    def described(kind: str) -> str:
        settings = flatten(settings_of(getattr(config, kind)))
        name = getattr(config, kind).name
        shown = (f"{k}={x}" for k, x in settings.items() if k != "name" and x is not None)
        return f"{name}: {', '.join(shown)}"

    facts = {
        "run": str(path),
        "task": described("task"),
        "model": described("model"),
        "objective": config.objective.name,
        "seeds": f"{len(config.seeds):,}",
        "step": f"{max(steps, default=0):,} of {config.total_steps:,}",
    }
    last = log[log["step"] == log["step"].max()].pivot(
        index="seed", columns="metric", values="value"
    )
    with pd.option_context("display.max_colwidth", None):
        head = pd.DataFrame(facts.items()).to_html(header=False, index=False)
    return head + last.to_html(max_rows=_MOST_SEEDS, float_format="{:.4g}".format, na_rep="")
