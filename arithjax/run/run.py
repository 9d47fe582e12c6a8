"""Run: a trained ensemble to load, query and intervene on."""

import copy
import functools
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike, NDArray

from arithjax import backend
from arithjax.config import Config, resolve
from arithjax.config.components import import_file
from arithjax.config.fields import build, coerce, normalize_name
from arithjax.config.naming import default_workdir
from arithjax.edits import Edit
from arithjax.ensemble import trees
from arithjax.errors import InputError, unknown
from arithjax.models.functions import Params
from arithjax.models.hooks import is_of_source
from arithjax.models.network import network_for
from arithjax.objectives import Decoded
from arithjax.run import queries
from arithjax.run.applying import apply
from arithjax.run.arguments import Edits, ProblemsLike, batch_of, site_of, tokens_of
from arithjax.run.batching import map_seeds
from arithjax.run.checkpoints import Checkpoints, Weights
from arithjax.run.replay import as_unmasked
from arithjax.storage import RunDirectory
from arithjax.tasks import Problems, Task
from arithjax.training.loop import train_runs
from arithjax.training.machine import MachineSettings
from arithjax.training.step import Trainer, trainer_for
from arithjax.training.writer import RunWriter

if TYPE_CHECKING:
    import pandas as pd

PathLike = str | os.PathLike[str]


def train(config: Any, workdir: PathLike | None = None, **machine: Any) -> "Run":
    """Trains every seed of `config`, going on from whatever `workdir` already holds.

    Args:
      config: a preset's name ("c2:mdm,quick"), or a ConfigDict such as `arithjax.preset` gives.
      workdir: by default a readable name under runs/.
      **machine: `seeds_at_once`, `memory_gb`, `progress` and `tensorboard`.

    Returns:
      The finished run.

    Example:
      >>> arithjax.train("c2:ar,tiny", "runs/first").steps
      (0, 1, 10, 20)
    """
    backend.initialize()
    settings, checked = build(MachineSettings, machine), resolve(config)
    spec = config if isinstance(config, str | os.PathLike) else None
    writer = RunWriter(checked, default_workdir(checked, spec) if workdir is None else workdir)
    train_runs([writer], settings)
    return Run(writer.directory.path, _trained=checked)


def load(workdir: PathLike, task: PathLike | None = None) -> "Run":
    """Opens a run. Components of your own must have been imported.

    Args:
      workdir: the run's directory.
      task: a Python file to import first, which defines the run's task or other components.

    Returns:
      The run, which may still be training.

    Example:
      >>> arithjax.load(run.path).seeds
      (0, 1)
    """
    if isinstance(task, str | os.PathLike):
        import_file(task)
    return Run(workdir)


