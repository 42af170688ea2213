"""Sets `harden` beside adversarial training and interval-bound training, for the same time.

All three share the optimiser, the schedule and the training inputs. Each result is then verified on
the test set, on one core. Exits 1 if `harden` misses a target.
"""

import argparse
import re
import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from hybrid_verifier.hardening.judging import accuracy, held_back
from hybrid_verifier.hardening.loss import Objective, cross_entropy
from hybrid_verifier.hardening.regions import Regions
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
PGD_STEPS = 5


class Baseline(Training):
    """The mean of the clean cross-entropy and that of `worst` margins. The last weights count."""

    def worst(self, objective: Objective, tensors: dict, batch: Regions) -> torch.Tensor:
        raise NotImplementedError

    def _loss(self, objective: Objective, batch: Regions) -> torch.Tensor:
        tensors = objective.live.tensors(self.weights)
        clean = objective.margins(objective.live.run(tensors, batch.x)[0], batch.y)
        return (cross_entropy(clean) + cross_entropy(self.worst(objective, tensors, batch))) / 2

    def _check(self, seconds: float) -> None:
        self._keep(self.average)


class Adversarial(Baseline):
    """PGD from a random point."""

    def worst(self, objective: Objective, tensors: dict, batch: Regions) -> torch.Tensor:
        x = batch.x + batch.radii * (2 * torch.rand_like(batch.x) - 1)
        for _ in range(PGD_STEPS):
            x = objective.attacked(tensors, batch._replace(x=x, radii=batch.radii / 2))
            x = x.clamp(batch.x - batch.radii, batch.x + batch.radii)
        return objective.margins(objective.live.run(tensors, x)[0], batch.y)


class Intervals(Baseline):
    """IBP, for the suite's models: their activations rise, and their sums are of whole rows."""

    def worst(self, objective: Objective, tensors: dict, batch: Regions) -> torch.Tensor:
        program = objective.live.program
        ends = torch.stack([batch.x - batch.radii, batch.x + batch.radii])
        known = dict(zip(range(0, program.inputs, program.features), ends.unbind(2), strict=True))

        def read(first: int, width: int) -> torch.Tensor:
            start = first if first in known else next(k for k in reversed(known) if k < first)
            return known[start].narrow(2, first - start, width)

        for node in program.nodes:
            if isinstance(node, Affine):
                middle = batch.x.new_zeros(len(batch.x), node.width)
                middle, reach = middle + sum(tensors[id(bias)] for bias in node.biases), 0
                for term in node.terms:
                    w, (low, high) = (
                        tensors[id(term.weight)],
                        read(term.source, term.weight.shape[-1]),
                    )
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
        own = torch.nn.functional.one_hot(batch.y, ends.shape[-1]).bool()
        return objective.margins(ends[0].where(own, ends[1]), batch.y)


METHODS = {"original": None, "harden": Training, "adversarial": Adversarial, "intervals": Intervals}


def measure(suite: Path, name: str, method: str, seconds: float, inputs: int) -> bool:
    """Prints a row, and says whether it meets the model's target."""
    (eps, least, tolerated), model = TARGETS[name], suite / f"everyday/models/{name}.safetensors"
    data = suite / "everyday/data" / name.partition("_")[0]
    whole, test = (Subject.of(model, f"{data}_{part}.npz") for part in ("train", "test"))
    subject, _ = held_back(whole, 37, 0)
    network, updates, began = test.network, 0, time.monotonic()
    with TemporaryDirectory() as folder:
        if kind := METHODS[method]:
            trainee, kept = Trainee(subject, eps, Path(folder, model.name)), []
            training = kind(trainee, subject.indices, 0, lambda flat: kept.append(flat.clone()))
            training.run(seconds, lambda _: None)
            network, updates = trainee.network(kept[-1].numpy()), training.updates
    took, x = time.monotonic() - began, test.inputs.values
    before, clean = (np.mean(n.logits(x).argmax(1) == test.labels) for n in (test.network, network))
    some = np.random.default_rng(0).permutation(len(x))[:inputs].tolist()
    found = accuracy(replace(test, network=network, indices=some), eps, 1, Watcher())
    print(
        f"| {name} | {method} | {took:.0f} | {updates} | {clean:.0%} | {len(some)} "
        f"| {found.attacked:.0%} | {found.proved:.0%} |",
        flush=True,
    )
    return found.proved >= least and before - clean <= tolerated + 1e-9


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path)
    parser.add_argument("--models", default="", help="a regular expression")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=[*METHODS])
    parser.add_argument("--seconds", type=float, default=400, help="for each training")
    parser.add_argument("--inputs", type=int, default=100, help="test inputs to verify")
    parser.add_argument(
        "--cpu-time", action="store_true", help="for every limit, on a busy machine"
    )
    given = parser.parse_args()
    if given.cpu_time:
        time.monotonic = time.process_time
    torch.set_num_threads(1)
    print("| Model | Training | Seconds | Updates | Clean | Verified on | Under attack | Proved |")
    print("| --- | --- |" + " ---: |" * 6)
    met = [
        measure(given.suite, name, method, given.seconds, given.inputs) or method != "harden"
        for name in TARGETS
        if re.search(given.models, name)
        for method in given.methods
    ]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
