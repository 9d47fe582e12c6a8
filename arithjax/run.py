"""Run: a trained ensemble to load, query and intervene on."""

import copy
import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from arithjax import backend, inference
from arithjax.arguments import Edits, ProblemsLike, batch_of, site_of, tokens_of
from arithjax.batching import map_seeds
from arithjax.config.fields import build, coerce, normalize_name
from arithjax.config.naming import default_workdir
from arithjax.config.schema import Config
from arithjax.errors import InputError, unknown
from arithjax.models.layers import Params
from arithjax.objectives import Decoded
from arithjax.storage import RunDirectory
from arithjax.tasks import Problems, Task, import_tasks, resolve, task_of
from arithjax.training.job import Job
from arithjax.training.learner import Learner
from arithjax.training.loop import train_jobs
from arithjax.training.machine import Machine
from arithjax.training.paths import finite_seeds

PathLike = str | os.PathLike[str]


def train(config: Any, workdir: PathLike | None = None, **machine: Any) -> "Run":
    """Trains every seed of `config`, going on from whatever `workdir` already holds.

    Args:
      config: a preset's name ("c2:mdm,quick"), or a config from `arithjax.preset`.
      workdir: by default a readable name under runs/.
      **machine: `seeds_at_once`, `memory_gb`, `progress` and `tensorboard`.
    """
    backend.initialize()
    settings = build(Machine, machine)
    checked = resolve(config)
    spec = config if isinstance(config, str) else None
    job = Job(checked, default_workdir(checked, spec) if workdir is None else workdir)
    train_jobs([job], settings)
    return Run(job.directory.path)


def load(workdir: PathLike, task: PathLike | None = None) -> "Run":
    """Opens a run. For a task of your own, import it first or give its file as `task`."""
    if isinstance(task, str | os.PathLike):
        import_tasks(task)
    return Run(workdir)


