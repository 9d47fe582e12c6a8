import pandas as pd
import pytest
from helpers import assert_close, cli, without_key_bias

import arithjax
from arithjax import ArithjaxError


def test_traced_settings_share_a_program_and_each_point_is_an_ordinary_run(ar, capsys, tmp_path):
    over = "--over=optimizer.learning_rate=3e-3, 1e-2,0.01", "--over=optimizer.clip_norm=none,0.1"
    status, _, notes = cli(capsys, "sweep", "--config=c2:ar,tiny", *over, "--workdir", tmp_path)
    assert (status, notes.count("Training"), notes.count("8 seed(s)")) == (0, 1, 1)
    table = pd.read_csv(tmp_path / "sweep.csv").query("metric == 'loss' and seed == 0")
    assert table.value.nunique() == table.run.nunique() == 4
    assert {path.stem for path in tmp_path.glob("*.png")} == {"sweep", "phases"}
    point = arithjax.load(tmp_path / "learning_rate=0.003,clip_norm=None")
    assert point.config == ar.config
    assert_close(without_key_bias(point.params()), without_key_bias(ar.params()), atol=1e-4)
    assert (
        cli(capsys, "sweep", "--config=c2:ar,tiny", *over, "--workdir", tmp_path)[2].count(
            "already trained"
        )
        == 4
    )


def test_other_settings_run_in_turn(tmp_path):
    table = arithjax.sweep("c2:ar,tiny", {"train.epochs": [1, 5]}, tmp_path, progress=False)
    assert dict(table.groupby("train.epochs").step.max()) == {1: 4, 5: 20}


@pytest.mark.parametrize(
    "over", [{"model.n_heads": [2, 3]}, {"optimizer.rate": [1]}, {"seeds": []}, {}]
)
def test_a_bad_point_stops_the_sweep_before_it_writes(tmp_path, over):
    with pytest.raises(ArithjaxError):
        arithjax.sweep("c2:ar,tiny", over, tmp_path / "sweep")
    assert not list(tmp_path.iterdir())
