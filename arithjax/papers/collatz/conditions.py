"""The Collatz study's runs."""

from dataclasses import dataclass, replace
from typing import Any

import jax

from arithjax import Run
from arithjax.papers.checkpoints import keeping_what_is_read
from arithjax.studies import Condition

BASES = (2, 3, 4, 6, 8, 9, 10, 12, 16, 18, 24, 27, 32, 36, 48)
OPTIMIZER_BASES = (2, 3, 8)
DEPTHS = (1, 2, 4, 6)
DISTRIBUTIONS = {
    "log_uniform": "log-uniform",
    "residue_stratified": "residue-stratified",
    "carry_stratified": "carry-stratified",
    "carry_stratified_balanced": "carry-stratified, half even",
    "short_carry": "short-carry",
}
INTERVENTIONS = {
    "encoder_transplant": "encoder transplant",
    "decoder_transplant": "decoder transplant",
    "decoder_rewind": "decoder rewind",
    "random_encoder": "frozen random encoder",
}
PARTS = (
    "interventions",
    "probes",
    "bases",
    "optimizer",
    "depth",
    "distributions",
    "transfer",
    "across_bases",
)
# The sweeps' common point: base 8, uniform data and the preset's own depth.
REFERENCE = "base_8"

_PAPER_OPTIMIZER = {"learning_rate": 1e-4, "weight_decay": 0.01, "warmup_steps": 4000}
_OVER_TRAINING = {"step": "all"}
# All of the encoder but its embeddings: base 2 has other tokens, and uses more positions.
_ENCODER_LAYERS = "encoder.layer_*", "encoder.final_norm"


@dataclass(frozen=True)
class Scale:
    """
    Attributes:
      interventions, sweeps: the preset scale of each kind of run.
      depth: that preset's decoder depth.
      matched_mlp: the d_mlp that gives one decoder layer the parameter count of four.
      paper_optimizer_steps: where the preset has another optimizer, the steps given to the
        paper's, whose warm-up alone is as long as a quick run.
    """

    interventions: str
    sweeps: str
    sweep_overrides: dict[str, Any]
    depth: int
    matched_mlp: int
    paper_optimizer_steps: int | None
    seeds: tuple[int, ...] = (0, 1, 2, 3)


SCALES = {
    "paper": Scale("paper", "paper", {"train.steps": 500_000}, 6, 1900, None),
    "quick": Scale("delayed", "quick", {}, 1, 1032, 12_000),
    "tiny": Scale("tiny", "tiny", {}, 1, 184, 20, seeds=(0, 1)),
}


def depth_name(depth: int, scale: str) -> str:
    return REFERENCE if depth == SCALES[scale].depth else f"depth_{depth}"


def paper_optimizer_name(base: int, scale: str) -> str:
    return f"base_{base}{'_paper_optimizer' if SCALES[scale].paper_optimizer_steps else ''}"


def base_24_grafts(scale: str) -> dict[str, str]:
    """Each base-2 run from scratch, and its twin that starts from base 24's encoder."""
    return {name: f"{name}_from_24" for name in ("base_2", paper_optimizer_name(2, scale))}


def conditions(scale: str) -> list[Condition]:
    sweeps = _with_base_24_grafts(_sweeps(scale), scale)
    return keeping_what_is_read([*_interventions(SCALES[scale]), *sweeps])


def _size(run: Run, step: int) -> dict[str, Any]:
    count = sum(leaf[0].size for leaf in jax.tree.leaves(run.params(step)))
    return {"seed": run.seeds, "metric": "parameters", "value": count}


def _interventions(scale: Scale) -> list[Condition]:
    seeds, accuracy = {"seeds": scale.seeds}, {"accuracy": _OVER_TRAINING}
    inside = dict.fromkeys(("probes", "erasure", "representation"), _OVER_TRAINING)
    preset = f"collatz:{scale.interventions}"
    runs = [Condition("scratch", "scratch", preset, seeds, PARTS[:2], accuracy | inside)]
    for name, label in INTERVENTIONS.items():
        source = None if name == "random_encoder" else "scratch"
        runs.append(Condition(name, label, f"{preset},{name}", seeds, PARTS[:1], accuracy, source))
    return runs


def _sweeps(scale_name: str) -> list[Condition]:
    scale = SCALES[scale_name]

    def point(
        name: str,
        label: str,
        parts: tuple[str, ...],
        overrides: dict[str, Any],
        preset: str = "collatz:scratch",
        source: str | None = None,
    ) -> Condition:
        analyses: dict[str, Any] = {"accuracy": {}} | ({"size": _size} if "depth" in parts else {})
        if overrides.get("task.base") in OPTIMIZER_BASES:
            analyses["representation"] = _OVER_TRAINING
        settings = {"seeds": scale.seeds} | scale.sweep_overrides | overrides
        return Condition(name, label, f"{preset},{scale.sweeps}", settings, parts, analyses, source)

    runs = []
    for base in BASES:
        parts: tuple[str, ...] = ("bases", "optimizer") if base in OPTIMIZER_BASES else ("bases",)
        parts += ("depth", "distributions", "transfer") if f"base_{base}" == REFERENCE else ()
        runs.append(point(f"base_{base}", f"base {base}", parts, {"task.base": base}))
    for base in OPTIMIZER_BASES if scale.paper_optimizer_steps else ():
        recipe = {"optimizer": _PAPER_OPTIMIZER, "train.steps": scale.paper_optimizer_steps}
        name, label = paper_optimizer_name(base, scale_name), f"base {base}, paper's optimizer"
        runs.append(point(name, label, ("optimizer",), {"task.base": base, **recipe}))
    for depth in DEPTHS:
        if (name := depth_name(depth, scale_name)) != REFERENCE:
            runs.append(
                point(name, f"depth {depth}", ("depth",), {"model.decoder.n_layers": depth})
            )
    wide = {"model.decoder.n_layers": 1, "model.d_mlp": scale.matched_mlp}
    runs.append(point("width_control", "depth 1, width-matched", ("depth",), wide))
    for name, label in DISTRIBUTIONS.items():
        runs.append(point(name, label, ("distributions",), {"data.distribution": name}))
    transfer, graft = ("transfer",), "encoder_transplant"
    return [
        *runs,
        point("gcd", "GCD from scratch", transfer, {}, "gcd:scratch"),
        point("collatz_to_gcd", "Collatz encoder, GCD", transfer, {}, f"gcd:{graft}", REFERENCE),
        point("gcd_to_collatz", "GCD encoder, Collatz", transfer, {}, f"collatz:{graft}", "gcd"),
    ]


def _with_base_24_grafts(sweeps: list[Condition], scale: str) -> list[Condition]:
    runs, part = {one.name: one for one in sweeps}, ("across_bases",)
    for scratch, grafted in base_24_grafts(scale).items():
        graft = {"init.copy": _ENCODER_LAYERS, "init.freeze": _ENCODER_LAYERS}
        runs[grafted] = replace(
            runs[scratch],
            name=grafted,
            label=f"{runs[scratch].label}, with base 24's encoder",
            overrides={**runs[scratch].overrides, **graft},
            parts=part,
            analyses={"accuracy": {}},
            source="base_24",
        )
    for name in "base_24", *base_24_grafts(scale):
        runs[name] = replace(runs[name], parts=runs[name].parts + part)
    return list(runs.values())
