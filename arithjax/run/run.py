"""Run: a trained ensemble to load, query and intervene on."""

import copy
import dataclasses
import functools
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from numpy.typing import ArrayLike, NDArray

from arithjax import backend
from arithjax.config import Config
from arithjax.config.fields import build, coerce
from arithjax.decoders import Decoder
from arithjax.decoders.naming import DecoderLike
from arithjax.ensemble import trees
from arithjax.errors import InputError, NotEnoughData, NotStored, StorageError, unknown
from arithjax.models.functions import Params
from arithjax.models.hooks import is_of_source
from arithjax.objectives import Decoded
from arithjax.run import applying, batching, decoding, observing, queries
from arithjax.run.arguments import (
    Edits,
    ProblemsLike,
    batch_of,
    listed_edits,
    require_one_value,
    site_of,
    tokens_of,
)
from arithjax.run.checkpoints import Checkpoints, Weights
from arithjax.run.guarding import Guard
from arithjax.run.roles import Roles, roles_at
from arithjax.storage import RunDirectory
from arithjax.storage.lineage import Lineage
from arithjax.storage.metrics import BOUNDS
from arithjax.tasks.base import TokenTask
from arithjax.tasks.tokens import Problems, place_of
from arithjax.training import probes
from arithjax.training.machine import MachineSettings
from arithjax.training.networks import network_for
from arithjax.training.step import Trainer, trainer_for

if TYPE_CHECKING:
    import pandas as pd

PathLike = str | os.PathLike[str]


