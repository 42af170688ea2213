"""The protocol of the paper's Tables I to III, on a folder of models.

For each input, the L2 radius climbs from 0.005 to 0.1 in steps of 0.001 until the paper's bounds
fail. Each method is then tried at that radius. A model `models/DATA_CELL_mSTEPS_hHIDDEN` is run on
`inputs/DATA_mSTEPS.npy`.
"""

import re
from collections import Counter

import lists
from hybrid_verifier.formats import models
from hybrid_verifier.runs.asking.subject import Subject
from hybrid_verifier.runs.sweep.protocol import grid, plain_bounds, sweep

_NAME = re.compile(r"(?P<data>[^_]+)_[^_]+_m(?P<steps>\d+)_h\d+")
_PAPER = {"preset": "paper", "mode": "refine"}
_METHODS = {
    "Preset, SHAP": _PAPER,
    "Preset, random": _PAPER | {"branching": "random"},
    "Preset, gain": _PAPER | {"branching": "gain"},
    "Plain bounds": {"mode": "bounds"},
    "Default": {},
}


def main() -> None:
    parser = lists.parser(__doc__, timeout=10)
    parser.add_argument("--inputs", type=int, default=50, help="how many of each model's inputs")
    given = parser.parse_args()
    methods = {
        name: lists.on_one_core(timeout=given.timeout, **options)
        for name, options in _METHODS.items()
    }
    baseline = plain_bounds(methods["Preset, SHAP"])
    totals: Counter[str] = Counter()
    seconds: Counter[str] = Counter()
    lists.header("Model", "Failed", *methods, "Default, falsified")
    for path in sorted((given.suite / "models").iterdir()):
        if not ((name := _NAME.fullmatch(path.stem)) and re.search(given.only, path.stem)):
            continue
        inputs = given.suite / "inputs" / f"{name['data']}_m{name['steps']}.npy"
        subject = Subject.of(models.load(path), inputs, index=range(given.inputs), norm="2")
        found = sweep(subject, grid(0.005, 0.1, 0.001), baseline, methods)
        counts = {"failed": len(found.failures)}
        counts |= {method: recovery.recovered for method, recovery in found.recoveries.items()}
        counts |= {"falsified": found.recoveries["Default"].falsified}
        lists.row(path.stem, *counts.values())
        totals.update(counts)
        seconds.update({k: sum(r.seconds for r in rs) for k, rs in found.contenders.items()})
    lists.row("All", *totals.values())
    lists.row("Seconds", "", *(f"{seconds[method]:.0f}" for method in methods), "")


if __name__ == "__main__":
    main()
