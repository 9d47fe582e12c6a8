"""A model fitted to a task: its Flax module, its layout, and the cheapest way to its logits."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from arithjax import backend
from arithjax.config.components import is_shipped
from arithjax.errors import InputError
from arithjax.models import kernels
from arithjax.models.foreign import argument_names, users_modules
from arithjax.models.functions import Params
from arithjax.models.hooks import NO_HOOKS, Hooks, Rows, position_axis
from arithjax.models.kernels import Kernel, Plan, Prompt, Reader
from arithjax.models.kernels.base import Stepper, uncached
from arithjax.models.kernels.general import General
from arithjax.models.layout import Layout, Seq2Seq, SingleStack
from arithjax.models.model import Model
from arithjax.models.ops import Ops
from arithjax.models.parts import Parts, is_built_in
from arithjax.models.positions import position_ids
from arithjax.models.precision import Precision, widen
from arithjax.models.stacks import Stack
from arithjax.models.transformer import Transformer
from arithjax.programs import Program
from arithjax.randomness import Purpose, key_for
from arithjax.tasks.base import TokenTask
from arithjax.tasks.tokens import MASK, Place, Problems

_PLAIN = "the Flax model"
# Keeps the stream apart from the halves that the same key is split into.
_DROPOUT = 2**31


@dataclass(frozen=True, eq=False)
class Network:
    model: Model
    task: TokenTask
    causal: bool
    precision: Precision
    fast_path: bool = True

    @functools.cached_property
    def layout(self) -> Layout:
        return self.model.layout(self.task.token_spec, self.causal)

    @functools.cached_property
    def module(self) -> nn.Module:
        sizes = self.layout.vocab_size, self.layout.length, self.causal
        if self._is_builtin:
            assert isinstance(self.model, Transformer)
            return self.model.module(*sizes, self.precision)
        return self.model.module(*sizes)

    @functools.cached_property
    def shapes(self) -> Params:
        return backend.eval_shape(lambda: self.init(key_for(0, Purpose.WEIGHTS)))

    @functools.cached_property
    def activation_shapes(self) -> dict[str, tuple[int, ...]]:
        """For one problem, in the order in which the model computes them."""
        hooks = Hooks(keep=None)
        backend.eval_shape(lambda params: self.forward(params, *self._blank(), hooks), self.shapes)
        return {name: activation.shape[1:] for name, activation in hooks.seen.items()}

    @functools.cached_property
    def shortened(self) -> "Network":
        """The same function of the same weights, with room only for the task's training lengths."""
        model, task = self.model, self.task.for_training()
        if task is self.task or not self._is_builtin:
            return self
        assert isinstance(model, Transformer)
        if not is_built_in(model.attention()):
            return self
        model = replace(model, max_length=model.max_length or self.layout.length)
        return replace(self, model=model, task=task)

    def trim(self, problems: Problems) -> Problems:
        """Without the padding that only a longer network has room for."""
        (prompt, answer), spec = problems, self.layout.spec
        return Problems(prompt[:, : spec.prompt_length], answer[:, : spec.answer_length])

    @functools.cached_property
    def reference(self) -> "Network":
        """The same function in plain `jax.numpy`, which has gradients of any order and mode."""
        return replace(self, precision=replace(self.precision, plain=True), fast_path=False)

    @functools.cached_property
    def parts(self) -> list[Parts]:
        """Each stack's; none, unless this is our transformer."""
        if not self._is_builtin:
            return []
        model, ops = self.model, Ops(self.precision)
        assert isinstance(model, Transformer)
        stacks = [model, model.of_decoder] if isinstance(self.layout, Seq2Seq) else [model]
        return [stack.parts(ops) for stack in stacks]

    @functools.cached_property
    def init(self) -> Callable[[PRNGKeyArray], Params]:
        """The initial weights for a key. Jitted, so that Flax's forward pass is traced once."""
        return jax.jit(self._init, inline=True)

    @functools.cached_property
    def initializer(self) -> Program:
        """The initial weights for a seed."""
        return backend.jit(lambda seed: self.init(key_for(seed, Purpose.WEIGHTS)))

    def _init(self, key: PRNGKeyArray) -> Params:
        inputs, options = self._inputs(*self._blank(), None)
        with users_modules(self.precision):
            variables = self.module.init(key, *inputs, NO_HOOKS, **options)
        if set(variables) != {"params"}:
            raise InputError(
                f"The model {self.model.name!r} must keep all of its state in 'params', and has "
                f"{sorted(variables)}."
            )
        scale = self.model.init_scale
        return jax.tree.map(lambda x: x * scale if x.ndim > 1 else x, dict(variables["params"]))

    def forward(
        self,
        params: Params,
        prompt: Array,
        answer: Array,
        hooks: Hooks = NO_HOOKS,
        shown: Array | None = None,
    ) -> Float[Array, "batch position vocab"]:
        """The Flax model's logits, with `answer` in the answer's place, and any `shown` in the
        prompt's."""
        inputs, options = self._inputs(prompt, answer, hooks.key)
        if shown is not None:
            inputs = (self.layout.to_right_padded(self.layout.tokens(shown, answer), prompt),)
            # Where a <pad> is predicted like any token, the mask must not give it away.
            if "padding_mask" in options:
                options["padding_mask"] = self._options(shown, None)["padding_mask"]
        return self._apply(params, inputs, options, hooks)

    def refilled(self, params: Params, prompt: Array, answer: Array, token: Array) -> Array:
        """`forward`, with `token` at the hidden padding, and zeros for the logits there."""
        (first, *rest), options = self._inputs(prompt, answer, None)
        present = rest[0] if rest else options.get("padding_mask", jnp.ones_like(first, bool))
        logits = self._apply(params, (jnp.where(present, first, token), *rest), options, NO_HOOKS)
        return logits if rest else jnp.where(present[..., None], logits, 0)

    def forward_tokens(
        self, params: Params, tokens: Array, hooks: Hooks
    ) -> Float[Array, "batch position vocab"]:
        """`forward`, from a single stack's whole sequences."""
        assert isinstance(self.layout, SingleStack)
        return self._apply(
            params, (tokens,), self._options(self.layout.prompt_of(tokens), None), hooks
        )

    def _apply(
        self, params: Params, inputs: tuple[Array, ...], options: dict[str, Any], hooks: Hooks
    ) -> Array:
        if not is_shipped(type(self.model)) and (hooks.keep != () or hooks.edits):
            hooks = hooks.counting(self._repeated)
        rngs = None if hooks.key is None else {"dropout": jax.random.fold_in(hooks.key, _DROPOUT)}
        if self._is_builtin:
            variables = {"params": params}
            return jnp.asarray(self.module.apply(variables, *inputs, hooks, rngs=rngs, **options))
        # Flax layers compute in the dtype of their weights.
        variables, inner = (
            {"params": jax.tree.map(self.precision.store, params)},
            hooks.ignoring("logits"),
        )
        with users_modules(self.precision):
            logits = jnp.asarray(self.module.apply(variables, *inputs, inner, rngs=rngs, **options))
        if logits.shape != (wanted := (*inputs[-1].shape, self.layout.vocab_size)):
            raise InputError(
                f"The model {self.model.name!r} must give logits of shape (batch, position, vocab) "
                f"= {wanted}, not {logits.shape}."
            )
        return logits if isinstance(self.layout, Seq2Seq) else hooks("logits", widen(logits))

    def position_of(self, place: Place, problems: Problems) -> np.ndarray:
        """For each problem, the position at which the model reads what predicts that token."""
        layout, shape = self.layout, np.broadcast_shapes(*(x.shape[:-1] for x in problems))
        rows = (
            np.broadcast_to(x, (*shape, x.shape[-1])).reshape(-1, x.shape[-1]) for x in problems
        )
        slots = self.task.slots_of(place, Problems(*rows))
        if (slots < 0).any():
            raise InputError(f"{(slots < 0).sum()} of these answers are too short to have {place}.")
        position = (layout.first_prediction + slots).reshape(shape)
        return (position - layout.shift(problems.prompt)).astype(np.int32)

    def observe_at(
        self, params: Params, prompt: Array, answer: Array, position: Array, hooks: Hooks
    ) -> dict[str, Array]:
        """The activations that `hooks` keep, at one answer position of each problem."""
        plan = Plan(len(prompt), self.layout.answer_positions, len(prompt))
        if kernel := self.kernel(plan, hooks):
            kernel.reader(params, self.prepare(prompt), hooks)(answer)(
                Rows(np.arange(len(prompt)), position)
            )
            return hooks.seen
        self.forward(params, prompt, answer, hooks)
        return {
            name: jax.vmap(functools.partial(jnp.take, axis=position_axis(name)))(whole, position)
            for name, whole in hooks.seen.items()
        }

    def encode(self, frozen: Params, prompt: Array) -> Array | None:
        """The encoder's states, if all of it is among `frozen` and a kernel can start from them."""
        held, needed = (len(jax.tree.leaves(x.get("encoder"))) for x in (frozen, self.shapes))
        # With dropout they differ at every step, and a user's MLP may have some.
        fixed = all(not x.config.dropout and is_built_in(x.mlp) for x in self.parts)
        if isinstance(self.layout, Seq2Seq) and held == needed and fixed:
            kernel = self.kernel(Plan(len(prompt), self.layout.answer_positions, len(prompt)))
            return kernel.encode(frozen, prompt, NO_HOOKS) if isinstance(kernel, General) else None
        return None

    def prepare(self, prompt: Array, key: PRNGKeyArray | None = None) -> Prompt:
        """`key` is for the random start of position ids, in training."""
        ids = None
        if isinstance(self.model, Transformer) and isinstance(self.layout, SingleStack):
            ids = position_ids(self.model, self.layout, self.task, prompt, key)
        return Prompt(prompt, ids, self.layout.present(prompt))

    def kernel(self, plan: Plan, hooks: Hooks = NO_HOOKS) -> Kernel | None:
        if not self.fast_path or not self._is_builtin:
            return None
        assert isinstance(self.model, Transformer)
        return kernels.pick(self.model, self.layout, self.precision, plan, hooks)

    def require_inputs(self) -> None:
        """Refuses a user's module that cannot be told what this task needs it to know."""
        spec, name = self.layout.spec, self.model.name
        hides = (
            spec.is_padded
            if isinstance(self.layout, Seq2Seq)
            else spec.hides_padding and not self.causal
        )
        for parts in self.parts:
            if hides and "mask" not in argument_names(parts.attention):
                raise InputError(
                    f"The attention of {name!r} must hide padding for this config. Define it as "
                    "__call__(self, x, hooks, mask), and use the mask (batch, query, key)."
                )
        needs = {"padding_mask": hides, "position_ids": getattr(self.model, "takes_ids", False)}
        for argument in (x for x in needs if needs[x] and x not in self._takes):
            raise InputError(
                f"The model {name!r} needs {argument}, (batch, position), for this config. "
                f"Define its module as __call__(self, tokens, hooks, {argument}), and use it."
            )

    @property
    def _takes(self) -> frozenset[str]:
        return argument_names(self.module)

    @functools.cached_property
    def _repeated(self) -> frozenset[str]:
        """The activations that a user's module names more than once."""
        hooks = Hooks().counting(())
        backend.eval_shape(lambda x: self.forward(x, *self._blank(), hooks), self.shapes)
        return frozenset(name for name, count in (hooks.calls or {}).items() if count > 1)

    @property
    def _is_builtin(self) -> bool:
        """Whether the module is our own, which takes a precision and names its logits."""
        return type(self.model).module is Transformer.module

    def _inputs(
        self, prompt: Array, answer: Array, key: PRNGKeyArray | None
    ) -> tuple[tuple[Array, ...], dict[str, Any]]:
        """The module's arguments before the hooks, and after them."""
        layout = self.layout
        tokens = layout.to_right_padded(layout.tokens(prompt, answer), prompt)
        if isinstance(layout, Seq2Seq):
            return (jnp.asarray(prompt), layout.padding_mask(prompt), tokens), {}
        return (tokens,), self._options(prompt, key)

    def _options(self, prompt: Array, key: PRNGKeyArray | None) -> dict[str, Any]:
        layout, given = self.layout, self.prepare(prompt, key)
        laid_out = {"position_ids": given.ids, "padding_mask": given.present}
        options = {
            name: layout.to_right_padded(x, prompt) for name, x in laid_out.items() if x is not None
        }
        if isinstance(self.module, Stack):
            return options
        # A user's module gets whichever it names, for every task.
        assert isinstance(layout, SingleStack)
        answer = jnp.zeros((len(prompt), layout.spec.answer_length), prompt.dtype)
        usual = {
            "position_ids": jnp.tile(jnp.arange(layout.length), (len(prompt), 1)),
            "padding_mask": ~layout.spec.vocabulary.is_padding(layout.tokens(prompt, answer)),
        }
        return {name: x for name, x in (usual | options).items() if name in self._takes}

    def _blank(self) -> tuple[Array, Array]:
        spec = self.layout.spec
        return jnp.zeros((1, spec.prompt_length), int), jnp.zeros((1, spec.answer_length), int)


