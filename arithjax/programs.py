"""Compiles a function with as much effort as its work repays.

On a CPU, a *quick* executable takes a fifth of the time to compile that a *tuned* one does, and
three to ten times as long to run. They differ in rounding alone.
"""

import contextlib
import functools
import hashlib
import threading
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from arithjax.collector import collector_paused
from arithjax.cost import cost_of

# Tuning takes about 2.5 ms an equation, and saves about 1.6 ns an element.
_ELEMENTS_THAT_REPAY_AN_EQUATION = 1_500_000
# Of the time that tuning would take, how much a quick executable may lose before it is replaced.
_PATIENCE = 0.5
# These need the Python function, which an executable no longer has.
_DEBUGGING_MODES = ("jax_disable_jit", "jax_debug_nans", "jax_debug_infs")


def is_debugging() -> bool:
    return any(getattr(jax.config, mode) for mode in _DEBUGGING_MODES)


class Options(NamedTuple):
    """XLA's, for each effort. Where there are no `quick` ones, everything is tuned."""

    tuned: dict[str, Any]
    quick: dict[str, Any] | None


class Lowered:
    """A function that has been traced for one set of shapes.

    Attributes:
      work: what one call costs a device, in elements.
      tuning: what tuning costs, in the same unit. It is 0 if there is no other choice.
    """

    def __init__(self, traced: Any, options: Options) -> None:
        equations, self.work = cost_of(traced.jaxpr.jaxpr)
        self.tuning = 0 if options.quick is None else equations * _ELEMENTS_THAT_REPAY_AN_EQUATION
        self._lowered, self._options, self._calls = traced.lower(), options, 0
        self._executables: dict[bool, Any] = {}
        self._working_bytes: dict[bool, int] = {}
        # Both efforts read one MLIR module, which two threads must not do at once.
        self._compiling = threading.Lock()

    def as_text(self) -> str:
        return str(self._lowered.as_text())

    def worth_tuning(self, calls: float) -> bool:
        return calls * self.work >= _PATIENCE * self.tuning

    def executable(self, *, tuned: bool) -> Callable[..., Any]:
        if tuned not in self._executables:
            with self._compiling:
                if tuned not in self._executables:
                    options = self._options.tuned if tuned else self._options.quick
                    self._executables[tuned] = self._lowered.compile(options or None)
        return self._executables[tuned]

    def compile_ahead(self, *, tuned: bool) -> None:
        """On another thread. If that fails, `executable` tries again and raises the error."""
        pool = ThreadPoolExecutor(1)
        pool.submit(self.executable, tuned=tuned)
        pool.shutdown(wait=False)

    def would_tune(self, calls: int) -> bool:
        """Whether the calls so far and that many more would repay a tuned executable."""
        return True in self._executables or self.worth_tuning(self._calls + calls)

    def for_next_calls(self, calls: int, more: int) -> Callable[..., Any]:
        """Returns the executable for `calls` calls now, which `more` calls are to follow."""
        tuned = self.would_tune(calls + more)
        self._calls += calls
        return self.executable(tuned=tuned)

    def working_bytes(self, *, tuned: bool) -> int:
        """Returns what a call needs on a device beyond its arguments, as the compiler counts it."""
        if tuned not in self._working_bytes:
            executable: Any = self.executable(tuned=tuned)
            counted = executable.memory_analysis()
            results = counted.output_size_in_bytes - counted.alias_size_in_bytes
            self._working_bytes[tuned] = counted.temp_size_in_bytes + results
        return self._working_bytes[tuned]


class Program:
    """A function that is traced, lowered and called under `settings`. `jit` is for `jax.jit`."""

    def __init__(
        self,
        function: Callable[..., Any],
        options: Options,
        settings: Callable[[], contextlib.AbstractContextManager[None]],
        **jit: Any,
    ) -> None:
        self._options, self._settings = options, settings
        self._jitted = jax.jit(function, **jit)
        self._for_debugging = jax.jit(function, compiler_options=options.tuned or None, **jit)
        self._by_shapes: dict[Any, Lowered] = {}

    def __call__(self, *arguments: Any, tuned: bool | None = None, more: int = 0) -> Any:
        """`tuned` fixes the effort, for results that must repeat bit for bit. Otherwise it follows
        the work, of which `more` calls are still to come."""
        return self.prepare(*arguments, tuned=tuned, more=more)(*arguments)

    def prepare(
        self, *arguments: Any, tuned: bool | None = None, calls: int = 1, more: int = 0
    ) -> Callable[..., Any]:
        """Compiles for `calls` calls with arguments of these shapes, and returns a function that
        any thread can call."""
        executable: Callable[..., Any]
        if is_debugging():
            executable = self._for_debugging
        elif tuned is None:
            executable = self.lower(*arguments).for_next_calls(calls, more)
        else:
            executable = self.lower(*arguments).executable(tuned=tuned)

        def run(*given: Any) -> Any:
            with self._settings():
                return executable(*given)

        return run

    def lower(self, *arguments: Any) -> Lowered:
        """For arrays, or their shapes and shardings."""
        with self._settings():
            leaves, structure = jax.tree.flatten(arguments)
            shapes = structure, *((x.shape, x.dtype) for x in map(jax.typeof, leaves))
            if shapes not in self._by_shapes:
                with collector_paused(), jax.disable_jit(False):
                    self._by_shapes[shapes] = Lowered(self._jitted.trace(*arguments), self._options)
        return self._by_shapes[shapes]


@dataclass(frozen=True)
class Frozen:
    """A user's function, as it behaved when it was traced. Two are equal if they compute the same,
    whichever Python functions they came from."""

    fingerprint: str
    function: Callable[..., Any] = field(compare=False)

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)


def frozen(function: Callable[..., Any], *inputs: Any) -> Frozen:
    """Runs `function` now, on trees of those shapes."""
    # A new function at each call, since JAX keeps the traces of one that it has seen.
    traced, result = jax.make_jaxpr(functools.partial(function), return_shape=True)(*inputs)
    # The arrays that it closes over may be changed in place later.
    evaluate = functools.partial(jax.core.eval_jaxpr, traced.jaxpr)
    constants, structure = [x.copy() for x in traced.consts], jax.tree.structure(result)
    lowered = jax.jit(evaluate, keep_unused=True).lower(constants, *jax.tree.leaves(inputs))
    return Frozen(
        digest_of(lowered.as_text(), constants),
        lambda *given: jax.tree.unflatten(structure, evaluate(constants, *jax.tree.leaves(given))),
    )


def digest_of(text: str, constants: Sequence[Any] = ()) -> str:
    """Of a lowered program and its constants. Two that have the same compute the same."""
    # Neither a callback's Python is in the text, nor from jax 0.12 an inner jit's large arrays.
    if "callback" in text or "jax.const" in text:
        return str(uuid.uuid4())
    digest = hashlib.sha256(text.encode())
    for x in constants:
        is_key = jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)
        digest.update(np.asarray(jax.random.key_data(x) if is_key else x).tobytes())
    return digest.hexdigest()
