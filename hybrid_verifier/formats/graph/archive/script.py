"""TorchScript: a pickle of the modules' attributes, and their methods as text, which is parsed."""

import ast
import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import torch
from torch import nn

from hybrid_verifier.formats.graph.archive import kernels
from hybrid_verifier.formats.graph.archive.kernels import UnreadableError, key_of
from hybrid_verifier.formats.graph.limits import LimitError
from hybrid_verifier.limits import Limit

_EXPRESSIONS = Limit(2_000_000, "expressions to evaluate", "save a smaller model", LimitError)
_NAMES = {"inf": float("inf"), "nan": float("nan")}
_TYPES = {"Tensor": torch.Tensor, "int": int, "float": float, "bool": bool, "str": str}
_TYPES |= {"List": list, "list": list, "Tuple": tuple, "tuple": tuple, "NoneType": type(None)}
_BUILTINS: dict[str, Callable[..., Any]] = {
    "int": int,
    "float": float,
    "bool": bool,
    "range": range,
}


class Code:
    """The classes and functions of an archive by their dotted names, and its constants."""

    def __init__(self, sources: Mapping[str, bytes | bytearray], constants: list[Any]) -> None:
        self.constants = constants
        self.halved = False
        """Whether the file has weights of half precision."""
        self.definitions: dict[str, ast.ClassDef | ast.FunctionDef] = {}
        for module, text in sources.items():
            if module.startswith("__torch__.torch.nn."):
                # This turns attention from its fused kernels to the operations that define it.
                text = text.replace(b"torch.is_autocast_enabled()", b"True")
            for node in ast.parse(bytes(text)).body:
                if isinstance(node, ast.ClassDef | ast.FunctionDef):
                    self.definitions[f"{module}.{node.name}"] = node

    def __deepcopy__(self, memo: object) -> "Code":
        return self

    def members(self, kind: str) -> dict[str, ast.AST]:
        """A class's methods, and the values that it sets."""
        found: dict[str, ast.AST] = {}
        for node in self.definitions[kind].body:
            match node:
                case ast.FunctionDef(name=name):
                    found[name] = node
                case ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value):
                    found[name] = value
                case ast.Assign(targets=[ast.Name(id=name)], value=ast.List(elts=[_, *_])):
                    if "hooks" in name:
                        raise UnreadableError("a module with hooks")
        return found


class ScriptedModule(nn.Module):
    """One of the file's modules. Its attributes stay apart from those of `nn.Module`."""

    def __init__(self, code: Code, kind: str, attributes: dict[str, Any]) -> None:
        super().__init__()
        self.code, self.members = code, _Shared(code.members(kind))
        self.attributes = attributes | {"training": False}
        for name, value in attributes.items():
            if isinstance(value, nn.Module):
                self._modules[name] = value
            elif isinstance(value, nn.Parameter):
                self._parameters[name] = value

    @property
    def forward_parameters(self) -> list[tuple[str, Any]]:
        method = self.members.get("forward")
        if not isinstance(method, ast.FunctionDef):
            raise UnreadableError("a module without a forward method")
        names, defaults = [a.arg for a in method.args.args[1:]], method.args.defaults
        values = [_Evaluation(self.code).value(default, {}) for default in defaults]
        required = [inspect.Parameter.empty] * (len(names) - len(values))
        return list(zip(names, [*required, *values], strict=True))

    def forward(
        self, *args: Any, _call: "tuple[_Evaluation, str] | None" = None, **kwargs: Any
    ) -> Any:
        run, method = _call or (_Evaluation(self.code), "forward")
        return run.function(self.members[method], self, *args, **kwargs)


class _Shared(dict[str, ast.AST]):
    def __deepcopy__(self, memo: object) -> "_Shared":
        return self


