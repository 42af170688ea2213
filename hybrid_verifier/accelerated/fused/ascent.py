"""Launches the kernel."""

from typing import Any

from hybrid_verifier.accelerated.fused.kernel import ascend, scratch_entries
from hybrid_verifier.accelerated.launch import Found, Launch
from hybrid_verifier.bounding.problem import Job
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.kernel.lanes import LANES

OPTIONS = {"num_warps": 4, "num_stages": 1, "enable_fp_fusion": True}
"""With more stages Triton loads a loop's blocks ahead of time, for loops of a round or two."""


def floats_per_row(job: Job) -> int:
    """Its planes, its leaf, and what is found for it, twice over while that is gathered."""
    units, slots = len(job.layout.units.members), len(job.layout.slots.members)
    planes = scratch_entries(job.layout.nodes, len(job.box.lower), units, slots)
    return planes + 6 * units + 7 * slots + job.problem.question.program.inputs


def climb(launch: Launch, effort: Effort) -> Found:
    found, given = arguments(launch, effort)
    ascend[len(launch.work.job),](*given, **OPTIONS)
    return found


def arguments(launch: Launch, effort: Effort) -> tuple[Found, tuple[Any, ...]]:
    """Room for what the kernel finds, and everything that it is called with."""
    work, region = launch.work, launch.region
    tiles, units, slots = len(work.job), work.alpha.shape[1], work.beta.shape[1]
    rows, room = tiles * LANES, work.weight.new_empty
    searched = rows * effort.for_search
    found = Found(
        estimate=room(rows),
        lines=room(tiles, units, 2, LANES),
        limits=room(tiles, slots, LANES),
        alpha=room(searched, units),
        beta=room(searched, slots),
        gain=room(searched, slots),
        points=room(rows * effort.with_points, launch.inputs),
    )
    sizes = len(launch.program.nodes), launch.size, units, slots
    entries = scratch_entries(*sizes)
    return found, (
        *(launch.network, launch.roots, work, found, room(tiles, entries, LANES), entries, *sizes),
        *(region.norm, int(region.clipped), region.steps, region.features, region.width),
        *(effort.steps, int(effort.for_search), int(effort.with_points)),
        (float(effort.alpha_rate), float(effort.beta_rate), float(effort.decay)),
    )
