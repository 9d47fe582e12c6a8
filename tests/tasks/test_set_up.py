"""A task keeps its problems compactly, and its digest is what it would be otherwise."""

import hashlib

import numpy as np
import pytest

from arithjax.tasks.digesting import digest_of_repr
from arithjax.tasks.sequences.interning import Interner

NAMES = ("10", "-3", "007", "1", "word")


@pytest.mark.parametrize(
    "facts",
    [
        (["a", "é"], {("a",): ("b", "it's"), (): (np.str_("c"),)}, [3, 1]),
        (([], {}, (), ("one",), None), [("a", "b")]),
        "text",
    ],
)
def test_a_digest_is_that_of_the_whole_repr(facts):
    assert digest_of_repr(facts) == hashlib.sha256(repr(facts).encode()).hexdigest()


@pytest.mark.parametrize(
    "given",
    [np.array([10, -3]), np.array(["10", "-3"]), [10, -3], "10 -3", (str(10), str(-3)), (10, "-3")],
)
def test_tokens_become_the_vocabularys_own_strings(given):
    first, second = Interner(NAMES).words(given)
    assert first is NAMES[0]
    assert second is NAMES[1]


@pytest.mark.parametrize("given", [np.array([7]), np.array([True]), [1.0], (True,), ["other"]])
def test_a_token_that_only_resembles_one_is_unknown(given):
    assert Interner(NAMES).words(given) is None


@pytest.mark.parametrize("given", [tuple(np.array(["10", "word"])), (np.str_("10"), "word")])
def test_a_tuples_strings_keep_the_repr_that_digests_hold(given):
    assert repr(Interner(NAMES).words(given)) == repr(given)
