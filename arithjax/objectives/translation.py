"""Next-token prediction by an encoder-decoder: the prompt is encoded, the answer decoded."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from arithjax.config.schema import Config
from arithjax.models import short
from arithjax.models.layers import Params
from arithjax.models.tap import NO_TAP, Tap
from arithjax.models.transformer import EncoderDecoder
from arithjax.objectives.next_token import NextLogits, NextToken
from arithjax.tasks import Problems, Task
from arithjax.tasks.tokens import BOS, EOI


class Encoded(NamedTuple):
    """Problems with their encoder states, (problem, position, model)."""

    prompt: Array
    answer: Array
    states: Array


class Translation(NextToken):
    first_prediction = 0

    def __init__(self, config: Config, task: Task) -> None:
        super().__init__(config, task)
        self.vocab_size = self.format.vocabulary[EOI]
        self.model = EncoderDecoder(config.model, self.vocab_size)
        self.length = max(self.format.prompt_length, self.format.answer_length)
        self._fast = config.train.fast_path and short.applies(config.model, self.length)

    def init(self, key: PRNGKeyArray) -> Params:
        prompt = jnp.zeros((1, self.format.prompt_length), jnp.int32)
        answer = jnp.zeros((1, self.format.answer_length), jnp.int32)
        return self.model.init(key, prompt, self._real(prompt), answer)["params"]

    def prepare(self, frozen: Params, problems: Problems) -> Problems | Encoded:
        if "encoder" not in frozen or not self.config.train.fast_path:
            return problems
        return Encoded(*problems, self._encode(frozen, problems.prompt).T)

    def loss(
        self, params: Params, batch: Problems | Encoded, key: PRNGKeyArray
    ) -> Float[Array, ""]:
        return self.mean_loss(self.teacher_forced(params, batch), batch.answer.T)

    def forward(self, params: Params, prompt: Array, answer: Array, tap: Tap) -> Array:
        inputs = prompt, self._real(prompt), self._shift(answer)
        return jnp.asarray(self.model.apply({"params": params}, *inputs, tap))

    def tokens_at(self, name: str, prompt: Array, answer: Array) -> Array:
        return prompt if name.startswith("encoder.") else self._shift(answer)

    def teacher_forced(
        self, params: Params, batch: Problems | Encoded
    ) -> Float[Array, "vocab answer batch"]:
        states = (
            batch.states.T if isinstance(batch, Encoded) else self._encode(params, batch.prompt)
        )
        return self._decode(params, states, batch.prompt, batch.answer)

    def next_logits(self, params: Params, prompt: Array, tap: Tap) -> NextLogits:
        states = self._encode(params, prompt, tap)
        return lambda answer, index: self._decode(params, states, prompt, answer, tap)[:, index]

    def _encode(
        self, params: Params, prompt: Array, tap: Tap = NO_TAP
    ) -> Float[Array, "model source batch"]:
        real = self._real(prompt)
        if self._fast and tap.idle:
            return short.encode(self.config.model, params["encoder"], prompt, real)
        states = self.model.apply({"params": params}, prompt, real, tap, method="encode")
        return jnp.asarray(states).T

    def _decode(
        self, params: Params, states: Array, prompt: Array, answer: Array, tap: Tap = NO_TAP
    ) -> Float[Array, "vocab answer batch"]:
        real, tokens = self._real(prompt), self._shift(answer)
        if self._fast and tap.idle:
            return short.decode(self.config.model, params["decoder"], states, real, tokens)
        logits = self.model.apply({"params": params}, states.T, real, tokens, tap, method="decode")
        return jnp.asarray(logits).T

    def _real(self, prompt: Array) -> Array:
        return ~self.format.vocabulary.is_padding(prompt)

    def _shift(self, answer: Array) -> Array:
        bos = self.format.vocabulary[BOS]
        return jnp.pad(answer[:, :-1], ((0, 0), (1, 0)), constant_values=bos)
