"""The addition study's runs."""

from dataclasses import dataclass, replace
from typing import Any

from arithjax.papers.addition import examples
from arithjax.studies import Condition

MAIN = {
    "ar_c2": "AR on C2",
    "ar_resampled": "resampled AR",
    "mdm_c2": "MDM on C2",
    "mdm_resampled": "resampled MDM",
}
SEQUENCE = {
    "ar_c2_sequence": "AR on C2, whole-sequence loss",
    "ar_resampled_sequence": "resampled AR, whole-sequence loss",
    "mdm_c2_sequence": "MDM on C2, prompt masked too",
}
RETRAINED = {f"{name}_retrain": f"{label}, retrained" for name, label in MAIN.items()}
PARTS = ("main", "retraining", "readings", "loss_span", "decoding", "causal")
# 400, 1,000 and 2,500 epochs of the paper's 5,000.
EARLIER_STEPS = (10_000, 25_000, 62_500)
DECODED = ("mdm_c2", "mdm_resampled")


@dataclass(frozen=True)
class Scale:
    preset: str
    overrides: dict[str, Any]
    left_out: tuple[str, ...] = ()


SCALES = {
    "paper": Scale("paper", {"checkpoint.steps": EARLIER_STEPS}),
    # Fewer epochs and checkpoints than the presets' own, so that the study takes minutes.
    "quick": Scale(
        "quick",
        {"train.epochs": 100, "checkpoint": {"per_decade": 0, "steps": (10, 100, 300, 1000)}},
    ),
    # The paper's number of seeds, or its width, at what two CPU cores can do in an hour or two.
    "ensemble": Scale(
        "quick",
        {"seeds": tuple(range(30)), "train.epochs": 200},
        left_out=("readings", "loss_span"),
    ),
    "wide": Scale("paper", {"seeds": (0, 1, 2, 3), "train.epochs": 400}, left_out=("retraining",)),
    "tiny": Scale("tiny", {}),
}

_PAPER_ORDERS = ("random", "left_to_right")
_READINGS = ("ar_c2", "ar_c2_sequence", "mdm_c2")
# Long cascades are rare, and so this takes more problems than usual.
_SAMPLING: dict[str, Any] = {
    "sampling": {
        "decoders": ("random", "right_to_left", "confidence", "threshold", "entropy_bound"),
        "features": "cascade",
        "size": 3500,
        "samples": 1,
    }
}
_REPRESENTATION: dict[str, Any] = {
    "geometry": {},
    "svm_decoding": {},
    "gaussian_theory": {},
    "steering": {},
    "interchange": {"dimensions": (1, 4)},
    "pair_group": examples.pair_group,
    "answer_attention": examples.answer_attention,
}


def conditions(scale: str) -> list[Condition]:
    size, overrides = SCALES[scale].preset, SCALES[scale].overrides

    def preset(name: str, file: str | None = None) -> str:
        objective, data, *_ = name.split("_")
        return f"{file or ('c2' if data == 'c2' else 'c2_resampled')}:{objective},{size}"

    def orders(name: str) -> dict[str, Any]:
        return {"decoders": _PAPER_ORDERS} if name.startswith("mdm") else {}

    def core(name: str) -> dict[str, dict[str, Any]]:
        when = {"step": "all"} if scale == "paper" and name in _READINGS else {}
        return {"accuracy": orders(name) | when, "failures": when, "alignment": {"step": "all"}}

    runs = []
    for name, label in MAIN.items():
        analyses = core(name) | _REPRESENTATION | (_SAMPLING if name in DECODED else {})
        runs.append(Condition(name, label, preset(name), overrides, PARTS, analyses))
    for name, label in RETRAINED.items():
        retrain, source = preset(name, "retrain"), name.removesuffix("_retrain")
        analyses = {"accuracy": orders(name)}
        runs.append(Condition(name, label, retrain, overrides, ("retraining",), analyses, source))
    whole = overrides | {"objective.loss_span": "sequence"}
    for name, label in SEQUENCE.items():
        parts = ("readings", "loss_span") if name in _READINGS else ("loss_span",)
        runs.append(Condition(name, label, preset(name), whole, parts, core(name)))
    left_out = SCALES[scale].left_out
    kept = [replace(run, parts=tuple(p for p in run.parts if p not in left_out)) for run in runs]
    return [run for run in kept if run.parts]
