"""Questions with few variables on the everyday models: how often the answer is complete.

one:    `radius` of an offset, a drift and a gain on one feature.
all:    `radius` of an offset on all the features of `motions` and `vowels`.
frames: `radius` with `--max-frames 1` on the models that have one feature.
words:  `verify` of word swaps on a text LSTM that is trained here, beside running every text.

A bracket is closed if its ends are within 1%, or if the largest radius that is tried is proved.
"""

import json
import re
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, product
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import nn

import hybrid_verifier as hv
import lists
from hybrid_verifier.network.held import Embedding
from hybrid_verifier.network.network import Network
from hybrid_verifier.radii.results import Radius

PARTS = "one", "all", "frames", "words"
FAULTS = "offset", "drift", "gain"
TOKENS, MEANINGS, ALIKE, WIDTH, UNITS = 30, 60, 5, 16, 64
"""Each of the meanings has so many words, which are each other's synonyms."""
UPDATES, BATCH = 400, 64


def rows_by_model(suite: Path, only: str, inputs: int) -> dict[str, list[dict[str, Any]]]:
    """The arguments of `radius` for the first inputs of each model in `everyday/broken.csv`."""
    folder, found = suite / "everyday", {}
    for row in lists.records(folder / "broken.csv"):
        model, rows = folder / row["model"], found.setdefault(row["id"].split("-")[0], [])
        rows.append({"model": model, "x": folder / row["inputs"], "index": int(row["index"])})
    return {name: rows[:inputs] for name, rows in found.items() if re.search(only, name)}


def features_of(row: dict[str, Any]) -> int:
    return int(np.load(row["x"], mmap_mode="r").shape[-1])


def bracket(row: dict[str, Any], timeout: float, **change: object) -> Radius:
    files = row["model"], row["x"]
    return hv.radius(*files, index=row["index"], timeout=timeout, **change, **lists.ONE_CORE)


def show(name: str, found: list[Radius]) -> None:
    closed = sum(each.verdict == "verified" for each in found)
    shares = [each.lower / each.upper for each in found if each.upper < np.inf] or [np.nan]
    figures = median(shares), min(shares), median(each.seconds for each in found)
    lists.row(name, len(found), closed, *(f"{figure:.2f}" for figure in figures))


def table(title: str, brackets: Iterator[tuple[str, list[Radius]]]) -> None:
    lists.header(title, "Brackets", "Closed", "Median share", "Least share", "Median seconds")
    every = []
    for name, found in brackets:
        show(name, found)
        every += found
    if every:
        show("all", every)
    print()


def on_one_feature(rows: list[dict[str, Any]], timeout: float) -> list[Radius]:
    """The faults take turns, and so do the features."""
    features = np.eye(features_of(rows[0]))
    return [
        bracket(row, timeout, fault=fault, scale=features[k % len(features)])
        for k, (row, fault) in enumerate(product(rows, FAULTS))
    ]


