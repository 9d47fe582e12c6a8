"""The objective interface, for one seed."""

import functools
from typing import ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from arithjax.config.components import Component
from arithjax.config.fields import bounded, build, coerce, normalize_name
from arithjax.decoders import GREEDY, NAMES, Decoder, naming
from arithjax.decoders.naming import DecoderLike
from arithjax.decoders.rule import Rule
from arithjax.errors import InputError
from arithjax.models.layout import Layout
from arithjax.models.network import BoundModel
from arithjax.objectives import decoding
from arithjax.objectives.chunks import by_chunks
from arithjax.objectives.decoding import Decoded, Decoding
from arithjax.objectives.masking import Masks, draw_masks
from arithjax.objectives.unmasking import unmask
from arithjax.tasks.tokens import Problems


class Objective(Component):
    """A loss of your own. Subclass it with a `name`, `causal` and `loss`.

    A subclass is a frozen dataclass: its annotated fields become settings under `objective.`.

    Attributes:
      causal: if true, each answer token is predicted from those before it, and decoding is greedy.
        If false, it is predicted in its own place, and decoding unmasks the answer with any
        `Decoder`.
      reads_answer: if false, a causal model only ever has `model.blank` in the answer's place,
        and decodes in one pass.

    Example:
      >>> import optax
      >>> class Smoothed(arithjax.Objective):
      ...     name = "smoothed"
      ...     causal = True
      ...     def loss(self, model, batch, key):
      ...         logits = model.logits(batch.prompt, batch.answer)
      ...         targets = jax.nn.one_hot(batch.answer, logits.shape[-1])
      ...         smoothed = optax.smooth_labels(targets, 0.1)
      ...         return optax.softmax_cross_entropy(logits, smoothed).mean()
      >>> config = arithjax.preset("c2:tiny", {"objective.name": "smoothed"})
      >>> arithjax.train(config, "runs/smoothed").decoders
      ('greedy',)
    """

    kind = "objective"
    causal: ClassVar[bool]
    reads_answer: ClassVar[bool] = True

    tokens_per_step: int = bounded(1, 1, 4096)

    def __post_init__(self) -> None:
        if not hasattr(self, "causal"):
            raise InputError(f"The objective {self.name!r} must set causal to True or False.")
        if self.causal and self.tokens_per_step != 1:
            raise InputError("objective.tokens_per_step is only for objectives such as mdm.")

    def loss(self, model: BoundModel, batch: Problems, key: PRNGKeyArray) -> Float[Array, ""]:
        """One seed's loss on one batch.

        Args:
          model: `model.logits(prompt, answer)` gives (batch, answer, vocab), the logits that
            predict each answer token with `answer` as the input. `model.mask` is the <mask> token.
          batch: the tokens `batch.prompt` (batch, prompt) and `batch.answer` (batch, answer).
          key: for any random draws. It depends on the seed and the step.

        Returns:
          A scalar.
        """
        raise InputError(f"The objective {self.name!r} must define loss().")

    def scores(
        self,
        model: BoundModel,
        trained: Problems,
        tested: Problems,
        count: Array,
        keys: tuple[PRNGKeyArray, PRNGKeyArray],
    ) -> tuple[Bool[Array, " problem"], Float[Array, ""]]:
        """Returns what the log needs: which of the `trained` and then the `tested` problems are
        solved, and the loss of the first `count` tested ones. `keys` are for those two."""
        solved = self.solved(model, joined(trained, tested), keys[0])
        return solved, self.loss_of_first(model, tested, keys[1], count)

    def loss_of_first(
        self, model: BoundModel, batch: Problems, key: PRNGKeyArray, count: Array
    ) -> Float[Array, ""]:
        """Returns the loss of the first `count` problems. The rest of the batch repeats them."""
        index = jnp.arange(batch.size)
        share = shares_of_first(batch.size, count)
        most = model.layout.most_at_once

        def of_chunk(chunk: Problems, share: Array, index: Array) -> tuple[Array, Array]:
            """Returns a loss and a weight for each problem. Their weighted mean is the chunk's."""
            own_key = key if batch.size <= most else jax.random.fold_in(key, index[0])
            counted = share * self.problem_weights(model, chunk)
            if self.takes_weights:
                assert isinstance(self, PaperObjective)
                loss = self.weighted_loss(model, chunk, own_key, share / share.mean())
                return jnp.full_like(share, loss), counted
            # A user's loss takes no weights, so it gets the problems one by one if some repeat.
            singly = jax.tree.map(lambda x: x[:, None], chunk)
            keys = jax.random.split(own_key, chunk.size)
            each = jax.vmap(functools.partial(self.loss, model))(singly, keys)
            return jnp.where(count == batch.size, self.loss(model, chunk, own_key), each), counted

        losses, weights = by_chunks(of_chunk, most, batch, share, index)
        return (losses * weights).sum() / weights.sum()

    def problem_weights(self, model: BoundModel, batch: Problems) -> Float[Array, " batch"]:
        """Returns how much each problem counts in the mean that the loss takes. A loss that is a
        mean over tokens gives their number, so that chunks of a test set are weighted rightly.

        Args:
          model, batch: as for `loss`.
        """
        return jnp.ones(batch.size)

    @property
    def takes_weights(self) -> bool:
        """Whether the loss is one of ours: a mean over problems, which can be given weights."""
        return isinstance(self, PaperObjective) and type(self).loss is PaperObjective.loss

    @property
    def decoders(self) -> tuple[str, ...]:
        """The names of the built-in decoders for this objective. The first is the default."""
        return (GREEDY,) if self.causal else NAMES

    def decoder(
        self, given: DecoderLike | None = None, tokens_per_step: int | None = None
    ) -> Decoder | None:
        """Returns the decoder with all of its settings, or None if the objective is causal."""
        given = self.decoders[0] if given is None else given
        is_greedy = isinstance(given, str) and normalize_name(given) == GREEDY
        if self.causal != is_greedy:
            raise InputError(
                f"A model that was trained by {self.name} has no decoder "
                f"{getattr(given, 'name', given)!r}. Choose from: {', '.join(self.decoders)}."
            )
        # Unless the config says otherwise, a user's decoder keeps its own pace.
        pace = {"tokens_per_step": self.tokens_per_step} if self.tokens_per_step > 1 else {}
        decoder = None if is_greedy else naming.built(given, pace)
        count = coerce(tokens_per_step, int | None, "tokens_per_step")
        if count is None or (count == 1 and self.is_teacher_forced):
            return decoder
        if decoder is None or "tokens_per_step" not in decoder.settings:
            name = decoder.name if decoder else GREEDY
            raise InputError(f"The decoder {name!r} cannot use tokens_per_step: leave it out.")
        return build(type(decoder), decoder.settings | {"tokens_per_step": count})

    @property
    def default_decoding(self) -> Decoding:
        decoder = self.decoder()
        return Decoding(Rule.of(decoder) if decoder else None)

    def decode(self, model: BoundModel, prompt: Array, key: PRNGKeyArray, how: Decoding) -> Decoded:
        if not self.causal:
            return unmask(model, prompt, key, how)
        return (decoding.greedy if self.reads_answer else decoding.at_once)(model, prompt, key, how)

    def solved(
        self, model: BoundModel, problems: Problems, key: PRNGKeyArray
    ) -> Bool[Array, " batch"]:
        """Which problems the default decoder answers exactly."""
        of_chunk = functools.partial(self._solved_at_once, model, key)
        return by_chunks(of_chunk, model.layout.most_at_once, problems)

    def _solved_at_once(self, model: BoundModel, key: PRNGKeyArray, problems: Problems) -> Array:
        spec = model.layout.spec
        how = self.default_decoding
        if self.is_scored_by_token(model.layout):
            if self.is_teacher_forced:
                logits = decoding.logits_after_truth(model, problems)
                return decoding.solved_greedily(model, problems, logits)
            how = how._replace(truth=problems.answer)
        decoded = self.decode(model, problems.prompt, key, how)
        return spec.is_right(decoded.answer, problems.answer)

    def is_scored_by_token(self, layout: Layout) -> bool:
        """Whether a problem fails at its first wrong token. A scratchpad may be wrong, since only
        the final answer is scored, and a user's own decoding may do anything."""
        return type(self).decode is Objective.decode and not layout.spec.scratchpad_length

    @property
    def is_teacher_forced(self) -> bool:
        """Whether training shows the model the true answer."""
        return self.causal and self.reads_answer

    def default_input(self, layout: Layout, answer: np.ndarray) -> np.ndarray:
        """What stands in the answer's place in `Run.tokens` and the analyses. Without a causal
        mask, a visible lower digit would give the carry away."""
        return answer if self.is_teacher_forced else np.full_like(answer, layout.blank)

    def masks(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Masks:
        return draw_masks(key, shape, "count")


class PaperObjective(Objective):
    """The base class of the built-in objectives `ar` and `mdm`, with their settings."""

    loss_span: Literal["answer", "sequence"] = "answer"
    masking: Literal["count", "independent", "independent_unweighted"] = "count"

    def loss(self, model: BoundModel, batch: Problems, key: PRNGKeyArray) -> Float[Array, ""]:
        return self.weighted_loss(model, batch, key, None)

    def weighted_loss(
        self, model: BoundModel, batch: Problems, key: PRNGKeyArray, weights: Array | None
    ) -> Float[Array, ""]:
        """`weights` are the problems', with a mean of 1."""
        raise NotImplementedError


def joined(first: Problems, second: Problems) -> Problems:
    return Problems(*map(jnp.concatenate, zip(first, second, strict=True)))


def shares_of_first(size: int, count: Array | int) -> Float[Array, " size"]:
    """Returns each row's share in a mean over `count` problems, which the rows repeat in turn."""
    problem = jnp.arange(size) % count
    return 1 / (count * jnp.bincount(problem, length=size)[problem])


def weighted_sum(losses: Float[Array, " row"], weights: Float[Array, " row"]) -> Float[Array, ""]:
    """A row of weight 0, such as padding, adds nothing even if its loss is infinite."""
    return (weights * jnp.where(weights > 0, losses, 0)).sum()


def cross_entropy(
    logits: Float[Array, "row vocab"], targets: Int[Array, " row"]
) -> Float[Array, " row"]:
    """-log p(target). The usual log-softmax rounds it, and the target's gradient, to zero in
    float32 once the target leads by 17."""
    # Rows on the minor axis, as the kernels have them: a CPU then sums whole vectors.
    columns = logits.T
    is_target = jax.nn.one_hot(targets, len(columns), axis=0, dtype=bool)
    others = jax.nn.logsumexp(jnp.where(is_target, -jnp.inf, columns), axis=0)
    return jax.nn.softplus(others - jnp.where(is_target, columns, 0).sum(axis=0))