class Run:
    """One config's seeds, from `train` or `load`. Every array has the seed axis first.

    Wherever a method takes `problems`, they are decimal text ("12+345"), numbers, tuples of
    operands, tokens such as `held_out`, or from `read_problems`.
    `step=None` is the last checkpoint.

    Attributes:
      path: the run's directory.
      config: its checked settings.
      task: its task, which spells and reads problems.
      seeds: the seeds' values, in the order of the seed axis.

    Example:
      >>> run.task.name, run.config.model.d_model
      ('addition', 16)
    """

    def __init__(self, workdir: PathLike, *, _trained: Config | None = None) -> None:
        backend.initialize()
        self._directory = RunDirectory(workdir)
        self.path: Path = self._directory.path
        self.config: Config = self._directory.config(_trained)
        self.task: Task = self.config.task
        self.seeds: tuple[int, ...] = self.config.seeds
        self._network = network_for(self.config)
        self._checkpoints = Checkpoints(self._directory, self.config, self._network.shapes)
        self._stand_in: Weights | None = None
        self._given: Problems | None = None

    def __repr__(self) -> str:
        return f"<Run {self.path}: {self.task.name}, {len(self.seeds)} seeds, steps {self.steps}>"

    def _repr_html_(self) -> str:
        from arithjax.run.display import as_html

        return as_html(self.path, self.config, self.steps, self._directory.metrics.table())

    @property
    def steps(self) -> tuple[int, ...]:
        """The steps that have a checkpoint."""
        return tuple(self._directory.checkpoints.steps)

    @property
    def metrics(self) -> "pd.DataFrame":
        """The training log: seed, step, metric, value. Warns if part of it is missing."""
        log, gap = self._directory.log(self.config)
        if gap:
            warnings.warn(gap, stacklevel=2)
        return log

    @property
    def diverged(self) -> dict[int, int]:
        """For each seed whose loss or weights stopped being finite, the step at which they did."""
        log = self._directory.metrics.table()
        entries = log[log["metric"] == "diverged_at"]
        return dict(zip(entries["seed"].tolist(), map(int, entries["value"]), strict=True))

    @property
    def decoders(self) -> tuple[str, ...]:
        """The names that `decoder=` takes. The first is the default."""
        return self.config.objective.decoders

    @property
    def activation_names(self) -> tuple[str, ...]:
        """What can be read and edited, in the order in which the model computes it."""
        return tuple(self._network.activation_shapes)

    @property
    def held_out(self) -> Problems:
        """The test problems, which all seeds share, as tokens (problem, position)."""
        return Problems(*map(np.array, self._given or self._trainer.data.held_out))

    @functools.cached_property
    def training_set(self) -> Problems:
        """Each seed's fixed set, as tokens (seed, problem, position). For a resampled run, the
        set that it would have had."""
        return self._trainer.data.fixed_sets(self.seeds)

    def checkpoint(self, step: int | None = None) -> int:
        """The step that `step` stands for.

        Args:
          step: one of `steps`. None is the newest that is not damaged, with a warning if that is
            not the run's last step.

        Example:
          >>> run.checkpoint()
          20
        """
        return self._checkpoints.choose(step)

    def index_of(self, seed: int | None = None) -> int:
        """Where a seed stands on the seed axis.

        Args:
          seed: one of `seeds`. None is the first.

        Example:
          >>> run.index_of(1)
          1
        """
        number = self.seeds[0] if seed is None else coerce(seed, int, "seed")
        if number not in self.seeds:
            raise InputError(f"This run has no seed {seed}. Seeds: {list(self.seeds)}.")
        return self.seeds.index(number)

    def tokens(self, problems: ProblemsLike) -> NDArray[np.int32]:
        """The model's input for `activations`; an encoder's, if it has one.

        Args:
          problems: one or more.

        Returns:
          Tokens (problem, position).

        Example:
          >>> run.tokens(["1+2", "30+4"]).shape
          (2, 25)
        """
        return self._tokens_at(self.activation_names[0], problems)

    def token_labels(self, problem: ProblemsLike, name: str | None = None) -> list[str]:
        """Names for an activation's positions, such as a plot's ticks.

        Args:
          problem: one problem.
          name: the activation, which matters if the model has an encoder. By default the first.

        Example:
          >>> " ".join(run.token_labels("15+27")[:9])
          '<bos> 0 0 0 0 1 5 + 0'
        """
        site = site_of(name or self.activation_names[0], self._network, digit=None)
        tokens, *others = self._tokens_at(site, problem)
        if others:
            raise InputError(f"token_labels takes one problem, not {len(others) + 1}.")
        names = self.task.format.vocabulary.names
        return [names[token] for token in tokens]

    def untrained(self) -> "Run":
        """A control.

        Returns:
          This run with each seed's random initial weights, ungrafted, at every step.

        Example:
          >>> bool(run.untrained().params()["unembed"]["bias"].any())
          False
        """
        return self.with_params(self._trainer.initial_params(self.seeds))

    def with_params(self, params: Params) -> "Run":
        """This run with other weights at every step. Nothing is written.

        Args:
          params: a tree like `params()`, which is copied.

        Example:
          >>> params = run.params()
          >>> params["unembed"]["bias"][:, 7] = 100
          >>> run.with_params(params).predict("1+2").tolist()
          [['77777777'], ['77777777']]
        """
        other = copy.copy(self)
        other._stand_in = Weights(trees.fitted(params, self._network.shapes, len(self.seeds)))
        return other

    def apply(
        self,
        params: Params,
        tokens: ArrayLike | Problems,
        hooks: Mapping[str, Callable[[Array], Array | None]] | None = None,
    ) -> Array:
        """One seed's model as a pure function, for `jax.grad` and `jax.vmap`.

        Args:
          params: one seed's weights: `params()` without the seed axis.
          tokens: (problem, position), as `tokens` gives them. Or problems such as `held_out`, with
            the answer as it stands; a model with an encoder takes only those.
          hooks: by activation, a function of it (problem, ...) that gives what to go on with, or
            None to leave it.

        Returns:
          Logits (problem, position, vocab).

        Example:
          >>> def logit(params):
          ...     return run.apply(params, run.tokens("15+27"))[0, 21, 4]
          >>> jax.vmap(jax.grad(logit))(run.params())["unembed"]["bias"][:, 4].tolist()
          [1.0, 1.0]
        """
        return apply(self._network, params, tokens, hooks or {})

    def params(self, step: int | None = None) -> Params:
        """The weights.

        Args:
          step: the checkpoint.

        Returns:
          Nested dicts of arrays (seed, ...), which are yours to change.

        Example:
          >>> run.params()["embed"]["token"].shape
          (2, 16, 16)
        """
        return jax.tree.map(np.array, self._weights(step).params)

    def predict(
        self,
        problems: ProblemsLike,
        *,
        step: int | None = None,
        decoder: str | None = None,
        edits: Edits = (),
    ) -> NDArray[np.str_]:
        """Every seed's answers.

        Args:
          problems: one or more.
          step: the checkpoint.
          decoder: one of `decoders`.
          edits: one or more from `arithjax.edits`, which act at every step of decoding.

        Returns:
          Decimal text (seed, problem); "?" where no number came out.

        Example:
          >>> run.predict(["1+2", (30, 4), "5+6"]).shape
          (2, 3)
        """
        step = self.checkpoint(step)
        answers = self.decode(problems, step=step, decoder=decoder, edits=edits).answer
        distinct, inverse = np.unique(
            answers.reshape(-1, answers.shape[2]), axis=0, return_inverse=True
        )
        numbers = map(self.task.format.read_answer, distinct.tolist())
        texts = np.array(["?" if number is None else str(number) for number in numbers])
        return np.where(
            self._weights(step).finite[:, None], texts[inverse].reshape(answers.shape[:2]), "?"
        )

    def decode(
        self,
        problems: ProblemsLike,
        *,
        step: int | None = None,
        decoder: str | None = None,
        edits: Edits = (),
    ) -> Decoded:
        """The answers' tokens and their trace.

        Args:
          problems, step, decoder, edits: as for `predict`.

        Returns:
          `answer`, `order` and `confidence`, each (seed, problem, answer position): the tokens,
          the step that filled each, and the probability that it had.

        Example:
          >>> run.decode("1+2").order[0, 0].tolist()
          [0, 1, 2, 3, 4, 5, 6, 7]
        """
        name = normalize_name(self.decoders[0] if decoder is None else decoder)
        if name not in self.decoders:
            raise unknown("decoder", decoder, self.decoders)
        traced, batch = batch_of(
            self._tokens(problems), edits, None, self._network, len(self.seeds)
        )
        query, shared = queries.decoding_by(self._network, traced, self.config.objective, name)
        return self._ask(query, batch, step, shared)

    def activations(
        self,
        problems: ProblemsLike,
        names: str | Sequence[str] | None = None,
        step: int | None = None,
        *,
        digit: int | None = None,
        pooled: bool = False,
        edits: Edits = (),
        answer_input: ArrayLike | Literal["decoded"] | None = None,
        decoder: str | None = None,
    ) -> dict[str, NDArray[np.float32]]:
        """The model's named activations.

        Args:
          problems, step, edits: as for `predict`.
          names: from `activation_names`, or unambiguous endings of them. By default all.
          digit: keeps only the position that predicts this answer digit (1 is the ones digit).
          pooled: averages over the positions that are not padding.
          answer_input: the tokens in the answer's place. By default the true answer for a
            next-token model, and masks for masked diffusion. "decoded" gives each position what
            it saw while the model decoded, which is what a patch into `predict` wants.
          decoder: the order for "decoded".

        Returns:
          By name, arrays (seed, problem, position, ...); patterns are (..., head, query, key).
          With `digit` or `pooled` they have no position axis.

        Example:
          >>> run.activations("15+27", "post_mlp", digit=2)["post_mlp"].shape
          (2, 1, 16)
        """
        network, objective, step = self._network, self.config.objective, self.checkpoint(step)
        if digit is not None and pooled:
            raise InputError("Ask for one digit's position or for the pooled mean, not both.")
        if names is None:
            names = [n for n in self.activation_names if digit is None or not is_of_source(n)]
        names = [names] if isinstance(names, str) else list(names)
        tokens, edits = self._tokens(problems), [edits] if isinstance(edits, Edit) else list(edits)
        traced, batch = batch_of(tokens, edits, digit, network, len(self.seeds))
        sites = tuple(site_of(name, network, digit=digit, pooled=pooled) for name in names)
        query = queries.Observe(network, traced, sites, digit, pooled)

        def observe(answer: Any) -> list[NDArray[np.float32]]:
            given = batch._replace(answer=self._tokens(Problems(tokens.prompt, answer)).answer)
            return self._ask(query, given, step)

        if not isinstance(answer_input, str):
            if decoder is not None:
                raise InputError('decoder is only for answer_input="decoded".')
            default = objective.default_input(network.layout, tokens.answer)
            values = observe(default if answer_input is None else answer_input)
        elif answer_input != "decoded":
            raise unknown("answer_input", answer_input, ["decoded"])
        else:
            decoded = self.decode(tokens, step=step, decoder=decoder, edits=edits)
            values = (
                observe(decoded.answer)
                if objective.causal
                else as_unmasked(observe, decoded, query, batch)
            )
        return dict(zip(names, values, strict=True))

    def _ask(
        self, query: Callable[..., Any], batch: Any, step: int | None, shared: tuple[Any, ...] = ()
    ) -> Any:
        return map_seeds(query, self._weights(step).on_devices, self.seeds, batch, shared)

    def _tokens_at(self, name: str, problems: ProblemsLike) -> NDArray[np.int32]:
        layout, (prompt, answer) = self._network.layout, self._tokens(problems).take(0)
        given = map(jnp.asarray, (prompt, self.config.objective.default_input(layout, answer)))
        return np.array(layout.tokens_at(name, *given), np.int32)

    def _tested_on(self, problems: ProblemsLike) -> "Run":
        """This run, with `problems` in place of `held_out`."""
        other, tokens = copy.copy(self), self._tokens(problems)
        if tokens.size > 1:
            raise InputError("An analysis takes the same problems for all seeds: no seed axis.")
        other._given = tokens.take(0)
        return other

    @functools.cached_property
    def _trainer(self) -> Trainer:
        return trainer_for(self.config)

    def _weights(self, step: int | None) -> Weights:
        step = self.checkpoint(step)
        return self._stand_in or self._checkpoints.weights(step)

    def _tokens(self, problems: ProblemsLike) -> Problems:
        return tokens_of(problems, self._network, len(self.seeds))
