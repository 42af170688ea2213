"""Complete robustness verification of recurrent neural networks.

Names are imported on first use, so that the command line starts at once.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hybrid_verifier.api import bounds, load, radius, verify
    from hybrid_verifier.checks import check
    from hybrid_verifier.errors import InputError, VerifierError
    from hybrid_verifier.hardening.modules import robust_loss
    from hybrid_verifier.reporting.comparison import compare
    from hybrid_verifier.reporting.document import report
    from hybrid_verifier.runs.result import Result
    from hybrid_verifier.search.answer import Verdict

__all__ = [
    "InputError",
    "Result",
    "Verdict",
    "VerifierError",
    "bounds",
    "check",
    "compare",
    "load",
    "radius",
    "report",
    "robust_loss",
    "verify",
]

_HOMES = {
    "InputError": "errors",
    "VerifierError": "errors",
    "Result": "runs.result",
    "Verdict": "search.answer",
    "compare": "reporting.comparison",
    "report": "reporting.document",
    "check": "checks",
    "robust_loss": "hardening.modules",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__
