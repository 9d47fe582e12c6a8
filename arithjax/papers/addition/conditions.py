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
MINIBATCH = {f"{name}_minibatch": f"{label}, batch 64" for name, label in MAIN.items()}
PARTS = ("main", "retraining", "readings", "minibatch", "loss_span", "decoding", "causal")
DECODED = ("mdm_c2", "mdm_resampled")
IN_READINGS = ("ar_c2", "mdm_c2", "ar_c2_minibatch", "mdm_c2_minibatch", "ar_c2_sequence")
# The readings are also compared at these epochs, on the way to the paper's 5,000.
EARLIER_EPOCHS = (500, 1000, 2000)

# The paper's 1,600 problems make 25 batches of 64.
_BATCH_64 = {"train.batch_size": 64, "eval.every": 500}
_BATCH_64_CHECKPOINTS = {"checkpoint.steps": tuple(25 * epoch for epoch in EARLIER_EPOCHS)}


@dataclass(frozen=True)
class Scale:
    """A preset's scale, the study's changes to it, and the parts that the study does not run."""

    preset: str
    overrides: dict[str, Any]
    left_out: tuple[str, ...] = ()


SCALES = {
    "paper": Scale("paper", {}),
    # Fewer epochs and checkpoints than the presets' own, so that the study takes minutes.
    "quick": Scale(
        "quick",
        {"train.epochs": 100, "checkpoint": {"per_decade": 0, "steps": (10, 100, 300, 1000)}},
        left_out=("minibatch",),
    ),
    # The paper's number of seeds, or its width, at what two CPU cores can do in an hour or two.
    "ensemble": Scale(
        "quick",
        {"seeds": tuple(range(30)), "train.epochs": 200},
        left_out=("readings", "minibatch", "loss_span"),
    ),
    "wide": Scale(
        "paper",
        _BATCH_64 | {"seeds": (0, 1, 2, 3), "train.epochs": 400},
        left_out=("retraining", "minibatch"),
    ),
    "tiny": Scale("tiny", {}, left_out=("minibatch",)),
}

_PAPER_ORDERS = ("random", "left_to_right")
# Long cascades are rare, and so this takes more problems than usual.
_SAMPLING: dict[str, Any] = {
    "sampling": {
        "decoders": ("random", "right_to_left", "confidence", "threshold", "entropy_bound"),
        "features": "cascade",
        "size": 3500,
        "samples": 1,
    }
}
_TABLES_2_AND_3: dict[str, Any] = {"geometry": {}, "svm_decoding": {}}
_REPRESENTATION: dict[str, Any] = {
    **_TABLES_2_AND_3,
    "gaussian_theory": {},
    "steering": {},
    "interchange": {"dimensions": (1, 4)},
    "pair_group": examples.pair_group,
    "answer_attention": examples.answer_attention,
}


def conditions(scale: str) -> list[Condition]:
    size = SCALES[scale].preset
    overrides = SCALES[scale].overrides
    # Only the paper scale has a full batch. Every other scale already trains in minibatches.
    has_full_batch = scale == "paper"
    in_minibatches = _BATCH_64 | _BATCH_64_CHECKPOINTS if has_full_batch else overrides

    def preset(name: str, file: str | None = None) -> str:
        objective, data, *_ = name.split("_")
        return f"{file or ('c2' if data == 'c2' else 'c2_resampled')}:{objective},{size}"

    def orders(name: str) -> dict[str, Any]:
        return {"decoders": _PAPER_ORDERS} if name.startswith("mdm") else {}

    def core(name: str) -> dict[str, dict[str, Any]]:
        when = {"step": "all"} if scale == "paper" and name in IN_READINGS else {}
        return {"accuracy": orders(name) | when, "failures": when, "alignment": {"step": "all"}}

    def parts_of(name: str, own_part: str) -> tuple[str, ...]:
        # The part on the loss span builds on the readings.
        shared = ("readings", "loss_span") if name in IN_READINGS else ()
        return tuple(dict.fromkeys((*shared, own_part)))

    runs = []
    for name, label in MAIN.items():
        analyses = core(name) | _REPRESENTATION | (_SAMPLING if name in DECODED else {})
        runs.append(Condition(name, label, preset(name), overrides, PARTS, analyses))
    for name, label in RETRAINED.items():
        retrain, source = preset(name, "retrain"), name.removesuffix("_retrain")
        analyses = {"accuracy": orders(name)}
        runs.append(Condition(name, label, retrain, overrides, ("retraining",), analyses, source))
    for name, label in MINIBATCH.items() if has_full_batch else ():
        parts = parts_of(name, "minibatch")
        analyses = core(name) | _TABLES_2_AND_3
        runs.append(Condition(name, label, preset(name), in_minibatches, parts, analyses))
    whole = in_minibatches | {"objective.loss_span": "sequence"}
    for name, label in SEQUENCE.items():
        parts = parts_of(name, "loss_span")
        runs.append(Condition(name, label, preset(name), whole, parts, core(name)))
    left_out = SCALES[scale].left_out
    kept = [replace(run, parts=tuple(p for p in run.parts if p not in left_out)) for run in runs]
    return [run for run in kept if run.parts]
