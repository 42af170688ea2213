"""Compiles the kernel for an H100 from real launches, and prints its PTX. It needs no GPU."""

from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from hybrid_verifier.accelerated.fused.ascent import OPTIONS, arguments, ascend
from hybrid_verifier.accelerated.launch import launch_of
from hybrid_verifier.accelerated.samples import leaf_job, mixed_question
from hybrid_verifier.bounding.root import root_job
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.question.region import Norm


def compiled(job, effort):
    _, given = arguments(launch_of([job], torch.device("cpu")), effort)
    return ascend.warmup(*given, grid=(1,), **OPTIONS)


triton.runtime.driver.set_active(
    SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
    )
)
leaves, other = leaf_job(mixed_question(Norm.INF), 20), leaf_job(mixed_question(Norm.L2), 1)
first_node = root_job(other.problem, other.box, other.layout.slots.members[:1], sides=1)
kernel = compiled(leaves, Effort(16, for_search=True, with_points=True))
assert compiled(first_node, Effort(1, decay=1)) is kernel
assert kernel.asm["cubin"]
print(kernel.asm["ptx"])
