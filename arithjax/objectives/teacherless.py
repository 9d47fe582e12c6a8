"""Teacherless training (Bachmann and Nagarajan 2024): the whole answer, from the prompt alone."""

from jaxtyping import Array, Float, PRNGKeyArray

from arithjax.models.network import BoundModel
from arithjax.objectives.base import Objective, cross_entropy
from arithjax.tasks.tokens import Problems


class Teacherless(Objective):
    name = "teacherless"
    causal = True
    reads_answer = False

    def loss(self, model: BoundModel, batch: Problems, key: PRNGKeyArray) -> Float[Array, ""]:
        logits = model.logits(batch.prompt, model.blank(batch.answer))
        targets = batch.answer.ravel()
        losses = cross_entropy(logits.reshape(len(targets), -1), targets)
        return losses.mean(where=~model.layout.spec.vocabulary.is_padding(targets))

    def problem_weights(self, model: BoundModel, batch: Problems) -> Float[Array, " batch"]:
        is_token = ~model.layout.spec.vocabulary.is_padding(batch.answer)
        return is_token.sum(axis=1, dtype="float32")
