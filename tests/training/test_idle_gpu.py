import importlib.metadata

import jax
import jaxlib
import pytest
from helpers import train

import arithjax
from arithjax import backend
from arithjax.training import loop
from arithjax.training.idle_gpu import describe_idle_gpu

MATCHING = jaxlib.__version__


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Sets up a machine with a T4, on which JAX has fallen back to the CPU."""
    monkeypatch.setattr(backend, "on_cpu", lambda: True)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    real_version = importlib.metadata.version

    def machine(driver="580.82.07, 7.5", plugins=None):
        listing = "GPU 0: Tesla T4 (UUID: GPU-1)"
        script = f"#!/bin/sh\nif [ $1 = -L ]; then echo '{listing}'; else echo '{driver}'; fi"
        (tmp_path / "nvidia-smi").write_text(script)
        (tmp_path / "nvidia-smi").chmod(0o755)
        installed = {f"jax-cuda{cuda}-plugin": x for cuda, x in (plugins or {}).items()}

        def version(name):
            if name.startswith("jax-cuda") and name not in installed:
                raise importlib.metadata.PackageNotFoundError(name)
            return installed.get(name) or real_version(name)

        monkeypatch.setattr(importlib.metadata, "version", version)

    before = jax.devices() and jax.config.values["jax_platforms"]
    jax.config.update("jax_platforms", None)
    yield machine
    jax.config.update("jax_platforms", before)


@pytest.mark.parametrize(
    ("driver", "plugins", "cause", "extra"),
    [
        ("580.82.07, 7.5", {}, "no CUDA plugin", "cuda"),
        ("550.54.15, 9.0", {}, "no CUDA plugin", "cuda12"),
        ("580.82.07, 7.0", {}, "no CUDA plugin", "cuda12"),
        ("580.82.07, 7.5", {12: "0.7.2"}, "jax-cuda12-plugin 0.7.2 does not match", "cuda12"),
        ("550.54.15, 9.0", {13: MATCHING}, "pip uninstall jax-cuda13-plugin", "cuda12"),
        ("580.82.07, 9.0", {13: MATCHING}, "did not start", "cuda"),
    ],
)
def test_the_extra_suits_the_driver_the_card_and_the_plugin(machine, driver, plugins, cause, extra):
    machine(driver, plugins)
    note = describe_idle_gpu()
    assert "has Tesla T4, which JAX does not use" in note
    assert cause in note
    assert f"pip install 'arithjax[{extra}]'" in note


def test_nothing_is_said_unless_a_gpu_is_idle_by_accident(machine, monkeypatch):
    assert describe_idle_gpu() is None
    machine()
    assert describe_idle_gpu()
    with monkeypatch.context() as patch:
        patch.setattr(backend, "on_cpu", lambda: False)
        assert describe_idle_gpu() is None
    with monkeypatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        assert describe_idle_gpu() is None
    jax.config.update("jax_platforms", "cpu")
    assert describe_idle_gpu() is None


@pytest.mark.parametrize(
    "start",
    [
        lambda path: train("c2:ar,tiny", path),
        lambda path: arithjax.sweep("c2:ar,tiny", {"train.epochs": [1, 2]}, path),
        lambda path: arithjax.reproduce("recipes", "tiny", path, only="ours"),
    ],
    ids=["train", "sweep", "study"],
)
def test_it_is_said_once_before_training(machine, start, tmp_path, capsys, monkeypatch):
    def stop(*_):
        raise InterruptedError

    machine()
    monkeypatch.setattr(loop, "Ensemble", stop)
    with pytest.raises(InterruptedError):
        start(tmp_path / "work")
    assert capsys.readouterr().err.count("Tesla T4") == 1
