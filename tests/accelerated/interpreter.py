"""Makes Triton's interpreter notice what would only go wrong on a GPU.

It runs a block as one thread, on memory that is often zero. So alone it would pass a missing
barrier, a read of something never written, and an address a little outside a tensor.
"""

import numpy as np
import torch


class Memory:
    """The launch's tensors, and each address that was touched since the last barrier."""

    def begin(self, tensors):
        spans = sorted((t.data_ptr(), t.data_ptr() + t.nbytes) for t in tensors if t.numel())
        self.starts, self.stops = np.array(spans, np.uint64).T
        self.barrier()

    def barrier(self):
        self.written, self.readers = set(), {}

    def touch(self, pointers, mask, writing):
        places = np.flatnonzero(mask.data)
        addresses = pointers.data.ravel()[places]
        tensor = np.searchsorted(self.starts, addresses, side="right") - 1
        assert ((tensor >= 0) & (addresses < self.stops[tensor])).all(), "outside every tensor"
        touched = dict(zip(addresses.tolist(), places.tolist(), strict=True))
        assert self.written.isdisjoint(touched), "no barrier since it was written"
        if not writing:
            self.readers |= touched
            return
        assert len(touched) == len(places), "written twice at once"
        # The same place in a block is the same thread, which keeps its own order.
        assert all(self.readers.get(a, k) == k for a, k in touched.items()), "others read it"
        self.written.update(touched)


def watch(monkeypatch, fused):
    from triton.runtime import interpreter

    memory, builder, arguments = Memory(), interpreter.interpreter_builder, fused.arguments
    load, store, patch = builder.create_masked_load, builder.create_masked_store, set()

    def poisoned_arguments(launch, effort):
        found, given = arguments(launch, effort)
        fresh = [*found, *(argument for argument in given if torch.is_tensor(argument))]
        memory.begin([*launch.network, *launch.roots, *launch.work, *fresh])
        patch.clear()
        for tensor in fresh:
            tensor.fill_(np.nan)
        return found, given

    def watched_load(pointers, mask, *rest):
        memory.touch(pointers, mask, writing=False)
        return load(pointers, mask, *rest)

    def watched_store(pointers, value, mask, *rest):
        memory.touch(pointers, mask, writing=True)
        return store(pointers, value, mask, *rest)

    def patch_once(function, patch_language=interpreter._patch_lang):
        """The interpreter would spend most of its time patching Triton again for every call."""
        if function.__module__ in patch:
            return None
        patch.add(function.__module__)
        return patch_language(function)

    monkeypatch.setattr(fused, "arguments", poisoned_arguments)
    monkeypatch.setattr(builder, "create_masked_load", watched_load)
    monkeypatch.setattr(builder, "create_masked_store", watched_store)
    monkeypatch.setattr(builder, "create_barrier", memory.barrier)
    monkeypatch.setattr(interpreter, "_patch_lang", patch_once)
