"""Notices an NVIDIA GPU that JAX does not use, and works out what would make JAX use it."""

import contextlib
import importlib.metadata
import os
import re

import jax
import jaxlib

from arithjax import backend, host

# By the major version of CUDA, the extra that installs JAX's plugin for it.
_EXTRAS = {13: "cuda", 12: "cuda12"}
# CUDA 13 needs at least this driver, and a card of this compute capability.
_CUDA_13_DRIVER = 580
_CUDA_13_CAPABILITY = 7.5


def describe_idle_gpu() -> str | None:
    """Names the GPU and the remedy, if JAX has fallen back to the CPU without being asked to."""
    if not backend.on_cpu() or _cpu_was_asked_for():
        return None
    listed = re.match(r"GPU \d+: (.+?) \(UUID", host.nvidia_smi("-L"))
    if not listed:
        return None
    return (
        f"This machine has {listed[1]}, which JAX does not use. {_remedy()} To choose the CPU, set "
        "JAX_PLATFORMS=cpu."
    )


def _cpu_was_asked_for() -> bool:
    settings = jax.config.values
    chosen = settings["jax_platforms"] or settings.get("jax_platform_name") or ""
    gpus_are_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return chosen.startswith("cpu") or gpus_are_hidden


def _remedy() -> str:
    plugins = _installed_plugins()
    newest = _newest_cuda()
    usable = [cuda for cuda in plugins if cuda <= newest]
    # A second plugin would clash with one that is there, such as Colab's for CUDA 12.
    cuda = max(usable, default=newest)
    install = f"pip install 'arithjax[{_EXTRAS[cuda]}]'"
    if not plugins:
        return f"JAX has no CUDA plugin: run {install}."
    if not usable:
        return (
            "Its driver or the card is too old for CUDA 13: run pip uninstall jax-cuda13-plugin "
            f"jax-cuda13-pjrt, and then {install}."
        )
    if plugins[cuda] != jaxlib.__version__:
        return (
            f"jax-cuda{cuda}-plugin {plugins[cuda]} does not match jaxlib {jaxlib.__version__}: "
            f"run {install}, and restart Python."
        )
    return (
        f"JAX's CUDA {cuda} plugin did not start: {install} adds any library that it lacks. Also "
        "check the driver, CUDA_VISIBLE_DEVICES and LD_LIBRARY_PATH."
    )


def _installed_plugins() -> dict[int, str]:
    """Returns the version of each of JAX's CUDA plugins, by the major version of CUDA."""
    versions = {}
    for cuda in _EXTRAS:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[cuda] = importlib.metadata.version(f"jax-cuda{cuda}-plugin")
    return versions


def _newest_cuda() -> int:
    """Returns the newest major version of CUDA that the driver and the first card can run."""
    answer = host.nvidia_smi("--query-gpu=driver_version,compute_cap", "--format=csv,noheader")
    # An old driver does not know the second field.
    found = re.match(r"(\d+)[\d.]*, (\d+\.\d+)", answer)
    if found and int(found[1]) >= _CUDA_13_DRIVER and float(found[2]) >= _CUDA_13_CAPABILITY:
        return 13
    return 12
