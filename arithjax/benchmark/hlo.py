"""Reads a GPU program's optimized HLO text: the kernels of its training step, and their cost."""

import json
import math
import re
from typing import NamedTuple

_COMPUTATION = re.compile(r"^(?:ENTRY )?%\S+ \(.*\{\n((?:  .*\n)+)\}", re.MULTILINE)
_INSTRUCTION = re.compile(
    r"%(?P<name>\S+) = (?P<result>\(.*?\)|\S+) (?P<opcode>[\w-]+)"
    r"\((?P<operands>.*?)\)(?P<attributes>.*)"
)
_BUFFER = re.compile(r"([a-z]+)(\d*)\[([\d,]*)\]")
# These only name buffers, and launch nothing.
_FREE = ("parameter", "constant", "tuple", "get-tuple-element", "bitcast", "call")


class Launch(NamedTuple):
    """One kernel. `traffic` is the bytes of its operands and results; `flops` are cuBLAS's."""

    name: str
    opcode: str
    traffic: int
    flops: int


def step_launches(text: str) -> list[Launch]:
    """Those of the computation with the most matmuls, which is the training loop's body."""
    body = max(_COMPUTATION.findall(text), key=lambda body: body.count("__cublas"))
    instructions = {found["name"]: found for found in _INSTRUCTION.finditer(body)}
    launches = []
    for name, found in instructions.items():
        if found["opcode"] in _FREE:
            continue
        operands = [
            instructions[one]["result"]
            for one in dict.fromkeys(re.findall(r"%([^\s,]+)", found["operands"]))
        ]
        buffers = _buffers(" ".join([found["result"], *operands]))
        traffic = sum(width * math.prod(shape) for width, shape in buffers)
        flops = 0
        if "__cublas" in found["attributes"]:
            config, _ = json.JSONDecoder().raw_decode(
                found["attributes"].partition("backend_config=")[2]
            )
            axes = config["gemm_backend_config"]["dot_dimension_numbers"][
                "lhs_contracting_dimensions"
            ]
            depth = math.prod(_buffers(operands[0])[0][1][int(axis)] for axis in axes)
            flops = 2 * math.prod(buffers[0][1]) * depth
        launches.append(
            Launch(name, found["opcode"], 0 if found["opcode"] == "while" else traffic, flops)
        )
    return launches


def _buffers(shapes: str) -> list[tuple[int, list[int]]]:
    """Each array's bytes an element, and shape. cuBLAS's scratch space is not traffic."""
    return [
        (int(bits or 8) // 8, [int(size) for size in sizes.split(",") if size])
        for kind, bits, sizes in _BUFFER.findall(shapes)
        if (kind, bits) != ("s", "8") or "," in sizes
    ]
