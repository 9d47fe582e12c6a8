"""One workload's contenders, timed in turn, round after round. This process takes no device."""

import contextlib
import dataclasses
import functools
import importlib.util
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

from arithjax import host, lens
from arithjax.benchmark import ours
from arithjax.benchmark.long_task import LongTask
from arithjax.benchmark.own_mlp import OwnMlp
from arithjax.benchmark.workers import Contender, Setup
from arithjax.config.schema import Config
from arithjax.errors import ArithjaxError
from arithjax.models.transformer import Transformer

TUNED, FLAX = "arithjax", "arithjax, Flax model"
BEST_PEER = "the best peer, one seed at a time"
# Every lineup has arithjax as it ships, and eager plain PyTorch. "brief" runs that peer as a
# process a core too, "check" adds a `torch.func.vmap` ensemble, and "full" has all.
Lineup = Literal["full", "check", "brief"]
# The Flax model takes a minute for an epoch of 30 seeds on a CPU, so its rounds are shorter.
_SLOW_SHARE = 5
# Choices that only a card can settle.
_GPU_FLAGS = {
    "Triton matmuls": "--xla_gpu_enable_triton_gemm=true",
    "loop in a CUDA graph": "--xla_gpu_enable_command_buffer=+WHILE",
}


class Entry(NamedTuple):
    """`seeds` models in all, trained by one process for each of `setups`."""

    name: str
    group: str
    setups: list[Setup]
    seeds: int
    steps: int


def has_torch() -> bool:
    return importlib.util.find_spec("torch") is not None


def entries(
    config: Config, platform: str, steps: int, *, peers: bool, lineup: Lineup = "full"
) -> Iterator[Entry]:
    """The contenders of `lineup` that can train `config` on `platform`."""
    thorough = lineup == "full"
    seeds = len(config.seeds)
    slow_steps = max(steps // _SLOW_SHARE, 1) if platform == "cpu" else steps
    yield Entry(TUNED, TUNED, [_ours(config)], seeds, steps)
    usual = config
    if isinstance(config.model, OwnMlp):
        usual = dataclasses.replace(config, model=Transformer(**vars(config.model)))
        yield Entry(f"{TUNED}, built-in MLP", "the built-in MLP", [_ours(usual)], seeds, steps)
    if config.data.stream:
        data = dataclasses.replace(config.data, resample="never", stream=None)
        setup = _ours(dataclasses.replace(config, data=data))
        yield Entry(f"{TUNED}, a fixed set", "a fixed set", [setup], seeds, steps)
    if thorough:
        yield Entry(FLAX, "the Flax model", [_ours(config, fast_path=False)], seeds, slow_steps)
    if thorough and config.train.precision != "float32":
        setup = _ours(config, precision="float32")
        yield Entry(f"{TUNED}, float32", "our float32", [setup], seeds, steps)
    for label, flags in _GPU_FLAGS.items() if thorough and platform == "gpu" else ():
        yield Entry(f"{TUNED}, {label}", label, [_ours(config, flags)], seeds, steps)
    if thorough and platform != "cpu":
        setup = functools.partial(ours.setup, config, kernel_platform="cpu")
        yield Entry(f"{TUNED}, a CPU's kernels", "a CPU's kernels", [setup], seeds, steps)
    if peers and platform != "tpu":
        yield from _peer_entries(usual, platform, steps, slow_steps, lineup)


def process_counts(platform: str) -> list[int]:
    """A peer runs as one process, and on a CPU also as a process a core."""
    return sorted({1, host.cpu_count()}) if platform == "cpu" else [1]


def _peer_entries(
    config: Config, platform: str, steps: int, slow_steps: int, lineup: Lineup
) -> Iterator[Entry]:
    thorough = lineup == "full"
    seeds = len(config.seeds)
    cores, graphed = host.cpu_count(), platform == "gpu"
    two_stacks = getattr(config.model, "architecture", None) == "encoder_decoder"
    kinds = {"plain": "nn.Transformer" if two_stacks else "plain PyTorch"}
    is_long = isinstance(config.task, LongTask)
    is_padded = getattr(config.task, "shortest_prompt", None) is not None
    if thorough and not two_stacks and not is_padded and lens.version():
        # On a GPU, its hooks may keep it out of a graph. It cannot share a loop's weights, and it
        # keeps all of a long sequence's attention scores.
        is_hampered = graphed or is_long or getattr(config.model, "loops", 1) > 1
        kinds = {"transformer_lens": "TransformerLens"} | (kinds if is_hampered else {})
    for compiled in (False, True) if thorough else (False,):
        how = (", torch.compile" if compiled else "") + (", CUDA graph" if graphed else "")
        peer = functools.partial(_peer, config, compiled=compiled, graphed=graphed)
        for kind, label in kinds.items():
            for processes in [1] if lineup == "check" else process_counts(platform):
                setups: list[Setup] = [
                    functools.partial(peer, kind, threads=cores // processes)
                ] * processes
                name = label + how + (", a process a core" if processes > 1 else "")
                yield Entry(name, BEST_PEER, setups, processes, steps)
        if lineup != "brief" and (graphed or not compiled):
            setup = functools.partial(peer, "vmap", threads=cores)
            yield Entry(
                f"torch.func.vmap{how}", "a torch.func.vmap ensemble", [setup], seeds, slow_steps
            )


def compete(
    listed: list[Entry], rounds: int, *, exclusive: bool, warm_up: bool = True
) -> Iterator[dict[str, Any]]:
    """A result for each entry. Rounds interleave, so that a drifting machine slows all alike,
    unless the device is `exclusive` to one process at a time. Without `warm_up`, only the first
    step goes untimed."""
    for heat in [[entry] for entry in listed] if exclusive else [listed]:
        with contextlib.ExitStack() as stack:
            started = []
            for entry in heat:
                try:
                    contender = stack.enter_context(
                        contextlib.closing(Contender(entry.name, *entry[2:]))
                    )
                    if warm_up:
                        contender.warm_up()
                    started.append((entry, contender))
                except ArithjaxError as error:
                    # A machine may lack what one peer needs, such as a C++ compiler.
                    if entry.name == TUNED:
                        raise
                    yield {"contender": entry.name, "error": str(error), "passed": False}
            for _ in range(rounds):
                for _, contender in started:
                    contender.time_round()
        for entry, one in started:
            yield {
                "contender": entry.name,
                "group": entry.group,
                "ms a seed and step": 1e3 * one.median,
                "lowest": 1e3 * min(one.step_seconds),
                "highest": 1e3 * max(one.step_seconds),
                "compile s": one.first_step_seconds,
                "peak host GB": one.peak_bytes / 1e9,
            }


def ratios(results: list[dict[str, Any]]) -> dict[str, float]:
    """How many times as fast arithjax is as the best of each other group."""
    best: dict[str, float] = {}
    for result in sorted(
        (x for x in results if "error" not in x), key=lambda x: x["ms a seed and step"]
    ):
        best.setdefault(result["group"], result["ms a seed and step"])
    return {group: time / best[TUNED] for group, time in best.items() if group != TUNED}


def _ours(config: Config, xla_flags: str = "", **train: Any) -> Setup:
    changed = dataclasses.replace(config, train=dataclasses.replace(config.train, **train))
    return functools.partial(ours.setup, changed, xla_flags)


def _peer(config: Config, kind: Any, **options: Any) -> Callable[[int], None]:
    from arithjax.benchmark import peers

    return peers.setup(config, kind, **options)
