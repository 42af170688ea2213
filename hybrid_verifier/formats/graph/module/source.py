"""A private copy of a user's module, to be traced and run."""

import copy
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import UnsupportedModelError, VerifierError
from hybrid_verifier.formats.files import listed, shown
from hybrid_verifier.formats.graph.module.tracer import Tracer
from hybrid_verifier.formats.graph.tape import Symbolic, Tape, Tensor


class ModuleSource:
    """Each trace and each series of runs starts from a fresh copy, as `forward` may keep state."""

    framework = "the module"

    def __init__(self, module: nn.Module) -> None:
        parallel = isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel)
        self._module = _copy(module.get_submodule("module" if parallel else "")).eval()
        first = next((t for _, t in _weights(self._module)), torch.zeros(()))
        double = first.dtype == torch.float64
        self.precision: type[np.floating] = np.float64 if double else np.float32
        if first.dtype in (torch.float16, torch.bfloat16):
            self._module.float()
        self._device = first.device
        self._unused: list[str] = []

    def trace(self, tape: Tape, x: Symbolic, batch: int) -> Mapping[str, Tensor]:
        module, tracer = _copy(self._module), Tracer(tape, self.precision)
        weights = [(name, tensor.untyped_storage()) for name, tensor in _weights(module)]
        _track_scopes(module, tracer.scopes)
        given = self._tensor(np.full(x.shape, np.nan))
        tracer.shadows.put(given, x)
        with _running(x.shape):
            with tracer.watching():
                result = module(given)
            outputs = {name: tracer.shadows.get(tensor) for name, tensor in _outputs(result)}
        self._unused = [name for name, storage in weights if storage not in tracer.used]
        return outputs

    def run(self, inputs: list[Floats], batch: int, output: str) -> list[Floats]:
        module = _copy(self._module)
        with _running(inputs[0].shape), torch.no_grad():
            results = [dict(_outputs(module(self._tensor(x))))[output] for x in inputs]
        return [result.double().numpy(force=True) for result in results]

    def notes(self, output: str) -> list[str]:
        unused = listed(self._unused)
        return [f"The output does not use these weights: {unused}."] if unused else []

    def _tensor(self, x: Floats) -> torch.Tensor:
        return torch.from_numpy(np.array(x, self.precision, order="C")).to(self._device)


def _copy(module: nn.Module) -> nn.Module:
    """Torch will not copy a tensor that has a history, such as a state left over from training."""
    kept = tree_leaves([vars(part) for part in module.modules()])
    derived = [t for t in kept if isinstance(t, torch.Tensor) and not t.is_leaf]
    try:
        return copy.deepcopy(module, {id(tensor): tensor.detach().clone() for tensor in derived})
    except Exception as error:  # a module can hold anything
        raise UnsupportedModelError(
            f"The module cannot be copied ({shown(str(error))}): load one that holds only its "
            "layers."
        ) from error


def _weights(module: nn.Module) -> list[tuple[str, torch.Tensor]]:
    stored = [*module.named_parameters(), *module.named_buffers()]
    return [(name, tensor) for name, tensor in stored if tensor.is_floating_point()]


def _track_scopes(module: nn.Module, scopes: list[str]) -> None:
    def leave(*_: object) -> None:
        scopes.pop()

    for name, part in module.named_modules():
        if not isinstance(part, torch.jit.ScriptModule):  # which takes no hooks
            part.register_forward_pre_hook(lambda *_, name=name: scopes.append(name), prepend=True)
            part.register_forward_hook(leave)


def _outputs(result: Any, name: str = "output") -> Iterator[tuple[str, torch.Tensor]]:
    """The tensors in what `forward` returned, named as Python would index them."""
    if isinstance(result, torch.Tensor):
        yield name, result
    elif isinstance(result, Mapping | tuple | list):
        for key, part in result.items() if isinstance(result, Mapping) else enumerate(result):
            yield from _outputs(part, f"{name}[{key}]")


@contextmanager
def _running(shape: tuple[int, ...]) -> Iterator[None]:
    """Without torch's compiler, and without cuDNN, whose TF32 would look like a misreading."""
    # Setting the stance imports the compiler. If nothing has yet, nothing is compiled.
    compiled = "torch._dynamo" in sys.modules
    eager = torch.compiler.set_stance("force_eager") if compiled else nullcontext()
    try:
        with eager, torch.backends.cudnn.flags(enabled=False):
            yield
    except VerifierError:
        raise
    except Exception as error:  # `forward` is the user's code
        raise UnsupportedModelError(
            f"The module fails on an input of shape {list(shape)} "
            f"({type(error).__name__}: {shown(str(error))}): give an example that its forward "
            "takes as its only argument."
        ) from error
