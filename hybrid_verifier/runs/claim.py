"""What a user claims about an input, apart from the input itself."""

from collections.abc import Sequence
from dataclasses import dataclass

from numpy.typing import ArrayLike

from hybrid_verifier.arrays import Floats
from hybrid_verifier.network.network import Network
from hybrid_verifier.question.question import Question
from hybrid_verifier.question.region import Region
from hybrid_verifier.question.robustness import region_around, robustness


@dataclass(frozen=True, eq=False, kw_only=True)
class Claim:
    """That no change of at most `eps` a frame takes the label away. Checked when it is posed."""

    eps: float = 0.0
    norm: str | float = "inf"
    label: int | None = None
    target: int | None = None
    clip: tuple[float, float] | None = None
    frames: Sequence[int] | None = None
    scale: ArrayLike | None = None
    min_margin: float = 0.0

    def region(self, x: Floats) -> Region:
        return region_around(
            x, self.eps, self.norm, clip=self.clip, frames=self.frames, scale=self.scale
        )

    def pose(self, network: Network, x: Floats) -> Question:
        return robustness(
            network,
            self.region(x),
            label=self.label,
            target=self.target,
            min_margin=self.min_margin,
        )
