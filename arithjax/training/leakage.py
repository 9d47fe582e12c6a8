"""Says when a run is tested on problems that its weights were trained on, here or elsewhere."""

import warnings

import numpy as np

from arithjax import backend
from arithjax.config.schema import Config
from arithjax.errors import ArithjaxError
from arithjax.randomness import Purpose, key_for
from arithjax.storage import RunDirectory
from arithjax.tasks import Problems
from arithjax.tasks.base import POOL_LIMIT
from arithjax.tasks.given import among, files_of, problems_in
from arithjax.training.data import Data


def describe_files(config: Config, data: Data) -> str | None:
    """How many of the files' problems repeat, and how many test problems are trained on."""
    notes, task, tested = [], config.task, data.held_out.prompt
    for path in files_of(config.data).values():
        prompt = problems_in(path, task).prompt
        repeats = len(prompt) - len(set(map(bytes, prompt)))
        notes.append(f"{path} has {len(prompt):,} problems, of which {repeats:,} are repeats.")
    if not notes:
        return None
    if config.data.train_file:
        count, some = among(tested, problems_in(config.data.train_file, task).prompt).sum(), ""
    elif config.data.resample == "never":
        count, some = (
            max(among(tested, x).sum() for x in data.fixed_sets(config.seeds).prompt),
            "Up to ",
        )
    else:
        return f"{notes[0]} Resampled training problems are not kept apart from them."
    return (
        f"{' '.join(notes)} {some}{count:,} of {len(tested):,} test problems are also trained on."
    )


def warn_of_leakage(config: Config) -> None:
    """Looks at `init.run`, and at the runs that it was grafted from in turn."""
    path, visited = config.init.run, set()
    while path and path not in visited:
        visited.add(path)
        try:
            source = RunDirectory(path).config(config)
        except ArithjaxError:
            return
        if not _same_split(source, config) and (count := _overlap(source, config)):
            warnings.warn(
                f"Up to {count:,} of a seed's test problems were among those that {path} trained "
                f"on, so held-out accuracy is inflated. Keep its task settings, data.held_out "
                f"({source.data.held_out:,}) and data.split=disjoint to avoid the overlap.",
                stacklevel=1,
            )
        path = source.init.run


def _same_split(source: Config, config: Config) -> bool:
    same = source.task == config.task and source.data.held_out == config.data.held_out
    from_files = files_of(source.data) or files_of(config.data)
    return same and source.data.split == "disjoint" and not from_files


def _overlap(source: Config, config: Config) -> int:
    """The most for any seed. A resampled source counts with all that it is likely to draw."""
    if source.task.name != config.task.name:
        return 0
    data, tested = Data(source), set(config.task.decode(Data(config).held_out))
    if source.data.resample == "never":
        sets = data.fixed_sets(config.seeds)
    else:
        size = min(source.total_steps * source.batch_size, 4 * POOL_LIMIT)
        drawn = backend.jit(lambda: data.source.draw(key_for(0, Purpose.DATA), size))()
        sets = Problems(np.unique(drawn.prompt, axis=0)[None], np.zeros((1, 0)))
    return max(len(tested.intersection(trained)) for trained in source.task.decode(sets))
