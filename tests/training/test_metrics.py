import struct

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, train
from scipy.special import log_softmax

import arithjax
from arithjax.errors import InputError
from arithjax.toolkit import select

SCALES = [1.0]


class Sizes(arithjax.Metric):
    name = "sizes_norm"
    on = "held_out"

    def measure(self, model, batch, key):
        logits = model.logits(batch.prompt, batch.answer)
        return {"logit": -SCALES[-1] * logits.max(), "loss": model.loss(batch)}


def test_metrics_are_logged_and_resumed_and_change_no_weight(ar, tmp_path):
    overrides = {"eval.metrics": "sizes_norm,slot_loss,sharpness"}
    train("c2:ar,tiny", tmp_path, overrides | {"train.steps": 10})
    run = train("c2:ar,tiny", tmp_path, overrides)
    assert_same(run.params(), ar.params())
    log, size = run.metrics, run.config.eval.size
    ours = log[log.metric.isin(ar.metrics.metric)].reset_index(drop=True)
    pd.testing.assert_frame_equal(ours, ar.metrics)

    def logged(metric, step=20):
        return select(log, metric, step=step).value.to_numpy()

    for step in 0, 10, 20:
        np.testing.assert_allclose(
            logged("sizes_norm/loss", step), logged("held_out_loss", step), 1e-5
        )
    seen = run.training_set.take((slice(None), slice(size)))
    logits = run.activations(seen, "logits", slot=5, answer_input="true")["logits"]
    losses = -np.take_along_axis(log_softmax(logits, -1), seen.answer[..., 5, None], -1)
    np.testing.assert_allclose(logged("slot_loss/5"), losses.mean(axis=(1, 2)), 1e-5)
    sharpness = arithjax.analyze(run, "sharpness", size=size).value
    np.testing.assert_allclose(logged("sharpness"), sharpness, rtol=0.01)

    labels = [axes.get_ylabel() for axes in arithjax.plot_training(run).axes]
    assert set(labels[4:]) == {"sharpness", "sizes_norm", "slot_loss"}
    same = arithjax.compare({"a": run, "b": run}, "metrics", metric="sizes_norm/logit")
    assert same.difference.tolist() == [0]

    SCALES.append(2.0)
    with pytest.raises(InputError, match="differs in the metric sizes_norm"):
        train("c2:ar,tiny", tmp_path, overrides | {"train.steps": 30})
    SCALES.pop()


def test_in_a_sweep_a_metric_reads_its_own_runs_settings(tmp_path):
    class Rate(arithjax.Metric):
        name = "rate"

        def measure(self, model, batch, key):
            assert batch.size == model.config.eval.size
            return model.config.optimizer.learning_rate

    config = arithjax.preset("c2:ar,tiny", {"eval.metrics": "rate", "train.steps": 10})
    table = arithjax.sweep(
        config, {"optimizer.learning_rate": [0.25, 0.5]}, tmp_path, progress=False
    )
    rows = select(table, "rate")
    assert rows.value.tolist() == rows["optimizer.learning_rate"].tolist() == [0.25] * 2 + [0.5] * 2


@pytest.mark.parametrize(
    ("label", "result", "message"),
    [
        ("vector", np.ones(3), r"scalar or a dict of them, not shape \(3,\)"),
        ("nothing", None, "not None"),
        ("commas", {"a,b": 1.0}, "letters, digits"),
        ("held_out_loss", 1.0, "has a 'held_out_loss' of its own"),
    ],
)
def test_a_bad_metric_is_refused_before_anything_is_written(label, result, message, tmp_path):
    class Bad(arithjax.Metric):
        name = label

        def measure(self, model, batch, key):
            return result

    with pytest.raises(InputError, match=message):
        train("c2:ar,tiny", tmp_path / "run", {"eval.metrics": label})
    assert not (tmp_path / "run").exists()


def wandb_steps(path):
    """Returns the `_step` of each row in an offline run's file, which is a LevelDB log."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, record, steps = path.read_bytes(), 7, b"", []
    while at < len(data):
        length, kind = struct.unpack_from("<HB", data, at + 4)
        record += data[at + 7 : at + 7 + length]
        at += 7 + length
        # A block of 32 kB is padded where no header fits.
        if -at % 2**15 < 7:
            at += -at % 2**15
        # These kinds are a whole record, and a record's last fragment.
        if kind in (1, 4):
            parsed, record = Record.FromString(record), b""
            if parsed.HasField("history"):
                steps.append(parsed.history.step.num)
    return steps


@pytest.mark.long
def test_wandb_gets_the_log_offline(tmp_path, monkeypatch):
    import wandb

    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false", "SILENT": "true"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    for name in "CONFIG_DIR", "CACHE_DIR", "DATA_DIR":
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path / "home"))
    train("c2:ar,tiny", tmp_path / "run", {"train.steps": 10}, wandb=True)
    train("c2:ar,tiny", tmp_path / "run", wandb=True)
    wandb.teardown()
    files = list(tmp_path.glob("run/wandb/offline-run-*/*.wandb"))
    assert {x.stem for x in files} == {f"run-{(tmp_path / 'run/wandb/id').read_text()}"}
    assert all(b"held_out_accuracy/seed_1" in x.read_bytes() for x in files)
    assert sorted(step for x in files for step in wandb_steps(x)) == [0, 10, 20]
