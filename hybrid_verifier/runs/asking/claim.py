"""What a user claims about an input, apart from the input itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import InputError
from hybrid_verifier.network.network import Network
from hybrid_verifier.question.conditions import Unsafe, avoiding, parse_range, within_range
from hybrid_verifier.question.question import Question
from hybrid_verifier.question.region import Region
from hybrid_verifier.question.robustness import region_around, robustness


@dataclass(frozen=True, eq=False, kw_only=True)
class Claim:
    """That no change of at most `eps` a frame takes the label away. Checked when it is posed.

    With an `output_range` the claim is that every output stays strictly inside it, and the label
    plays no part.
    """

    eps: float = 0.0
    norm: str | float = "inf"
    label: int | None = None
    target: int | None = None
    clip: tuple[float, float] | None = None
    frames: Sequence[int] | None = None
    scale: ArrayLike | None = None
    min_margin: float = 0.0
    output_range: tuple[float, float] | None = None

    def described(self) -> dict[str, Any]:
        """What a result says of the question, beside its label, norm and radius."""
        return {
            "target": self.target,
            "clip": None if self.clip is None else [float(end) for end in self.clip],
            "frames": None if self.frames is None else sorted(set(self.frames)),
            "scaled": self.scale is not None,
            "min_margin": self.min_margin,
            "output_range": (
                None if self.output_range is None else list(parse_range(self.output_range))
            ),
        }

    def region(self, x: Floats) -> Region:
        return region_around(
            x, self.eps, self.norm, clip=self.clip, frames=self.frames, scale=self.scale
        )

    def pose(self, network: Network, x: Floats) -> Question:
        if self.output_range is not None:
            if self.target is not None:
                raise InputError("An output range has no classes: leave out the target.")
            return within_range(network, self.region(x), self.output_range, self.min_margin)
        return robustness(
            network,
            self.region(x),
            label=self.label,
            target=self.target,
            min_margin=self.min_margin,
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class BoxClaim(Claim):
    """That no input of `box` gives outputs that are `unsafe`. It has no clean input or radius."""

    box: Region
    unsafe: Unsafe

    def region(self, x: Floats) -> Region:
        return self.box

    def pose(self, network: Network, x: Floats) -> Question:
        return avoiding(network, self.box, self.unsafe)
