"""Sets `harden` beside adversarial training and interval-bound training, for the same time.

All three share the optimiser, the neighbours and the training inputs. Each result is then verified
on the test set, on one core. Exits 1 if `harden` misses a target.
"""

import argparse
import re
import resource
import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor

from hybrid_verifier.hardening.batches import Batch
from hybrid_verifier.hardening.goals import cross_entropy
from hybrid_verifier.hardening.judging import accuracy, held_back
from hybrid_verifier.hardening.loss import attack
from hybrid_verifier.hardening.trainee import Trainee
from hybrid_verifier.hardening.training import Training
from hybrid_verifier.network.program import Affine, Product
from hybrid_verifier.runs.asking.subject import Subject
from hybrid_verifier.runs.watcher import Watcher

TARGETS = {
    "power_lstm_m24_h32": (0.2, 0.7, 0.03),
    "power_gru_m24_h64": (0.2, 0.7, 0.03),
    "vowels_lstm_m25_h64": (0.1, 0.5, 0.03),
    "vowels_gru_m25_h64x2": (0.1, 0.5, 0.03),
    "motions_gru_m100_h32": (0.1, 0.4, 0.05),
    "gun_gru_m75_h32": (0.1, 0.4, 0.05),
}
"""The L∞ radius, the least accuracy proved, and the most clean accuracy that may be lost."""
PGD_STEPS = 3


class Baseline(Training):
    """One round, on the clean cross-entropy and that of the `worst` outputs.

    Their share grows to a half while clean accuracy holds, as that of `harden`'s loss does.
    """

    def worst(self, batch: Batch, radius: float) -> Tensor:
        raise NotImplementedError

    def run(self, seconds, tell):
        self._round(10**9, seconds, True, tell)
        self._keep(self.average)
        return iter(())

    def _loss(self, batch: Batch, kept: Tensor, share: float) -> tuple[Tensor, Tensor]:
        clean = batch.outputs(batch.changes.clean)
        both = clean, self.worst(batch, share * self._trainee.batches.eps)
        plain, worst = (cross_entropy(batch.goal.margins(y, y, y)).mean() for y in both)
        return plain.lerp(worst, self._pressure / 2), clean.detach()


class Adversarial(Baseline):
    """PGD, with steps that halve."""

    def worst(self, batch: Batch, radius: float) -> Tensor:
        x = clean = batch.changes.clean
        for step in range(PGD_STEPS):
            moves = attack(batch._replace(changes=batch.changes._replace(clean=x))).flatten(1)
            x = (x + moves.sign() * radius / 2**step).clamp(clean - radius, clean + radius)
        return batch.outputs(x)


class Intervals(Baseline):
    """IBP, for the suite's models: their activations rise, and their sums are of whole rows."""

    def worst(self, batch: Batch, radius: float) -> Tensor:
        program, tensor_of = batch.live.program, batch.live.arrays(batch.numbers)
        x = batch.changes.frames(batch.changes.clean)
        ends = torch.stack([x - radius, x + radius])
        known = dict(zip(range(0, program.inputs, program.features), ends.unbind(2), strict=True))

        def read(first: int, width: int) -> Tensor:
            start = first if first in known else next(k for k in reversed(known) if k < first)
            return known[start].narrow(2, first - start, width)

        for node in program.nodes:
            if isinstance(node, Affine):
                middle, reach = sum(map(tensor_of, node.biases), x.new_zeros(len(x), node.width)), 0
                for term in node.terms:
                    w = tensor_of(term.weight).t()
                    low, high = read(term.source, len(w))
                    times = torch.mul if w.ndim == 1 else torch.matmul
                    middle = middle + times((low + high) / 2, w)
                    reach = reach + times((high - low) / 2, w.abs())
                ends = torch.stack([middle - reach, middle + reach])
            elif isinstance(node, Product):
                corners = read(node.left, node.width)[:, None] * read(node.right, node.width)
                ends = torch.stack([corners.amin((0, 1)), corners.amax((0, 1))])
            else:
                ends = node.activation(read(node.source, node.width))
            known[node.start] = ends
        return ends[0].where(batch.goal.labels[:, 0] == torch.arange(ends.shape[-1]), ends[1])


METHODS = {"original": None, "harden": Training, "adversarial": Adversarial, "intervals": Intervals}


def measure(suite: Path, name: str, method: str, seconds: float, inputs: int) -> tuple[bool, float]:
    """Prints a row. Says whether it meets the model's target, and how long the training took."""
    (eps, least, tolerated), model = TARGETS[name], suite / f"everyday/models/{name}.safetensors"
    data = suite / "everyday/data" / name.partition("_")[0]
    whole, test = (Subject.of(model, f"{data}_{part}.npz") for part in ("train", "test"))
    subject, _ = held_back(whole, 37, 0)
    network, updates, began = test.network, 0, time.monotonic()
    with TemporaryDirectory() as folder:
        if kind := METHODS[method]:
            trainee, kept = Trainee(subject, eps, Path(folder, model.name)), []
            training = kind(trainee, 0, lambda flat: kept.append(flat.clone()))
            for standing in training.run(seconds, lambda _: None):
                print(standing, file=sys.stderr)
            network, updates = trainee.network(kept[-1].numpy()), training.updates
    took, x = time.monotonic() - began, test.inputs.values
    before, clean = (np.mean(n.logits(x).argmax(1) == test.labels) for n in (test.network, network))
    some = np.random.default_rng(0).permutation(len(x))[:inputs].tolist()
    found = accuracy(replace(test, network=network, indices=some), eps, 1, Watcher())
    print(
        f"| `{name}` | {method} | {took:.0f} | {updates:,} | {before:.0%} → {clean:.0%} "
        f"| {len(some)} | {found.attacked:.0%} | {found.proved:.0%} |",
        flush=True,
    )
    return found.proved >= least and before - clean <= tolerated + 1e-9, took


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path)
    parser.add_argument("--models", default="", help="a regular expression")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=[*METHODS])
    parser.add_argument("--seconds", type=float, default=425, help="the most for a training")
    parser.add_argument("--inputs", type=int, default=100, help="test inputs to verify")
    parser.add_argument(
        "--cpu-time", action="store_true", help="for every limit, on a busy machine"
    )
    given, missed = parser.parse_args(), False
    if given.cpu_time:
        time.monotonic = time.process_time
    torch.set_num_threads(1)
    print("| Model | Training | Seconds | Updates | Clean | Verified on | Under attack | Proved |")
    print("| --- | --- |" + " ---: |" * 6)
    for name in filter(re.compile(given.models).search, TARGETS):
        seconds = given.seconds
        for method in given.methods:
            met, took = measure(given.suite, name, method, seconds, given.inputs)
            if method == "harden":
                seconds, missed = took, missed or not met
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
