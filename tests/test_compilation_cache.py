import itertools
import os

import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache import compilation_cache as jax_cache

from arithjax import backend, compilation_cache


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The default cache, which is empty and keeps every program."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    # This makes the next write a process's first.
    monkeypatch.setattr(compilation_cache, "_writes", itertools.count())
    changed = {"jax_compilation_cache_dir": None, "jax_persistent_cache_min_compile_time_secs": 0}
    before = {name: jax.config.values[name] for name in changed}
    for name, value in changed.items():
        jax.config.update(name, value)
    jax_cache.reset_cache()
    backend.initialize()
    yield tmp_path / "arithjax"
    for name, value in before.items():
        jax.config.update(name, value)
    jax_cache.reset_cache()


def compile_and_run():
    """A new function at each call misses JAX's caches in memory."""
    return int(jax.jit(lambda x: (x * x).sum())(np.arange(4)))


def plant_entries(folder, monkeypatch):
    """Three entries of which only two fit. The oldest was read last."""
    monkeypatch.setattr(compilation_cache, "MOST_BYTES", 250)
    for name, read, written in ("used", 30, 1), ("stale", 10, 2), ("recent", 20, 3):
        path = folder / f"planted_{name}-cache"
        path.write_bytes(bytes(100))
        os.utime(path, (read, written))


def planted(folder):
    return {path.name for path in folder.glob("planted_*")}


@pytest.mark.parametrize("length", [0, 100])
def test_an_entry_that_was_cut_short_is_replaced_without_a_warning(folder, length):
    compile_and_run()
    (entry,) = folder.glob("*-cache")
    entry.write_bytes(entry.read_bytes()[:length])
    assert compile_and_run() == 14
    mended = entry.stat()
    assert mended.st_size > 100
    assert compile_and_run() == 14
    assert entry.stat().st_mtime_ns == mended.st_mtime_ns


def test_a_write_removes_what_was_read_longest_ago(folder, monkeypatch):
    plant_entries(folder, monkeypatch)
    compile_and_run()
    assert planted(folder) == {"planted_used-cache", "planted_recent-cache"}


def test_a_warm_start_does_not_scan_the_folder(folder, monkeypatch):
    compile_and_run()
    plant_entries(folder, monkeypatch)
    monkeypatch.setattr(compilation_cache, "_writes", itertools.count())
    backend.initialize()
    compile_and_run()
    assert len(planted(folder)) == 3


def test_a_folder_that_the_user_chose_is_never_trimmed(folder, tmp_path, monkeypatch):
    jax.config.update("jax_compilation_cache_dir", str(tmp_path))
    plant_entries(tmp_path, monkeypatch)
    compile_and_run()
    assert len(planted(tmp_path)) == 3
    assert len(list(tmp_path.glob("*-cache"))) == 4