class Sentiment(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(MEANINGS * ALIKE, WIDTH)
        self.rnn, self.out = nn.LSTM(WIDTH, UNITS, batch_first=True), nn.Linear(UNITS, 2)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.out(self.rnn(self.embedding(tokens))[0][:, -1])


def reviews(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """A third of the meanings praise and a third blame, and each word has a strength of its own."""
    words = torch.arange(MEANINGS * ALIKE)
    strengths = (words // ALIKE % 3 - 1) * (0.8 + 0.1 * (words % ALIKE))
    tokens = torch.randint(len(words), (count, TOKENS))
    return tokens, (strengths[tokens].sum(1) > 0).long()


def trained() -> Sentiment:
    """From embeddings that are drawn at random, so synonyms are alike only as far as it learns."""
    torch.manual_seed(0)
    module = Sentiment()
    optimiser = torch.optim.Adam(module.parameters(), 1e-2)
    for _ in range(UPDATES):
        tokens, labels = reviews(BATCH)
        optimiser.zero_grad()
        nn.functional.cross_entropy(module(tokens), labels).backward()
        nn.utils.clip_grad_norm_(module.parameters(), 1.0)
        optimiser.step()
    return module.eval()


def network_of(module: Sentiment) -> Network:
    weights = module.state_dict()
    table = weights.pop("embedding.weight").double().numpy()
    with tempfile.TemporaryDirectory() as folder:
        torch.save(weights, path := Path(folder, "text.pt"))
        return replace(hv.load(path, readout="last"), embedding=Embedding(table))


def enumerated(
    module: Sentiment, text: np.ndarray, synonyms: dict[int, list[int]], most: int
) -> str:
    """By running every text in float32, which says nothing of other orders of summation."""
    texts = []
    for rows in (some for count in range(most + 1) for some in combinations(range(TOKENS), count)):
        for words in product(*(synonyms[text[row]] for row in rows)):
            texts.append(text.copy())
            texts[-1][list(rows)] = words
    with torch.no_grad():
        labels = module(torch.tensor(np.array(texts))).argmax(1)
    return "verified" if (labels == labels[0]).all() else "falsified"


def words(inputs: int, timeout: float) -> None:
    module = trained()
    tokens, labels = reviews(1000)
    print(f"Accuracy {(module(tokens).argmax(1) == labels).float().mean():.3f}\n")
    model = network_of(module)
    synonyms = {
        word: [k for k in range(word - word % ALIKE, word - word % ALIKE + ALIKE) if k != word]
        for word in range(MEANINGS * ALIKE)
    }
    verdicts = "verified", "falsified", "unknown"
    lists.header("Words", *map(str.title, verdicts), "Median seconds", "Most", "Enumeration")
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "synonyms.json")).write_text(json.dumps(synonyms))
        for most in (1, 2, TOKENS):
            counts, seconds, listing = Counter[str](), [], []
            for text in tokens[:inputs].numpy():
                asked = {"synonyms": path, "max_words": most, "timeout": timeout}
                result = hv.verify(model, text, **asked, **lists.ONE_CORE)
                counts[result.verdict] += 1
                seconds.append(result.seconds)
                if most < TOKENS:
                    started, truth = time.process_time(), enumerated(module, text, synonyms, most)
                    listing.append(time.process_time() - started)
                    if result.verdict not in (truth, "unknown"):
                        raise SystemExit(f"{text} is {result.verdict}, and {truth} by enumeration.")
            beside = f"{median(listing):.2f}" if listing else f"{float(ALIKE**TOKENS):.0e} texts"
            times = (f"{f(seconds):.2f}" for f in (median, max))
            lists.row(most, *(counts[verdict] for verdict in verdicts), *times, beside)


def main() -> None:
    parser = lists.parser(__doc__, timeout=10)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--inputs", type=int, default=5, help="how many of each model")
    given = parser.parse_args()
    models, timeout = rows_by_model(given.suite, given.only, given.inputs), given.timeout
    narrow = {name: rows for name, rows in models.items() if features_of(rows[0]) == 1}
    wide = {name: rows for name, rows in models.items() if name.startswith(("motions", "vowels"))}

    def each(chosen: dict[str, Any], **change: object) -> Iterator[tuple[str, list[Radius]]]:
        for name, rows in chosen.items():
            yield name, [bracket(row, timeout, **change) for row in rows]

    torch.set_num_threads(1)
    with threadpool_limits(1):
        if "one" in given.parts:
            found = ((k, on_one_feature(rows, timeout)) for k, rows in (narrow | wide).items())
            table("A fault on one feature", found)
        if "all" in given.parts:
            table("An offset on all features", each(wide, fault="offset"))
        if "frames" in given.parts:
            table("Any one frame", each(narrow, max_frames=1))
        if "words" in given.parts:
            words(given.inputs, timeout)


if __name__ == "__main__":
    main()
