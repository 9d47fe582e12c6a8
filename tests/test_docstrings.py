"""Every public name has an example, and it runs."""

import doctest
import inspect

import jax
import numpy as np
import pytest

import arithjax
from arithjax.analysis.gaussian import error_rate

MODULES = {arithjax: arithjax.__all__, arithjax.config: ["choose", "make_config"]}
MODULES |= {module: module.__all__ for module in (arithjax.edits, arithjax.studies)}
PUBLIC = {name: getattr(module, name) for module, names in MODULES.items() for name in names}
PUBLIC |= {f"Run.{name}": x for name, x in vars(arithjax.Run).items() if inspect.isfunction(x)}
PUBLIC = {
    name: x
    for name, x in PUBLIC.items()
    if "._" not in name and not inspect.ismodule(x) and name != "Shown"
}
PUBLIC["error_rate"] = error_rate
NEED_PEERS = [pytest.mark.peers, pytest.mark.lens, pytest.mark.filterwarnings("ignore")]
MARKS = {name: NEED_PEERS for name in PUBLIC if "hooked" in name} | {"reproduce": pytest.mark.long}


@pytest.mark.parametrize("name", [pytest.param(x, marks=MARKS.get(x, ())) for x in PUBLIC])
def test_the_example_runs(name, ar, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example", "arithjax": arithjax, "jax": jax, "np": np, "run": ar}
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted
    assert not failed