class Run:
    """One config's seeds, from `train` or `load`. Every array has the seed axis first.

    Wherever a method takes `problems`, they are text ("12+345", "a b c"), numbers, tuples, tokens
    such as `held_out`, or from `read_problems`. `step=None` is the last checkpoint. `digit` counts
    an integer answer's digits from 1, the ones digit; `slot` counts any answer's tokens from 0,
    after its scratchpad.

    Attributes:
      path: the run's directory.
      config: its checked settings.
      task: its task, which spells and reads problems.
      seeds: the seeds' values, in the order of the seed axis.
      lineage: `knows_training` is false for weights that were trained on unknown problems,
        `ancestors` lists the runs that it was grafted from, and `fresh` what it did not copy.
      is_stored: false once other weights stand in for the run's own.

    Example:
      >>> run.task.name, run.config.model.d_model
      ('addition', 16)
    """

    is_stored: ClassVar[bool] = True

    def __init__(self, workdir: PathLike, *, _trained: Config | None = None) -> None:
        backend.initialize()
        self._directory = RunDirectory(workdir)
        self.path: Path = self._directory.path
        self.config: Config = self._directory.config(_trained)
        self.task: TokenTask = self.config.task
        self.seeds: tuple[int, ...] = self.config.seeds
        # In a lower precision, two programs round so differently that patching a problem's own
        # activation would change some answers.
        self.network = network_for(self.config, precision_name="float32")
        if _trained is None:
            probes.require_unchanged(self._directory, probes.of_answers(self.config))
        self.lineage = Lineage(self._directory, self.config)
        self._checkpoints = Checkpoints(self._directory, self.config, self.network.shapes)
        self._guard = Guard(self._directory, self.config)
        self._mapper = batching.SeedMapper(
            self.seeds, self._guard, self.network.layout.most_at_once
        )

    def __repr__(self) -> str:
        weights = f"steps {self.steps}" if self.is_stored else "other weights"
        return f"<Run {self.path}: {self.task.name}, {len(self.seeds)} seeds, {weights}>"

    def _repr_html_(self) -> str | None:
        from arithjax.run.display import as_html

        if not self.is_stored:
            return None
        return as_html(self.path, self.config, self.steps, self.lineage.log()[0])

    @property
    def steps(self) -> tuple[int, ...]:
        """The steps that have a checkpoint."""
        return tuple(self._directory.checkpoints.steps)

    @property
    def metrics(self) -> "pd.DataFrame":
        """The training log: seed, step, metric, value. Warns if part of it is missing."""
        self.require_stored("training log")
        log, gap = self.lineage.log()
        if gap:
            warnings.warn(gap, stacklevel=2)
        log.attrs["bounds"] = dict(BOUNDS)
        return log

    @property
    def diverged(self) -> dict[int, int]:
        """For each seed whose loss or weights stopped being finite, the step at which they did."""
        log = self._directory.metrics.table()
        entries = log[log["metric"] == "diverged_at"]
        return dict(zip(entries["seed"].tolist(), map(int, entries["value"]), strict=True))

    @property
    def decoders(self) -> tuple[str, ...]:
        """The names that `decoder=` takes, besides those of your own. The first is the default."""
        return self.config.objective.decoders

    @property
    def activation_names(self) -> tuple[str, ...]:
        """What can be read and edited, in the order in which the model computes it."""
        return tuple(self.network.activation_shapes)

    @property
    def activation_shapes(self) -> dict[str, tuple[int, ...]]:
        """By name, each activation's shape for one seed and one problem."""
        return dict(self.network.activation_shapes)

    @property
    def held_out(self) -> Problems:
        """The test problems, which all seeds share, as tokens (problem, position)."""
        return Problems(*map(np.array, self._held_out))

    @property
    def training_set(self) -> Problems:
        """Each seed's fixed set, as tokens (seed, problem, position). For a resampled run, the
        set that it would have had."""
        return Problems(*map(np.array, self._fixed_sets))

    def batch(self, step: int) -> Problems:
        """The problems that each seed trained on at a step.

        Args:
          step: from 0. Its batch took the weights of `step` to those of the next.

        Returns:
          Tokens (seed, problem, position).

        Example:
          >>> run.batch(0).prompt.shape == (2, run.config.batch_size, 14)
          True
        """
        number, last = coerce(step, int, "step"), self.config.total_steps - 1
        if self._directory.is_imported:
            raise NotEnoughData(f"{self.path} was trained elsewhere, on unknown batches.")
        if not 0 <= number <= last:
            raise InputError(f"step must be between 0 and {last:,}, not {step}.")
        kept = self._fixed_sets if self.config.data.resample == "never" else None
        each = (
            self._batch_at(np.int32(seed), kept and kept.take(index), np.int32(number))
            for index, seed in enumerate(self.seeds)
        )
        return Problems(*map(np.stack, zip(*each, strict=True)))

    def metrics_until(self, step: int) -> "pd.DataFrame":
        """The training log up to a step, which is refused if any part of it is missing.

        Args:
          step: the last to take.

        Example:
          >>> sorted(set(run.metrics_until(10).step))
          [0, 10]
        """
        self.require_stored("training log")
        if self._directory.is_imported:
            raise NotEnoughData(f"{self.path} was trained elsewhere, and has no training log.")
        log, gap = self.lineage.log(step)
        if gap:
            raise StorageError(f"{gap} Restore it, or train in a new workdir.")
        return log[log["step"] <= step]

    def healthy(self, step: int | None = None) -> NDArray[np.bool_]:
        """Which seeds have not diverged.

        Args:
          step: the checkpoint.

        Example:
          >>> run.healthy().tolist()
          [True, True]
        """
        step, diverged = self.checkpoint(step), self.diverged
        in_time = np.array([diverged.get(seed, step + 1) > step for seed in self.seeds])
        return self._weights(step).finite & in_time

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

    def decoder(
        self, decoder: DecoderLike | None = None, tokens_per_step: int | None = None
    ) -> Decoder | None:
        """The decoder that those stand for, with all of its settings. None is a causal model's.

        Args:
          decoder, tokens_per_step: as for `predict`.

        Example:
          >>> run.decoder("greedy") is None
          True
        """
        return self.config.objective.decoder(decoder, tokens_per_step)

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

    def encode(self, problems: ProblemsLike) -> Problems:
        """Problems as tokens, once they have been checked.

        Args:
          problems: one or more.

        Returns:
          `prompt` and `answer`, each (problem, position), after the seed axis if they have one.

        Example:
          >>> run.encode("15+27").answer.tolist()
          [[0, 0, 0, 0, 0, 0, 4, 2]]
        """
        tokens = self._tokens(problems)
        return tokens if _has_seed_axis(problems) else tokens.take(0)

    def position(
        self, problems: ProblemsLike, digit: int | None = None, *, slot: int | None = None
    ) -> NDArray[np.int32]:
        """Where the model predicts one token of each answer.

        Args:
          problems: one or more.
          digit, slot: one of them names the token.

        Returns:
          An index into the positions of the logits, for each problem.

        Example:
          >>> run.position("15+27", digit=2).tolist(), run.position("15+27", slot=0).tolist()
          ([21], [15])
        """
        if (place := place_of(digit, slot)) is None:
            raise InputError("Give position a digit or a slot.")
        return self.network.position_of(place, self.encode(problems))

    def roles(self, problems: ProblemsLike, name: str | None = None) -> Roles:
        """Lines up the positions of problems, whatever their lengths.

        Args:
          problems: one or more, without a seed axis.
          name: as for `token_labels`.

        Returns:
          `labels`, such as "a2" for the tens digit of a; and `at` (problem, position), the index of
          each position's label, or -1 at padding.

        Example:
          >>> run.roles(["15+27", "36+48"]).labels[5:8]
          ['a2', 'a1', '+']
        """
        site = site_of(name or self.activation_names[0], self.network, pooled=True)
        tokens = self._shared(problems)
        shown = self.config.objective.default_input(self.network.layout, tokens.answer)
        with jax.ensure_compile_time_eval():
            return roles_at(self.network, site, tokens, shown)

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
        return tokens if _has_seed_axis(problems) else tokens[0]

    def token_labels(self, problem: ProblemsLike, name: str | None = None) -> list[str]:
        """Names for an activation's positions, such as a plot's ticks.

        Args:
          problem: one problem.
          name: the activation, which matters if the model has an encoder. By default the first.

        Example:
          >>> " ".join(run.token_labels("15+27")[:9])
          '<bos> 0 0 0 0 1 5 + 0'
        """
        site = site_of(name or self.activation_names[0], self.network)
        tokens, *others = np.concatenate(self._tokens_at(site, problem))
        if others:
            raise InputError(f"token_labels takes one problem, not {len(others) + 1}.")
        names = self.task.token_spec.vocabulary.names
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
        return OtherWeights(self, trees.fitted(params, self.network.shapes, len(self.seeds)))

    def with_held_out(self, problems: ProblemsLike) -> "Run":
        """This run, for code that reads `held_out`.

        Args:
          problems: what `held_out` is to give. The log and `trained_on` stay as they are.

        Example:
          >>> run.with_held_out(["1+2", "3+4"]).held_out.size
          2
        """
        other = copy.copy(self)
        vars(other)["_held_out"] = self._shared(problems)
        return other

    def with_machine(
        self, *, seeds_at_once: int | None = None, memory_gb: float | None = None
    ) -> "Run":
        """This run, with limits on what its queries and analyses take of a device.

        Args:
          seeds_at_once: the most seeds that an accelerator works on at a time.
          memory_gb: the memory to plan for. By default, most of what is free.

        Example:
          >>> run.with_machine(memory_gb=0.5).predict("1+2").shape
          (2, 1)
        """
        machine = build(MachineSettings, {"seeds_at_once": seeds_at_once, "memory_gb": memory_gb})
        other = copy.copy(self)
        vars(other)["_mapper"] = dataclasses.replace(self._mapper, machine=machine)
        return other

    def require_stored(self, needed: str) -> None:
        """Refuses other weights than the run's own.

        Args:
          needed: what they lack, for the message.

        Example:
          >>> run.require_stored("log")
        """
        if not self.is_stored:
            raise NotStored(
                f"Weights from with_params or untrained have no {needed}. Use the run itself, or "
                "make a run of them with from_params."
            )

    def apply(
        self,
        params: Params,
        tokens: ArrayLike | Problems,
        hooks: Mapping[str, Callable[[Array], Array | None]] | None = None,
        keep: str | Sequence[str] | None = None,
    ) -> Any:
        """One seed's model as a pure function, with gradients of any order and mode.

        Args:
          params: one seed's weights: `params()` without the seed axis.
          tokens: (problem, position), as `tokens` gives them. Or problems such as `held_out`, with
            the answer as it stands; a model with an encoder takes only those.
          hooks: by activation, a function of it (problem, ...) that gives what to go on with, or
            None to leave it.
          keep: activations to give too.

        Returns:
          Logits (problem, position, vocab); with `keep`, those and a dict of the activations.

        Example:
          >>> tens, four = run.position("15+27", digit=2)[0], 4
          >>> def logit(params):
          ...     return run.apply(params, run.tokens("15+27"))[0, tens, four]
          >>> jax.vmap(jax.grad(logit))(run.params())["unembed"]["bias"][:, four].tolist()
          [1.0, 1.0]
        """
        names = [keep] if isinstance(keep, str) else list(keep or ())
        with self._guard.tracing():
            logits, kept = applying.apply(self.network, params, tokens, hooks or {}, names)
        return logits if keep is None else (logits, kept)

    def loss(
        self, params: Params, problems: ProblemsLike, key: PRNGKeyArray | None = None
    ) -> Array:
        """One seed's training loss as a pure function, with gradients of any order and mode.

        Args:
          params: as for `apply`.
          problems: one batch, without a seed axis.
          key: draws what training would: masks, dropout and the start of position ids. Without
            one, there is no dropout, ids are those of tests, and the masks are always the same.

        Example:
          >>> run.map_seeds(run.loss, run.batch(0), step=0).shape
          (2,)
        """
        batch = problems if isinstance(problems, Problems) else self.encode(problems)
        with self._guard.tracing():
            return applying.loss(self._trainer, params, batch, key)

    def map_seeds(
        self,
        function: Callable[..., Any],
        *arrays: Any,
        step: int | None = None,
        by_problem: bool = False,
    ) -> Any:
        """Compiles a function of one seed, and applies it to every seed, on all devices.

        Args:
          function: is called as `function(params, *arrays)`, without their seed axes. It is traced
            at every call, unless it is a frozen dataclass, whose fields must then be all it reads.
          *arrays: arrays or trees of them, with the seed axis first. That may have length 1.
          step: the checkpoint.
          by_problem: whether the next axis, of the arrays and the results, is one of problems that
            can be taken in batches, as large as fit the memory.

        Returns:
          What `function` gives, as NumPy arrays with the seed axis first.

        Example:
          >>> run.map_seeds(run.apply, run.tokens(["1+2", "3+4", "5+6"])[None]).shape
          (2, 3, 25, 16)
        """
        params = self._weights(step).on_devices
        return self._mapper.map(function, params, arrays, by_problem=by_problem)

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
        decoder: DecoderLike | None = None,
        edits: Edits = (),
        tokens_per_step: int | None = None,
        temperature: float = 0.0,
        samples: int | None = None,
    ) -> NDArray[np.str_]:
        """Every seed's answers, without their scratchpads.

        Args:
          problems: one or more.
          step: the checkpoint.
          decoder: one of `decoders`, perhaps with settings, as in "threshold:level=0.8"; or a
            `Decoder`.
          edits: one or more from `arithjax.edits`, which act at every step of decoding.
          tokens_per_step: how many tokens a pass reveals, for the decoders that have that setting.
          temperature: 0 takes the likeliest token; any other draws from softmax(logits / it).
          samples: how many answers to draw for each problem. Each depends on the seed, the problem
            and its own index.

        Returns:
          Text (seed, problem), or (seed, problem, sample); "?" where no answer is spelled as the
          model spelled it.

        Example:
          >>> run.predict(["1+2", (30, 4), "5+6"], temperature=1, samples=5).shape
          (2, 3, 5)
        """
        step, tokens = self.checkpoint(step), self._tokens(problems)
        answers = self.decode(
            tokens,
            step=step,
            decoder=decoder,
            edits=edits,
            tokens_per_step=tokens_per_step,
            temperature=temperature,
            samples=samples,
        ).answer
        texts = decoding.as_text(self.task, tokens, answers)
        return np.where(self._weights(step).finite, texts.T, "?").T

    def decode(
        self,
        problems: ProblemsLike,
        *,
        step: int | None = None,
        decoder: DecoderLike | None = None,
        edits: Edits = (),
        tokens_per_step: int | None = None,
        temperature: float = 0.0,
        samples: int | None = None,
        max_passes: int | None = None,
    ) -> Decoded:
        """The answers' tokens, after any scratchpad's, and their trace.

        Args:
          problems, step, decoder, edits, tokens_per_step, temperature, samples: as for `predict`.
          max_passes: stops after that many, and gives what the next would read. A position that no
            pass has filled has the order -1.

        Returns:
          `answer`, `order` and `confidence`, each (seed, problem, answer position): the tokens,
          the pass that last filled each, and the untempered probability that it had. `passes`
          (seed, problem) counts the forward passes. `samples` adds an axis after the problem's.

        Example:
          >>> run.decode("1+2").order[0, 0].tolist()
          [0, 1, 2, 3, 4, 5, 6, 7]
        """
        given = {"temperature": temperature, "samples": samples, "max_passes": max_passes}
        options = build(decoding.Options, {k: x for k, x in given.items() if x is not None})
        objective, network, seeds = self.config.objective, self.network, len(self.seeds)
        how = decoding.decoding_for(self.decoder(decoder, tokens_per_step), network.layout, options)
        tokens, edits = self._tokens(problems), listed_edits(edits)
        if not objective.causal:
            require_one_value(edits, network)
        traced, batch = batch_of(tokens, edits, None, network, seeds)
        query = queries.Decode(network, traced, objective)
        ask = functools.partial(self._ask, query, step=step, shared=(how,))
        return decoding.sampled(ask, batch, options.samples, seeds)

    def activations(
        self,
        problems: ProblemsLike,
        names: str | Sequence[str] | None = None,
        step: int | None = None,
        *,
        digit: int | None = None,
        slot: int | None = None,
        pooled: bool = False,
        edits: Edits = (),
        answer_input: ArrayLike | Literal["decoded", "true", "masked"] | None = None,
        decoder: DecoderLike | None = None,
    ) -> dict[str, NDArray[np.float32]]:
        """The model's named activations.

        Args:
          problems, step, edits: as for `predict`.
          names: from `activation_names`, or unambiguous endings of them. By default all.
          digit, slot: keeps only the position that predicts that token of the answer.
          pooled: averages over the positions that are not padding.
          answer_input: the tokens in the answer's place. By default "decoded", which gives each
            position what it saw while the model decoded. Or "true", "masked", or any tokens.
          decoder: the one for "decoded".

        Returns:
          By name, arrays (seed, problem, position, ...); patterns are (..., head, query, key).
          With one of those three they have no position axis. Where there is padding they are
          NumPy's masked arrays, so that it enters no mean.

        Example:
          >>> run.activations("15+27", "post_mlp", digit=2)["post_mlp"].shape
          (2, 1, 16)
        """
        network, step, place = self.network, self.checkpoint(step), place_of(digit, slot)
        if place and pooled:
            raise InputError(
                f"Ask for one {place.kind}'s position or for the pooled mean, not both."
            )
        if names is None:
            names = [n for n in self.activation_names if place is None or not is_of_source(n)]
        names = [names] if isinstance(names, str) else list(names)
        tokens, edits = self._tokens(problems), listed_edits(edits)
        traced, batch = batch_of(tokens, edits, place, network, len(self.seeds))
        sites = tuple(site_of(name, network, place, pooled=pooled) for name in names)
        query = queries.Observe(network, traced, sites, pooled)
        ask = functools.partial(self._ask, step=step)
        given = "decoded" if answer_input is None else answer_input
        decodes = isinstance(given, str) and given == "decoded"
        if decoder is not None and not decodes:
            raise InputError('decoder is only for answer_input="decoded".')
        chosen = self.decoder(decoder)
        if not decodes:
            batch = batch._replace(answer=self._answer_input(given, tokens))
        # An encoder never sees the answer, and a bare one-token answer is never an input.
        spec = self.task.token_spec
        is_unread = network.causal and not spec.has_marks and spec.answer_length == 1
        if decodes and not self.config.objective.reads_answer:
            batch, is_unread = batch._replace(answer=self._answer_input("masked", tokens)), True
        if not decodes or is_unread or all(map(is_of_source, sites)):
            values = observing.as_given(ask, query, batch)
        else:
            decode = functools.partial(self.decode, tokens, step=step, decoder=decoder, edits=edits)
            values = observing.as_decoded(ask, query, batch, decode, chosen)
        return dict(zip(names, values, strict=True))

    def _answer_input(self, given: Any, tokens: Problems) -> NDArray[np.int32]:
        if not isinstance(given, str):
            return self._tokens(Problems(tokens.prompt, given)).answer
        words = [
            "decoded",
            "true",
            *([] if self.config.objective.is_teacher_forced else ["masked"]),
        ]
        if given not in words:
            raise unknown("answer_input", given, words)
        if given == "true":
            return tokens.answer
        return np.full_like(tokens.answer, self.network.layout.blank)

    def _ask(
        self, query: Callable[..., Any], batch: Any, step: int | None, shared: tuple[Any, ...] = ()
    ) -> Any:
        params = self._weights(step).on_devices
        return self._mapper.ask(query, params, batch, shared)

    def _tokens_at(self, name: str, problems: ProblemsLike) -> NDArray[np.int32]:
        """(seed or 1, problem, position)."""
        layout, tokens = self.network.layout, self._tokens(problems)
        prompt, answer = (x.reshape(-1, x.shape[2]) for x in tokens)
        shown = self.config.objective.default_input(layout, answer)
        # A user may ask for them inside a traced function.
        with jax.ensure_compile_time_eval():
            found = np.array(layout.tokens_at(name, *map(jnp.asarray, (prompt, shown))), np.int32)
        return found.reshape(*tokens.prompt.shape[:2], -1)

    @functools.cached_property
    def _held_out(self) -> Problems:
        return self.lineage.split.held_out

    @functools.cached_property
    def _fixed_sets(self) -> Problems:
        return self.lineage.split.fixed_sets(self.seeds)

    @functools.cached_property
    def _trainer(self) -> Trainer:
        return trainer_for(self.config)

    @functools.cached_property
    def _batch_at(self) -> Callable[..., Problems]:
        return backend.jit(self._trainer.data.batch_at)

    def _weights(self, step: int | None) -> Weights:
        return self._checkpoints.weights(self.checkpoint(step))

    def _tokens(self, problems: ProblemsLike) -> Problems:
        return tokens_of(problems, self.network, len(self.seeds))

    def _shared(self, problems: ProblemsLike) -> Problems:
        if (tokens := self._tokens(problems)).size > 1:
            raise InputError("This takes the same problems for all seeds: no seed axis.")
        return tokens.take(0)


class OtherWeights(Run):
    """A run's task and model, with the same given weights at every step. It has no log."""

    is_stored = False

    def __init__(self, run: Run, params: Params) -> None:
        vars(self).update(vars(run))
        self._own = Weights(params)

    @property
    def diverged(self) -> dict[int, int]:
        return dict.fromkeys(np.array(self.seeds)[~self._own.finite].tolist(), 0)

    def _weights(self, step: int | None) -> Weights:
        self.checkpoint(step)
        return self._own


def _has_seed_axis(problems: ProblemsLike) -> bool:
    return isinstance(problems, Problems) and np.ndim(problems.prompt) == 3
