"""Fourier analysis, against planted frequencies and closed forms."""

import jax
import numpy as np
import pytest
from helpers import assert_close, planted

import arithjax
from arithjax import ArithjaxError
from arithjax.analysis import fourier
from arithjax.tasks import Addition, Modular
from arithjax.toolkit.plots import select


@pytest.mark.parametrize("modulus", [7, 17, 53, 113])
def test_a_flat_spectrum_has_no_key_frequency_and_a_wave_stands_out(modulus):
    weights = np.random.default_rng(modulus).normal(size=(64, modulus))
    assert not len(fourier.of_weights(weights).keys)
    weights += 2 * np.cos(2 * np.pi * 2 * np.arange(modulus) / modulus)
    assert fourier.of_weights(weights).keys.tolist() == [2]


def test_logits_show_their_frequencies_and_memorised_pairs_show_none():
    generator, (a, b, c) = np.random.default_rng(0), np.indices((23,) * 3)
    unseen = generator.random(23 * 23) < 0.5
    noise, is_right = generator.normal(size=a.shape), (a + b) % 23 == c
    memorised = noise + 20 * is_right * ~unseen.reshape(23, 23, 1)
    assert not len(fourier.of_logits(memorised, unseen).keys)
    waves = sum(np.cos(2 * np.pi * k * (a + b - c) / 23) for k in (4, 9))
    assert fourier.of_logits(memorised + waves, unseen).keys.tolist() == [4, 9]
    assert fourier.of_logits(noise + 20 * is_right, unseen).keys.tolist() == list(range(1, 12))


@pytest.mark.parametrize(
    ("name", "parent", "spec"),
    [
        ("fourier", Modular, "grokking:tiny"),
        ("failures", Addition, "c2:tiny"),
        ("steering", Addition, "c2:tiny"),
    ],
)
def test_an_analysis_of_sums_refuses_a_subclass_with_other_answers(name, parent, spec, tmp_path):
    class Larger(parent):
        name = "larger"

        def answer(self, a, b):
            return max(a, b)

    own = {"modulus": 17} if parent is Modular else {"digits": 2}
    config = arithjax.preset(spec, task=Larger(**own))
    with pytest.raises(ArithjaxError, match=r"a \+ b"):
        arithjax.analyze(planted(config, tmp_path), name)


def test_fourier_finds_planted_frequencies(trained, monkeypatch):
    run, (a, b, c) = trained("grokking:tiny"), np.indices((17,) * 3)

    def wave(frequency, x):
        return np.cos(2 * np.pi * frequency * x / 17)

    params = jax.tree.map(np.zeros_like, run.params())
    params["layer_0"]["mlp"]["output"]["kernel"][:, :16] = np.eye(16)
    params["unembed"]["kernel"][:, :3, :17] = [
        2 * wave(3, c[0, 0]),
        wave(5, c[0, 0] - 2),
        9 + 0 * c[0, 0],
    ]
    built, circuit, rest = (
        run.with_params(params),
        wave(3, a + b - c) + wave(5, a + b - c),
        wave(2, a - c),
    )
    logits = np.tile((4 * circuit + 2 * rest).reshape(289, 17), (2, 1, 1))
    monkeypatch.setattr(built, "activations", lambda *_, **__: {"logits": logits})
    table = arithjax.analyze(built, "fourier").query("seed == 1")

    def loss(logits):
        return (
            np.log(np.exp(logits).sum(axis=2)) - logits[a[..., 0], b[..., 0], (a + b)[..., 0] % 17]
        )

    assert select(table, "key_frequency").value.tolist() == [3, 5]
    assert_close(
        select(table, "power_share").value.to_numpy(), np.array([0, 0, 0.8, 0, 0.2, 0, 0, 0])
    )
    trained = tuple(np.transpose(run.task.decode(run.training_set)[1]))
    expected = {
        "explained_variance": 32 / 36,
        "restricted_loss": loss(4 * circuit).mean(),
        "excluded_loss": loss(2 * rest)[trained].mean(),
    }
    assert {name: select(table, name).value.item() for name in expected} == pytest.approx(expected)
    assert fourier.losses(60.0 * ((a + b) % 17 == c)) == pytest.approx(
        16 * np.exp(-60), rel=1e-9, abs=0
    )
    assert len(arithjax.plot_analysis(run, "fourier", step="all").axes[1].lines) == 5