class _Evaluation:
    """One call of a model. TorchScript writes `return` only last, and has no `break`."""

    def __init__(self, code: Code) -> None:
        self._code, self._count = code, 0

    def function(self, node: ast.AST, /, *args: Any, **kwargs: Any) -> Any:
        assert isinstance(node, ast.FunctionDef)
        names = [argument.arg for argument in node.args.args]
        defaults = zip(names[::-1], node.args.defaults[::-1], strict=False)
        scope = {name: self.value(default, {}) for name, default in defaults}
        scope |= dict(zip(names, args, strict=False)) | kwargs
        match node.body:
            case [*body, ast.Return(value=ast.expr() as result)]:
                self._block(body, scope)
                return self.value(result, scope)
        raise UnreadableError(f"the function {node.name}")

    def value(self, node: ast.AST, scope: dict[str, Any]) -> Any:
        self._spend()
        match node:
            case ast.Name(id=name):
                return scope[name] if name in scope else _NAMES[name]
            case ast.Constant(value=value):
                return value
            case ast.Call():
                return self._call(node, scope)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                values = [self.value(item, scope) for item in items]
                return values if isinstance(node, ast.List) else tuple(values)
            case ast.Dict(keys=keys, values=items):
                pairs = zip(keys, items, strict=True)
                return {key_of(self.value(k, scope)): self.value(v, scope) for k, v in pairs if k}
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -self.value(operand, scope)
            case ast.Subscript(value=items, slice=index):
                pair = [self.value(items, scope), self.value(index, scope)]
                return kernels.call("getitem", pair, {}, False)
            case ast.Attribute(value=ast.Name(id="CONSTANTS"), attr=name):
                return self._code.constants[int(name[1:])]
            case ast.Attribute() if (name := _dotted(node)) in self._code.definitions:
                return _Defined(name)
            case ast.Attribute(value=owner, attr=name):
                return self._attribute(self.value(owner, scope), name)
        raise UnreadableError(ast.unparse(node))

    def _block(self, body: Iterable[ast.stmt], scope: dict[str, Any]) -> None:
        for node in body:
            self._spend()
            match node:
                case (
                    ast.Assign(targets=[target], value=value)
                    | ast.AnnAssign(target=target, value=ast.expr() as value)
                ):
                    self._assign(target, self.value(value, scope), scope)
                case ast.Expr(value=value):
                    self.value(value, scope)
                case ast.If(test=test):
                    self._block(node.body if self.value(test, scope) else node.orelse, scope)
                case ast.For(target=target, iter=items):
                    for item in self.value(items, scope):
                        self._assign(target, item, scope)
                        self._block(node.body, scope)
                case ast.While(test=test):
                    while self.value(test, scope):
                        self._block(node.body, scope)
                case ast.Pass():
                    pass
                case _:
                    raise UnreadableError(ast.unparse(node))

    def _assign(self, target: ast.expr, value: Any, scope: dict[str, Any]) -> None:
        match target:
            case ast.Name(id=name):
                scope[name] = value
            case ast.Tuple(elts=targets):
                for part, item in zip(targets, value, strict=True):
                    self._assign(part, item, scope)
            case ast.Attribute(value=owner, attr=name):
                _module(self.value(owner, scope)).attributes[name] = value
            case _:
                raise UnreadableError(ast.unparse(target))

    def _attribute(self, owner: Any, name: str) -> Any:
        module = _module(owner)
        if name in module.attributes:
            return module.attributes[name]
        return self.value(module.members[name], {})

    def _call(self, node: ast.Call, scope: dict[str, Any]) -> Any:
        name = _dotted(node.func)
        match name, node.args:
            case "annotate", [ast.Name(id="number" | "int" | "float"), value]:
                number = self.value(value, scope)
                return number.item() if isinstance(number, torch.Tensor) else number
            case "annotate" | "unchecked_cast", [_, value]:
                return self.value(value, scope)
            case "uninitialized", _:
                return None
            case "isinstance", [value, kinds]:
                named = kinds.elts if isinstance(kinds, ast.Tuple) else [kinds]
                types = (_TYPES[_dotted(getattr(kind, "value", kind))] for kind in named)
                return isinstance(self.value(value, scope), tuple(types))
        args = [self.value(argument, scope) for argument in node.args]
        kwargs = {str(word.arg): self.value(word.value, scope) for word in node.keywords}
        match name.rpartition("."):
            case "ops.prim", _, "RaiseException":
                raise RuntimeError(args[0])
            case "ops.prim", _, "unchecked_unwrap_optional":
                return args[0]
            case "torch" | "ops.aten" | "ops.prim", _, operation:
                return kernels.call(operation, args, kwargs, self._code.halved)
            case "", _, "getattr":
                return self._attribute(*args)
            case "", _, builtin if builtin in _BUILTINS and builtin not in scope:
                return _BUILTINS[builtin](*args)
        return self._callee(node.func, scope)(*args, **kwargs)

    def _callee(self, node: ast.expr, scope: dict[str, Any]) -> Callable[..., Any]:
        """A function of the archive, a named tuple's class, or a module's method."""
        if isinstance(node, ast.Attribute) and _dotted(node) not in self._code.definitions:
            if _dotted(node).startswith(("ops.", "__torch__.")):
                raise UnreadableError(_dotted(node))
            return partial(_module(self.value(node.value, scope)), _call=(self, node.attr))
        found = self.value(node, scope)
        match self._code.definitions[found] if isinstance(found, _Defined) else None:
            case ast.FunctionDef() as function:
                return partial(self.function, function)
            case ast.ClassDef(bases=[ast.Name(id="NamedTuple")]):
                return lambda *fields: fields
        raise UnreadableError(ast.unparse(node))

    def _spend(self) -> None:
        self._count += 1
        _EXPRESSIONS.check(self._count, "The model")


class _Defined(str):
    """The name of one of the archive's functions or classes, as a value."""


def _module(value: Any) -> ScriptedModule:
    if not isinstance(value, ScriptedModule):
        raise UnreadableError(f"an attribute of a {type(value).__name__}")
    return value


def _dotted(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else "?"
