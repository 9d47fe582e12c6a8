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
from arithjax.ensemble import trees
from arithjax.errors import InputError, NotEnoughData, NotStored, unknown
from arithjax.models.functions import Params
from arithjax.models.hooks import is_of_source
from arithjax.training.networks import network_for
from arithjax.objectives import Decoded
from arithjax.run import observing, queries
from arithjax.run.applying import apply
from arithjax.run.arguments import (
    Edits,
    ProblemsLike,
    batch_of,
    listed_edits,
    require_one_value,
    site_of,
    tokens_of,
)
from arithjax.run.batching import map_seeds
from arithjax.run.checkpoints import Checkpoints, Weights
from arithjax.storage import RunDirectory
from arithjax.storage.lineage import Lineage
from arithjax.storage.metrics import BOUNDS
from arithjax.tasks import Problems, Task
from arithjax.tasks.tokens import MASK
from arithjax.training import probes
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
        self.network = network_for(self.config)
        if _trained is None:
            probes.require_unchanged(self._directory, probes.of_answers(self.config))
        self.lineage = Lineage(self._directory, self.config)
        self._checkpoints = Checkpoints(self._directory, self.config, self.network.shapes)
        self._stand_in: Weights | None = None
        self._given: Problems | None = None

    def __repr__(self) -> str:
        weights = "other weights" if self._stand_in else f"steps {self.steps}"
        return f"<Run {self.path}: {self.task.name}, {len(self.seeds)} seeds, {weights}>"

    def _repr_html_(self) -> str | None:
        from arithjax.run.display import as_html

        if self._stand_in:
            return None
        return as_html(self.path, self.config, self.steps, self.lineage.log()[0])

    @property
    def steps(self) -> tuple[int, ...]:
        """The steps that have a checkpoint."""
        return tuple(self._directory.checkpoints.steps)

    @property
    def metrics(self) -> "pd.DataFrame":
        """The training log: seed, step, metric, value. Warns if part of it is missing."""
        self._require_stored("training log")
        log, gap = self.lineage.log()
        if gap:
            warnings.warn(gap, stacklevel=2)
        log.attrs["bounds"] = dict(BOUNDS)
        return log

    @property
    def diverged(self) -> dict[int, int]:
        """For each seed whose loss or weights stopped being finite, the step at which they did."""
        if self._stand_in:
            return dict.fromkeys(np.array(self.seeds)[~self._stand_in.finite].tolist(), 0)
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
        return tuple(self.network.activation_shapes)

    @property
    def held_out(self) -> Problems:
        """The test problems, which all seeds share, as tokens (problem, position)."""
        return Problems(*map(np.array, self._given or self.lineage.split.held_out))

    @property
    def training_set(self) -> Problems:
        """Each seed's fixed set, as tokens (seed, problem, position). For a resampled run, the
        set that it would have had."""
        return Problems(*map(np.array, self._fixed_sets))

    def trained_on(self, problems: ProblemsLike) -> NDArray[np.bool_]:
        """Which problems each seed has trained on, here or in a run that it was grafted from.

        Args:
          problems: one or more.

        Returns:
          (seed, problem). Where training resamples, true for all that it could have drawn.

        Example:
          >>> run.trained_on(run.training_set.take((0, slice(3))))[0].tolist()
          [True, True, True]
        """
        if not self.lineage.knows_training:
            raise NotEnoughData(
                f"{self.path} was trained elsewhere, on unknown problems. Import it with "
                "data.train_file."
            )
        tokens = self._tokens(problems)
        each = [self.lineage.trained_on(tokens.take(index)) for index in range(tokens.size)]
        return each[0] if tokens.size == 1 else np.stack([x[i] for i, x in enumerate(each)])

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
        """The model's input; an encoder's, if it has one. In the answer's place stands the true
        answer for a next-token model, and masks for masked diffusion.

        Args:
          problems: one or more.

        Returns:
          Tokens (problem, position), after the seed axis if the problems have one.

        Example:
          >>> run.tokens(["1+2", "30+4"]).shape
          (2, 25)
        """
        tokens = self._tokens_at(self.activation_names[0], problems)
        by_seed = isinstance(problems, Problems) and np.ndim(problems.prompt) == 3
        return tokens if by_seed else tokens[0]

    def token_labels(self, problem: ProblemsLike, name: str | None = None) -> list[str]:
        """Names for an activation's positions, such as a plot's ticks.

        Args:
          problem: one problem.
          name: the activation, which matters if the model has an encoder. By default the first.

        Example:
          >>> " ".join(run.token_labels("15+27")[:9])
          '<bos> 0 0 0 0 1 5 + 0'
        """
        site = site_of(name or self.activation_names[0], self.network, digit=None)
        tokens, *others = np.concatenate(self._tokens_at(site, problem))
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
        """This run with other weights at every step. They have no log, and nothing is written.

        Args:
          params: a tree like `params()`, which is copied.

        Example:
          >>> params = run.params()
          >>> params["unembed"]["bias"][:, 7] = 100
          >>> run.with_params(params).predict("1+2").tolist()
          [['77777777'], ['77777777']]
        """
        other = copy.copy(self)
        other._stand_in = Weights(trees.fitted(params, self.network.shapes, len(self.seeds)))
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
        return apply(self.network, params, tokens, hooks or {})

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
        tokens, edits = self._tokens(problems), listed_edits(edits)
        if not self.config.objective.causal:
            require_one_value(edits, self.network)
        traced, batch = batch_of(tokens, edits, None, self.network, len(self.seeds))
        query, shared = queries.decoding_by(self.network, traced, self.config.objective, name)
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
        answer_input: ArrayLike | Literal["decoded", "true", "masked"] | None = None,
        decoder: str | None = None,
    ) -> dict[str, NDArray[np.float32]]:
        """The model's named activations.

        Args:
          problems, step, edits: as for `predict`.
          names: from `activation_names`, or unambiguous endings of them. By default all.
          digit: keeps only the position that predicts this answer digit (1 is the ones digit).
          pooled: averages over the positions that are not padding.
          answer_input: the tokens in the answer's place. By default "decoded", which gives each
            position what it saw while the model decoded. Or "true", "masked", or any tokens.
          decoder: the order for "decoded".

        Returns:
          By name, arrays (seed, problem, position, ...); patterns are (..., head, query, key).
          With `digit` or `pooled` they have no position axis. Where there is padding they are
          NumPy's masked arrays, so that it enters no mean.

        Example:
          >>> run.activations("15+27", "post_mlp", digit=2)["post_mlp"].shape
          (2, 1, 16)
        """
        network, step = self.network, self.checkpoint(step)
        if digit is not None and pooled:
            raise InputError("Ask for one digit's position or for the pooled mean, not both.")
        if names is None:
            names = [n for n in self.activation_names if digit is None or not is_of_source(n)]
        names = [names] if isinstance(names, str) else list(names)
        tokens, edits = self._tokens(problems), listed_edits(edits)
        traced, batch = batch_of(tokens, edits, digit, network, len(self.seeds))
        sites = tuple(site_of(name, network, digit=digit, pooled=pooled) for name in names)
        query = queries.Observe(network, traced, sites, digit, pooled)
        ask = functools.partial(self._ask, step=step)
        given = "decoded" if answer_input is None else answer_input
        decodes = isinstance(given, str) and given == "decoded"
        if decoder is not None and not decodes:
            raise InputError('decoder is only for answer_input="decoded".')
        if not decodes:
            batch = batch._replace(answer=self._answer_input(given, tokens))
        # An encoder never sees the answer, and a one-token answer is never an input.
        if (
            not decodes
            or all(map(is_of_source, sites))
            or (network.causal and self.task.format.bare)
        ):
            values = observing.as_given(ask, query, batch)
        else:
            decoded = self.decode(tokens, step=step, decoder=decoder, edits=edits)
            values = observing.as_decoded(ask, query, batch, decoded)
        return dict(zip(names, values, strict=True))

    def _answer_input(self, given: Any, tokens: Problems) -> NDArray[np.int32]:
        if not isinstance(given, str):
            return self._tokens(Problems(tokens.prompt, given)).answer
        words = ["decoded", "true", *([] if self.network.causal else ["masked"])]
        if given not in words:
            raise unknown("answer_input", given, words)
        if given == "true":
            return tokens.answer
        return np.full_like(tokens.answer, self.task.format.vocabulary[MASK])

    def _ask(
        self, query: Callable[..., Any], batch: Any, step: int | None, shared: tuple[Any, ...] = ()
    ) -> Any:
        return map_seeds(query, self._weights(step).on_devices, self.seeds, batch, shared)

    def _tokens_at(self, name: str, problems: ProblemsLike) -> NDArray[np.int32]:
        """(seed or 1, problem, position)."""
        layout, tokens = self.network.layout, self._tokens(problems)
        prompt, answer = (x.reshape(-1, x.shape[2]) for x in tokens)
        given = map(jnp.asarray, (prompt, self.config.objective.default_input(layout, answer)))
        found = np.array(layout.tokens_at(name, *given), np.int32)
        return found.reshape(*tokens.prompt.shape[:2], -1)

    def _require_stored(self, needed: str) -> None:
        if self._stand_in:
            raise NotStored(
                f"Weights from with_params or untrained have no {needed}. Use the run itself, or "
                "make a run of them with from_params."
            )

    @functools.cached_property
    def _fixed_sets(self) -> Problems:
        return self.lineage.split.fixed_sets(self.seeds)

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
        return tokens_of(problems, self.network, len(self.seeds))