@dataclass(frozen=True)
class BoundModel:
    """A network with one seed's weights: all that an objective sees of a model.

    Attributes:
      encoded: a batch's prompt and its encoder states, where those are already known.
      paths: the kernels that have been used so far, for the user to be told.
      sliced: whether a loss may take a large batch in slices.
    """

    network: Network
    params: Params
    hooks: Hooks = NO_HOOKS
    encoded: tuple[Array, Array | None] | None = None
    paths: set[str] = field(default_factory=set)
    sliced: bool = True

    @property
    def layout(self) -> Layout:
        return self.network.layout

    @property
    def mask(self) -> int:
        """The <mask> token."""
        return self.layout.spec.vocabulary[MASK]

    def blank(self, answer: Array) -> Array:
        """One dummy token in place of each of these."""
        return jnp.full_like(answer, self.layout.blank)

    def logits(
        self, prompt: Int[Array, "batch prompt"], answer: Int[Array, "batch answer"]
    ) -> Float[Array, "batch answer vocab"]:
        """The logits that predict each answer token, with any tokens in the answer's place."""
        positions = self.layout.answer_positions
        plan = Plan(len(prompt), positions, len(prompt) * len(positions))
        rows = self.reader(prompt, plan)(answer)(None)
        return rows.reshape(len(positions), len(prompt), -1).swapaxes(0, 1)

    def reader(self, prompt: Array, plan: Plan, shown: Array | None = None) -> Reader:
        """`shown` stands in the prompt's place. It has the prompt's padding and position ids."""
        kernel = self.network.kernel(plan, self.hooks)
        self.paths.add(f"the {kernel.name} kernel" if kernel else _PLAIN)
        if kernel:
            # An objective may have changed the prompt.
            memory = self.encoded[1] if self.encoded and self.encoded[0] is prompt else None
            given = self.network.prepare(prompt, self.hooks.key)._replace(memory=memory)
            given = given if shown is None else given._replace(tokens=shown)
            return kernel.reader(self.params, given, self.hooks)

        def read(answer: Array) -> Callable[[Rows | None], Array]:
            logits = self.network.forward(self.params, prompt, answer, self.hooks, shown)
            logits = self.layout.to_left_padded(logits, prompt)
            block = logits[:, plan.positions.start : plan.positions.stop].swapaxes(0, 1)
            return lambda rows: logits[rows] if rows else block.reshape(-1, logits.shape[2])

        return read

    def slice_count(self, plan: Plan) -> int:
        """Returns how many slices a loss should cut the plan's rows into."""
        kernel = self.network.kernel(plan, self.hooks)
        return kernel.slice_count() if kernel and self.sliced else 1

    def stepper(self, prompt: Array, plan: Plan) -> tuple[Any, Stepper]:
        """For decoding from left to right: a first cache, and the function of a step."""
        if kernel := self.network.kernel(plan, self.hooks):
            return kernel.stepper(self.params, self.network.prepare(prompt), self.hooks)
        return uncached(self.reader(prompt, plan), self.layout)
