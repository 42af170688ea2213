"""Reads damaged copies of the files named on the command line, under a cap on memory.

`python fuzzer.py ROUNDS FILE...` prints how many were read and how many refused, and fails on any
other outcome.
"""

import io
import random
import re
import resource
import sys
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np

import tiny
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.inputs import read_inputs, scale_for
from hybrid_verifier.formats.models import load
from hybrid_verifier.formats.tables import read_records
from hybrid_verifier.formats.vnnlib.reader import read_vnnlib
from hybrid_verifier.network.layers import LayeredNetwork
from hybrid_verifier.question.conditions import avoiding

MEMORY = 2**31
SPLICES = [b"\xff" * 4, b"\0" * 4, b"9" * 12, b"-1", b"null", b"[" * 5000, b'"', b",", b"\n", b"0"]
SPLICES += [b"(", b")", b" ", b"e999", b"e-999", b"(or ", b"(* ", b"_"]


def mutated(data, rng):
    data = bytearray(data)
    if rng.random() < 0.1:
        return data[: rng.randrange(len(data))]
    for _ in range(rng.choice([1, 1, 2, 8])):
        at = rng.randrange(len(data))
        splice = rng.choice(SPLICES) if rng.random() < 0.3 else bytes([rng.randrange(256)])
        data[at : at + (len(splice) if rng.random() < 0.8 else 1)] = splice
    return data


def reworded(data, rng):
    """Most changes to a byte break the syntax. Moving whole words reaches what lies behind it."""
    words = re.split(rb"([\s()]+)", data)
    for _ in range(rng.choice([1, 2, 4])):
        words[rng.randrange(0, len(words), 2)] = rng.choice([*words[::2], b"0", b"1e999", b"()"])
    return b"".join(words)


def damaged(data, rng):
    """An archive's checksums would catch most damage, so most is done before packing."""
    if data.startswith(b"(") and rng.random() < 0.5:
        return reworded(data, rng)
    if not data.startswith(b"PK") or rng.random() < 0.2:
        return mutated(data, rng)
    packed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(packed, "w") as target:
        names = source.namelist()
        victim = rng.choice([n for n in names if n.endswith((".pkl", ".json", ".h5", ".npy"))])
        for name in names:
            member = source.read(name)
            target.writestr(name, mutated(member, rng) if name == victim else member)
    return packed.getvalue()


def read(path):
    blank, x = LayeredNetwork(features=3, layers=()), np.ones((3, 2, 3))
    if path.stem == "model":
        is_graph = path.suffix in (".keras", ".h5", ".onnx")
        network = load(path) if is_graph else load(path, readout="last", norm_eps=1e-5)
        network.logits(np.zeros((network.steps or 2, network.features)))
    elif path.stem == "labels":
        read_inputs(x, blank, labels=path).classes()
    elif path.stem == "scale":
        scale_for(read_inputs(x, blank), path)
    elif path.stem == "property":
        network = tiny.network(0)
        for case in read_vnnlib(path, network).cases:
            avoiding(network, case.box.inner, case.unsafe)
    elif path.stem == "list":
        read_records(path, ["id", "eps"])
    else:
        list(read_inputs(path, blank))


def main(rounds, *paths):
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    outcomes = Counter()
    for path in map(Path, paths):
        original = path.read_bytes()
        for seed in range(-1, int(rounds)):
            path.write_bytes(original if seed < 0 else damaged(original, random.Random(seed)))
            print(path, seed, file=sys.stderr)
            try:
                read(path)
                outcomes["read"] += 1
            except InputError as error:
                if isinstance(error.__cause__, MemoryError) or "\n" in str(error):
                    raise
                outcomes["refused"] += 1
    print(outcomes["read"], outcomes["refused"])


if __name__ == "__main__":
    main(*sys.argv[1:])
