"""XLA's real GPU compiler takes our programs and options. No card is needed, and nothing runs."""

import functools
import re

import jax
import numpy as np
import pytest
from helpers import cli

from arithjax.benchmark import h100
from arithjax.benchmark.workloads import WORKLOADS
from arithjax.decoders import Confidence
from arithjax.decoders.rule import Rule
from arithjax.objectives.decoding import Decoding
from arithjax.run import queries
from arithjax.training.networks import network_for

pytestmark = [pytest.mark.h100, pytest.mark.usefixtures("optimized")]

PRECISIONS = "float32", "tf32", "bfloat16"
MOST_MB_IN_BFLOAT16 = {"ar": 1470, "mdm": 1130, "ar_full": 16_400, "mdm_full": 8_800}


@pytest.fixture(scope="module")
def card():
    return h100.device()


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", ["ar", "mdm", "ar_full", "mdm_full", "retrain", "collatz"])
def test_a_step_compiles_at_its_precision_with_no_inner_loop(card, name, precision):
    # Twelve layers of the same kernels take minutes to compile.
    config = WORKLOADS[name].config("quick" if name == "collatz" else "paper", precision)
    compiled = h100.compile_step(config, card)
    costs = h100.estimate(compiled, precision)
    assert costs["inner loops"] == 0
    assert costs["GB of memory"] < 8
    assert precision != "bfloat16" or costs["MB moved"] <= MOST_MB_IN_BFLOAT16.get(name, np.inf)

    matmuls = [line for line in compiled.as_text().splitlines() if "__cublas" in line]
    marks = {"float32": '["HIGHEST"', "tf32": '["HIGH"', "bfloat16": '["DEFAULT"'}
    assert sum(marks[precision] in line for line in matmuls) > len(matmuls) / 2


def compile_query(card, precision):
    config = WORKLOADS["mdm"].config("paper", precision)
    network = network_for(config, "gpu")
    query = functools.partial(
        queries.Decode(network, (), config.objective),
        how=Decoding(Rule.of(Confidence()), np.float32(1)),
    )
    batch = queries.Batch(*(np.zeros((512, n), np.int32) for n in (14, 8)), None, [])
    return h100.compile_for(card, query, 30, (network.shapes, np.int32(0), batch))


@pytest.mark.filterwarnings("ignore:Some donated buffers")
@pytest.mark.parametrize("precision", PRECISIONS)
def test_an_analysis_query_compiles(card, precision):
    assert "__cublas" in compile_query(card, precision).as_text()


@pytest.mark.filterwarnings("ignore:Some donated buffers")
def test_a_card_without_bfloat16_can_analyse_a_bfloat16_run():
    assert "__cublas" in compile_query(h100.device(capability=(7, 5)), "bfloat16").as_text()


def test_the_command_labels_its_estimate_and_dumps_the_program(capsys, tmp_path):
    flags = "--target=h100", "--only=ar", "--scale=tiny", f"--dump={tmp_path / 'ar.hlo'}"
    status, output, _ = cli(capsys, "benchmark", *flags)
    assert status == 0
    assert re.search(r"estimates: nothing was run.*kernels.*MB moved", output, re.DOTALL)
    assert (tmp_path / "ar.hlo").read_text().startswith("HloModule")
    assert jax.default_backend() == "cpu"