class Run:
    """Every array that a run gives has the seed axis first. `step=None` is the last checkpoint."""

    def __init__(self, workdir: PathLike) -> None:
        backend.initialize()
        self._directory = RunDirectory(workdir)
        self.path: Path = self._directory.path
        self.config: Config = resolve(self._directory.description()["config"])
        self.task: Task = task_of(self.config)
        self.seeds: tuple[int, ...] = self.config.seeds
        self._objective = inference.objective_for(self.config)
        read = self._directory.checkpoints.read
        self._read: Callable[[int], Params] = functools.lru_cache(maxsize=1)(read)

    def __repr__(self) -> str:
        return f"<Run {self.path}: {self.task.name}, {len(self.seeds)} seeds, steps {self.steps}>"

    @property
    def steps(self) -> tuple[int, ...]:
        """The steps that have a checkpoint."""
        return tuple(self._directory.checkpoints.steps)

    @property
    def metrics(self) -> pd.DataFrame:
        """The training log: seed, step, metric, value."""
        return self._directory.metrics.table()

    @property
    def diverged(self) -> dict[int, int]:
        """For each seed whose loss or weights stopped being finite, the step at which they did."""
        rows = self._directory.metrics.rows()
        return {row.seed: int(row.value) for row in rows if row.metric == "diverged_at"}

    @property
    def decoders(self) -> tuple[str, ...]:
        """The first is the default."""
        return self._objective.decoders

    @property
    def activation_names(self) -> tuple[str, ...]:
        return inference.activation_names(self._objective)

    @property
    def held_out(self) -> Problems:
        """The test problems, which all seeds share."""
        return self._learner.held_out

    @functools.cached_property
    def training_set(self) -> Problems:
        """Each seed's fixed set; for a resampled run, the set that it would have had."""
        fixed_set = backend.jit(self._learner.fixed_set)
        sets = [fixed_set(np.int32(seed)) for seed in self.seeds]
        return Problems(*map(np.stack, zip(*sets, strict=True)))

    def checkpoint(self, step: int | None = None) -> int:
        """The step that `step` stands for. None is the newest checkpoint that is not damaged."""
        if step is None:
            return self._directory.last_good_checkpoint()
        if (number := coerce(step, int, "step")) not in self.steps:
            raise InputError(f"There is no checkpoint at step {step}. Steps: {list(self.steps)}.")
        return number

    def index_of(self, seed: int | None = None) -> int:
        """Where a seed stands on the seed axis. None is the first."""
        number = self.seeds[0] if seed is None else coerce(seed, int, "seed")
        if number not in self.seeds:
            raise InputError(f"This run has no seed {seed}. Seeds: {list(self.seeds)}.")
        return self.seeds.index(number)

    def tokens(self, problems: ProblemsLike) -> NDArray[np.int32]:
        """The model's input for `activations`, (problem, position); an encoder's, if it has one."""
        prompt, answer = (part[0] for part in self._tokens(problems))
        answer = jnp.asarray(self._objective.default_input(answer))
        return np.array(self._objective.tokens_at(self.activation_names[0], prompt, answer))

    def untrained(self) -> "Run":
        """A control: this run with each seed's random initial weights, ungrafted, at every step."""
        initialize = backend.jit(self._learner.initial_params)
        params = jax.tree.map(
            lambda *x: np.stack(x), *map(initialize, np.array(self.seeds, np.int32))
        )
        control = copy.copy(self)
        control._read = lambda step: params
        return control

    def params(self, step: int | None = None) -> Params:
        return jax.tree.map(np.array, self._read(self.checkpoint(step)))

    def predict(
        self,
        problems: ProblemsLike,
        *,
        step: int | None = None,
        decoder: str | None = None,
        edits: Edits = (),
    ) -> NDArray[np.str_]:
        """The decoded answers, (seed, problem), as decimal text; "?" where no number came out."""
        answers = self.decode(problems, step=step, decoder=decoder, edits=edits).answer
        distinct, inverse = np.unique(
            answers.reshape(-1, answers.shape[2]), axis=0, return_inverse=True
        )
        numbers = map(self.task.format.read_answer, distinct.tolist())
        texts = np.array(["?" if number is None else str(number) for number in numbers])
        texts = texts[inverse].reshape(answers.shape[:2])
        return np.where(finite_seeds(self._read(self.checkpoint(step)))[:, None], texts, "?")

    def decode(
        self,
        problems: ProblemsLike,
        *,
        step: int | None = None,
        decoder: str | None = None,
        edits: Edits = (),
    ) -> Decoded:
        """The answers' tokens and their trace: when each was filled in, and how confidently."""
        name = normalize_name(self.decoders[0] if decoder is None else decoder)
        if name not in self.decoders:
            raise unknown("decoder", decoder, self.decoders)
        tokens = self._tokens(problems)
        sites, batch = batch_of(tokens, edits, None, self._objective, len(self.seeds))
        query = inference.Decode(self._objective, sites, name)
        return map_seeds(query, self._read(self.checkpoint(step)), self.seeds, batch)

    def activations(
        self,
        problems: ProblemsLike,
        names: str | Sequence[str] | None = None,
        step: int | None = None,
        *,
        digit: int | None = None,
        pooled: bool = False,
        edits: Edits = (),
        answer_input: ArrayLike | None = None,
    ) -> dict[str, NDArray[np.float32]]:
        """Named arrays, (seed, problem, position, ...); patterns are (..., head, query, key).

        Args:
          names: from `activation_names`, or unambiguous endings of them. By default all.
          digit: keeps only the position that predicts this answer digit (1 is the ones digit).
          pooled: averages over the positions that are not padding.
          answer_input: the tokens in the answer's place. By default the true answer for a
            next-token model, and masks for masked diffusion.
        """
        if digit is not None and pooled:
            raise InputError("Ask for one digit's position or for the pooled mean, not both.")
        if names is None:
            names = [
                n for n in self.activation_names if digit is None or not n.startswith("encoder.")
            ]
        names = [names] if isinstance(names, str) else list(names)
        tokens = self._tokens(problems)
        sites, batch = batch_of(tokens, edits, digit, self._objective, len(self.seeds))
        answer = (
            self._objective.default_input(tokens.answer) if answer_input is None else answer_input
        )
        batch = batch._replace(answer=self._tokens(Problems(tokens.prompt, answer)).answer)
        full_names = tuple(site_of(name, digit, self._objective) for name in names)
        query = inference.Observe(self._objective, sites, full_names, digit, pooled)
        values = map_seeds(query, self._read(self.checkpoint(step)), self.seeds, batch)
        return dict(zip(names, values, strict=True))

    @functools.cached_property
    def _learner(self) -> Learner:
        return Learner(self.config)

    def _tokens(self, problems: ProblemsLike) -> Problems:
        return tokens_of(problems, self._objective, len(self.seeds))
