"""The sequence `<bos> prompt <eoi> answer <eos>`, and the cheapest way to its logits."""

import abc
import functools
from collections.abc import Callable
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from arithjax import backend
from arithjax.config.schema import Config
from arithjax.models import short
from arithjax.models.layers import Params
from arithjax.models.table import SITES, Entry, Table
from arithjax.models.table_accelerator import AcceleratorTable
from arithjax.models.table_cpu import CpuTable
from arithjax.models.tap import NO_TAP, Rows, Tap
from arithjax.models.transformer import Stack
from arithjax.objectives.base import Objective
from arithjax.tasks import Task
from arithjax.tasks.format import Choices
from arithjax.tasks.tokens import BOS, EOI, EOS

# From sequences, a function that gives the logits of any of their rows.
Reader = Callable[[Int[Array, "batch length"]], Callable[[Rows], Float[Array, "vocab row"]]]


class SingleStack(Objective):
    causal: ClassVar[bool]

    def __init__(self, config: Config, task: Task) -> None:
        super().__init__(config, task)
        self.vocab_size = len(self.format.vocabulary)
        self.model = Stack(config.model, config.model.shape, self.vocab_size, self.causal)
        self.answer_start = self.format.prompt_length + 2
        # An answer of varying length brings its own <eos>.
        self._closing = [self.format.vocabulary[EOS]] * self.format.zero_padded
        self.length = self.answer_start + self.format.answer_length + len(self._closing)

    @abc.abstractmethod
    def table(self, answer_choices: Choices) -> Table:
        """The table for sequences whose answers are made of `answer_choices`."""

    def init(self, key: PRNGKeyArray) -> Params:
        return self.model.init(key, jnp.zeros((1, self.length), jnp.int32))["params"]

    def forward(self, params: Params, prompt: Array, answer: Array, tap: Tap) -> Array:
        return jnp.asarray(self.model.apply({"params": params}, self.sequence(prompt, answer), tap))

    def observe_at(
        self, params: Params, prompt: Array, answer: Array, position: Array, tap: Tap
    ) -> dict[str, Array]:
        # The caller may put any token in the answer's place.
        entries = self.entries((tuple(range(self.vocab_size)),) * self.format.answer_length)
        queries = [entry for entry in entries if entry[0] >= self.first_prediction]
        table, count = self.table_of(entries, queries), len(prompt)
        if not self._suits(table, count, count, tap):
            return super().observe_at(params, prompt, answer, position, tap)
        tokens, rows = self.sequence(prompt, answer), Rows(np.arange(count), position)
        table.tabulate(params, tap)(tokens, rows)
        return tap.seen

    def tokens_at(self, name: str, prompt: Array, answer: Array) -> Array:
        return self.sequence(prompt, answer)

    def sequence(self, prompt: Array, answer: Array) -> Int[Array, "batch length"]:
        def constant(tokens: list[int]) -> Array:
            return jnp.tile(jnp.array([tokens], prompt.dtype), (len(prompt), 1))

        bos, eoi = (constant([self.format.vocabulary[symbol]]) for symbol in (BOS, EOI))
        return jnp.hstack([bos, prompt, eoi, answer, constant(self._closing)])

    def entries(self, answer_choices: Choices) -> list[Entry]:
        bos, eoi = ((self.format.vocabulary[symbol],) for symbol in (BOS, EOI))
        choices = (bos, *self.format.prompt_choices, eoi, *answer_choices, self._closing)
        return [(position, token) for position, tokens in enumerate(choices) for token in tokens]

    def table_of(self, entries: list[Entry], queries: list[Entry]) -> Table:
        kind = CpuTable if backend.on_cpu() else AcceleratorTable
        return kind(self.config.model, self.causal, entries, queries)

    def reader(
        self, params: Params, answer_choices: Choices, examples: int, rows: int, tap: Tap = NO_TAP
    ) -> Reader:
        """The cheapest reader for about `rows` rows of `examples` sequences."""
        if self._suits(table := self.table(answer_choices), examples, rows, tap):
            logits_of = table.tabulate(params, tap)
            return lambda tokens: functools.partial(logits_of, tokens)
        model, fast = self.config.model, self.config.train.fast_path and tap.idle

        def read_from_all(tokens: Array) -> Callable[[Rows], Array]:
            if fast and short.applies(model, self.length):
                logits = short.single_stack(model, params, tokens, causal=self.causal)
            else:
                logits = jnp.asarray(self.model.apply({"params": params}, tokens, tap)).T
            return lambda rows: logits[:, rows.position, rows.example]

        return read_from_all

    @property
    def decoded_choices(self) -> Choices:
        """A decoder can put any of the answer's tokens anywhere."""
        return (self.format.answer_alphabet,) * self.format.answer_length

    def _suits(self, table: Table, examples: int, rows: int, tap: Tap) -> bool:
        possible = self.config.train.fast_path and tap.fits_rows(SITES)
        return possible and table.pays_off(examples, self.length, rows)
