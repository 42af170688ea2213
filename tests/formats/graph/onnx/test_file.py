"""External weights, and files that are damaged or ask for endless work."""

import copy
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

import hybrid_verifier as hv
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.graph.limits import LimitError
from onnx_graphs import (
    FEATURES,
    as_matlab_writes,
    as_tf2onnx_writes,
    graph,
    model,
    node,
    normal,
    saved,
    value,
    with_scan,
)

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "100"))


@pytest.fixture
def external(tmp_path):
    """Saves a model that looks for its weights, which are in `home/weights`, at a location."""
    (home := tmp_path / "home").mkdir()
    proto = as_matlab_writes()
    onnx.save(
        proto, home / "a.onnx", save_as_external_data=True, location="weights", size_threshold=0
    )

    def at(location):
        for tensor in proto.graph.initializer:
            tensor.external_data[0].value = str(location)
        (home / "model.onnx").write_bytes(proto.SerializeToString())
        return home / "model.onnx"

    return at


def test_external_weights_beside_the_model(external, tmp_path):
    whole = hv.load(saved(as_matlab_writes(), tmp_path))
    assert hv.load(external("weights")).unroll(2).digest == whole.unroll(2).digest
    with pytest.raises(InputError, match="weights file other is missing"):
        hv.load(external("other"))


def test_external_weights_elsewhere_are_refused(external, tmp_path):
    outside = (tmp_path / "home/weights").rename(tmp_path / "weights")
    (tmp_path / "home/link").symlink_to(outside)
    for location in ("../weights", outside, "link"):
        with pytest.raises(InputError, match="outside the model's folder"):
            hv.load(external(location))


def test_weights_that_are_not_numbers(tmp_path):
    proto = model([node("MatMul", "x,w", "y")], w=normal(FEATURES, 2) * np.nan)
    with pytest.raises(InputError, match="NaN"):
        hv.load(saved(proto, tmp_path))


def nested(depth):
    inner = node("Relu", "x", "y")
    for _ in range(depth):
        branch = graph([inner], [], [value("y")])
        inner = node("If", "yes", "y", then_branch=branch)
    return model([inner], yes=True)


def endless():
    flags = [value("trip", [], TensorProto.INT64), value("going", [], TensorProto.BOOL)]
    body = graph([], [*flags, value("h")], [flags[1], value("h")])
    return model([node("Loop", ",yes,x", "y", body=body)], yes=True)


@pytest.mark.parametrize(
    ("proto", "unit"),
    [
        (nested(20), "levels of nested graphs"),
        (endless(), "trips of a loop"),
        (model([node("Expand", "x,size", "y")], size=[2**20, 2**20, 1, 1, 1]), "entries"),
        (model([node("Relu", "x", "y")], (1, 2**30, FEATURES)), "entries"),
    ],
)
def test_limits(proto, unit, tmp_path):
    with pytest.raises(LimitError, match=unit):
        hv.load(saved(proto, tmp_path))


def rewired(proto, rng):
    """Damage that leaves a valid protocol buffer, and so reaches the operators."""
    graphs = [proto.graph, *(a.g for n in proto.graph.node for a in n.attribute if a.g.node)]
    nodes = [n for g in graphs for n in g.node]
    victim, other, tensor = (
        rng.choice(nodes),
        rng.choice(nodes),
        rng.choice(proto.graph.initializer),
    )
    number = rng.choice([-(2**40), -2, -1, 0, 1, 2, 7, 2**40])
    match rng.randrange(5):
        case 0:
            victim.op_type = other.op_type
        case 1:
            victim.input[rng.randrange(len(victim.input))] = rng.choice([*other.input, ""])
        case 2:
            victim.attribute.extend(copy.deepcopy(other).attribute)
        case 3:
            array = np.full(numpy_helper.to_array(tensor).shape, number)
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
        case 4:
            rng.choice(proto.graph.input[0].type.tensor_type.shape.dim).dim_value = number
    return proto


def fuzz(protos, rounds, folder):
    """The numbers read and refused, by a process of its own under a cap on memory."""
    paths = []
    for k, proto in enumerate(protos):
        (folder / str(k)).mkdir(parents=True)
        paths.append(saved(proto, folder / str(k)))
    command = [sys.executable, Path(__file__).parents[2] / "fuzzer.py", str(rounds), *paths]
    found = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(command, capture_output=True, text=True, timeout=120 + ROUNDS, env=found)
    assert done.returncode == 0, done.stderr[-3000:]
    return [int(count) for count in done.stdout.split()]


def test_damaged_files_are_read_or_refused(tmp_path):
    makers = [as_matlab_writes, as_tf2onnx_writes, with_scan]
    assert min(fuzz([make() for make in makers], ROUNDS, tmp_path / "bytes")) > ROUNDS // 10
    protos = [rewired(make(), random.Random(seed)) for make in makers for seed in range(ROUNDS)]
    assert min(fuzz(protos, 0, tmp_path / "nodes")) > ROUNDS // 10


def test_nesting_too_deep_for_the_parser(tmp_path):
    def field(number, content):
        size = len(content)
        length = bytes([size & 127 | 128, size >> 7 & 127 | 128, size >> 14])
        return bytes([number << 3 | 2]) + length + content

    content = b""
    for _ in range(3000):
        content = field(1, field(5, field(6, content)))  # a node, its attribute, and its graph
    (tmp_path / "model.onnx").write_bytes(field(7, content))
    with pytest.raises(InputError, match="is damaged"):
        hv.load(tmp_path / "model.onnx")
