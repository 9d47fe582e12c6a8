"""The addition study's runs."""

from dataclasses import dataclass, replace
from typing import Any

from arithjax.papers.addition import examples
from arithjax.papers.checkpoints import keeping_what_is_read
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
# A part is a value of `--only`, and a section of the report.
PARTS = ("main", "retraining", "readings", "minibatch", "loss_span", "decoding", "causal")
DECODED = ("mdm_c2", "mdm_resampled")
# A reading is one way to fill in what the paper leaves unsaid. These conditions compare three.
READINGS_CONDITIONS = ("ar_c2", "mdm_c2", "ar_c2_minibatch", "mdm_c2_minibatch", "ar_c2_sequence")
# The readings are also compared at these epochs, on the way to the paper's 5,000.
EARLIER_EPOCHS = (500, 1000, 2000)

# The paper's 1,600 problems make 25 batches of 64.
_BATCH_64 = {"train.batch_size": 64, "eval.every": 500}
_BATCH_64_CHECKPOINTS = {"checkpoint.steps": tuple(25 * epoch for epoch in EARLIER_EPOCHS)}


@dataclass(frozen=True)
class Scale:
    """One size of the study: the presets' scale, its overrides, and the parts that it skips."""

    preset_scale: str
    overrides: dict[str, Any]
    left_out: tuple[str, ...] = ()


SCALES = {
    "paper": Scale("paper", {}),
    # Fewer epochs and checkpoints than the presets' own, so that the study takes minutes.
    "quick": Scale(
        "quick",
        {"train.epochs": 100, "checkpoint": {"per_decade": 0, "steps": (10, 100, 300, 1000)}},
    ),
    # This scale has the paper's 30 seeds, with a smaller model.
    "ensemble": Scale(
        "quick",
        {"seeds": tuple(range(30)), "train.epochs": 200},
        left_out=("readings", "loss_span"),
    ),
    # This scale has the paper's width, with four seeds and fewer epochs.
    "wide": Scale(
        "paper",
        _BATCH_64 | {"seeds": (0, 1, 2, 3), "train.epochs": 400},
        left_out=("retraining",),
    ),
    "tiny": Scale("tiny", {}),
}

_PAPER_ORDERS = ("random", "left_to_right")
# Long chains of carries are rare, so this analysis takes more problems than usual.
_SAMPLING: dict[str, Any] = {
    "sampling": {
        "decoders": ("random", "right_to_left", "confidence", "threshold", "entropy_bound"),
        "features": "cascade",
        "size": 3500,
        "samples": 1,
    }
}
_GEOMETRY_AND_SVM: dict[str, Any] = {"geometry": {}, "svm_decoding": {}}
_REPRESENTATION: dict[str, Any] = {
    **_GEOMETRY_AND_SVM,
    "gaussian_theory": {},
    "steering": {},
    "interchange": {"dimensions": (1, 4)},
    "pair_group": examples.pair_group,
    "answer_attention": examples.answer_attention,
}


def conditions(scale: str) -> list[Condition]:
    preset_scale = SCALES[scale].preset_scale
    overrides = SCALES[scale].overrides
    # Only the paper scale has a full batch. Every other scale already trains in minibatches.
    has_full_batch = scale == "paper"
    minibatch_overrides = _BATCH_64 | _BATCH_64_CHECKPOINTS if has_full_batch else overrides

    def preset(name: str, file: str | None = None) -> str:
        objective, data, *_ = name.split("_")
        return f"{file or ('c2' if data == 'c2' else 'c2_resampled')}:{objective},{preset_scale}"

    def decoder_options(name: str) -> dict[str, Any]:
        return {"decoders": _PAPER_ORDERS} if name.startswith("mdm") else {}

    def core_analyses(name: str) -> dict[str, dict[str, Any]]:
        checkpoints = {"step": "all"} if scale == "paper" and name in READINGS_CONDITIONS else {}
        return {
            "accuracy": decoder_options(name) | checkpoints,
            "failures": checkpoints,
            "alignment": {"step": "all"},
        }

    def parts_of(name: str, own_part: str) -> tuple[str, ...]:
        # The part on the loss span builds on the readings.
        shared = ("readings", "loss_span") if name in READINGS_CONDITIONS else ()
        return tuple(dict.fromkeys((*shared, own_part)))

    runs = []
    for name, label in MAIN.items():
        analyses = core_analyses(name) | _REPRESENTATION | (_SAMPLING if name in DECODED else {})
        runs.append(Condition(name, label, preset(name), overrides, PARTS, analyses))
    for name, label in RETRAINED.items():
        retrain, source = preset(name, "retrain"), name.removesuffix("_retrain")
        analyses = {"accuracy": decoder_options(name)}
        runs.append(Condition(name, label, retrain, overrides, ("retraining",), analyses, source))
    for name, label in MINIBATCH.items() if has_full_batch else ():
        parts = parts_of(name, "minibatch")
        analyses = core_analyses(name) | _GEOMETRY_AND_SVM
        runs.append(Condition(name, label, preset(name), minibatch_overrides, parts, analyses))
    whole = minibatch_overrides | {"objective.loss_span": "sequence"}
    for name, label in SEQUENCE.items():
        parts = parts_of(name, "loss_span")
        runs.append(Condition(name, label, preset(name), whole, parts, core_analyses(name)))
    left_out = SCALES[scale].left_out
    if not has_full_batch:
        left_out += ("minibatch",)
    kept = [replace(run, parts=tuple(p for p in run.parts if p not in left_out)) for run in runs]
    return keeping_what_is_read([run for run in kept if run.parts])
