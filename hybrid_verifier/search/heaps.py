"""Binary heaps of slots for compiled code, with the least key on top."""

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.kernel.compiling import formula


@formula
def push(heap: Integers, size: int, keys: Floats, slot: int) -> None:
    """The heap is its first `size` entries, and grows by one."""
    at = size
    while at and keys[slot] < keys[heap[(at - 1) // 2]]:
        heap[at], at = heap[(at - 1) // 2], (at - 1) // 2
    heap[at] = slot


@formula
def pop(heap: Integers, size: int, keys: Floats) -> int:
    top, last, at = heap[0], heap[size - 1], 0
    while 2 * at + 2 < size:
        child = 2 * at + 1
        if keys[heap[child + 1]] < keys[heap[child]]:
            child += 1
        if not keys[heap[child]] < keys[last]:
            break
        heap[at], at = heap[child], child
    heap[at] = last
    return int(top)
