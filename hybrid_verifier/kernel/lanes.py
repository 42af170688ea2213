"""Sixteen rows at once: a numba type that is one LLVM vector, on any processor.

Kernels do arithmetic on `Lanes` as on numbers, and a plain number stands for itself in every
lane. `view(array)` reads a `[..., LANES]` array as a flat sequence of `Lanes`.
"""

import math
import operator
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

LANES = 16
_LINE_BYTES = 64

Lanes = Any
Mask = Any
View = Any

intrinsic: Any = extending.intrinsic  # callers do not pass the first argument


def empty(*shape: int, dtype: type[np.floating] = np.float32) -> np.ndarray:
    """An uninitialised `[*shape, LANES]` array that starts on a cache line."""
    size = math.prod(shape) * LANES * np.dtype(dtype).itemsize
    raw = np.empty(size + _LINE_BYTES, np.uint8)
    return np.ndarray(
        (*shape, LANES), dtype, raw, -raw.__array_interface__["data"][0] % _LINE_BYTES
    )


def parts(*lengths: int, dtype: type[np.floating] = np.float32) -> list[np.ndarray]:
    """Uninitialised `[length, LANES]` arrays, cut from one allocation."""
    block, edges = empty(sum(lengths), dtype=dtype), accumulate(lengths, initial=0)
    return [block[start:stop] for start, stop in pairwise(edges)]


class _Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


class _View(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.lanes = _Lanes(dtype)
        super().__init__(f"View({dtype})")


_MASK = _Lanes(types.boolean)
_INDEX = ir.IntType(32)


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, LANES))


@register_model(_View)
class _ViewModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _View) -> None:
        super().__init__(manager, kind, manager.lookup(kind.lanes).get_value_type().as_pointer())


def _spread(context: Any, builder: Any, value: Any, given: Any, wanted: _Lanes) -> Any:
    """`value` as lanes: a number is copied into each."""
    if isinstance(given, _Lanes):
        return value
    vector = context.get_value_type(wanted)(ir.Undefined)
    first = builder.insert_element(
        vector, context.cast(builder, value, given, wanted.dtype), _INDEX(0)
    )
    return builder.shuffle_vector(first, vector, ir.VectorType(_INDEX, LANES)(None))


def _common(*kinds: Any) -> _Lanes | None:
    """The one kind of lanes among the operands, if all the others are numbers."""
    found = {kind for kind in kinds if not isinstance(kind, types.Number)}
    only = found.pop() if len(found) == 1 else None
    return only if isinstance(only, _Lanes) else None


def _binary(functions: tuple[Any, ...], emit: Callable[..., Any], result: Any = None) -> None:
    def lower(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        kind = _common(*signature.args)
        assert kind
        pairs = zip(operands, signature.args, strict=True)
        return emit(builder, *(_spread(context, builder, *pair, kind) for pair in pairs))

    for function in functions:
        type_callable(function)(lambda _: lambda a, b: _common(a, b) and (result or _common(a, b)))
        for pair in ((_Lanes, _Lanes), (_Lanes, types.Number), (types.Number, _Lanes)):
            lower_builtin(function, *pair)(lower)


def _unary(function: Any, emit: Callable[..., Any]) -> None:
    type_callable(function)(lambda _: lambda a: _common(a))
    lower_builtin(function, _Lanes)(lambda _, builder, __, operands: emit(builder, *operands))


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *operands: Any) -> Any:
        vector = operands[0].type
        kind = ir.FunctionType(vector, [vector] * len(operands))
        full_name = f"llvm.{name}.v{LANES}{vector.element.intrinsic_name}"
        return builder.call(
            cgutils.get_or_insert_function(builder.module, kind, full_name), operands
        )

    return emit


def _arithmetic(name: str) -> Callable[..., Any]:
    # "contract" lets a product and a sum fuse, which only ever drops one rounding.
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=("contract",))


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(sign, a, b)


def _choice(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(sign, b, a), b, a)


def lesser(a: Lanes, b: Lanes) -> Lanes:
    """`b` where it is less than `a`, else `a`: a NaN in `a` stays, and one in `b` is ignored."""
    raise TypeError("only compiled code has lanes")


def greater(a: Lanes, b: Lanes) -> Lanes:
    """`b` where it is greater than `a`, else `a`."""
    raise TypeError("only compiled code has lanes")


_binary((operator.add, operator.iadd), _arithmetic("fadd"))
_binary((operator.sub, operator.isub), _arithmetic("fsub"))
_binary((operator.mul, operator.imul), _arithmetic("fmul"))
_binary((operator.truediv,), _arithmetic("fdiv"))
_binary((operator.lt,), _comparison("<"), _MASK)
_binary((operator.le,), _comparison("<="), _MASK)
_binary((operator.gt,), _comparison(">"), _MASK)
_binary((operator.ge,), _comparison(">="), _MASK)
_binary((operator.eq,), _comparison("=="), _MASK)
_binary((operator.and_,), lambda builder, a, b: builder.and_(a, b))
_binary((operator.or_,), lambda builder, a, b: builder.or_(a, b))
_binary((lesser,), _choice("<"))
_binary((greater,), _choice(">"))
_unary(operator.neg, lambda builder, a: builder.fneg(a))
_unary(operator.invert, lambda builder, a: builder.not_(a))
_unary(abs, _llvm("fabs"))
_unary(math.sqrt, _llvm("sqrt"))
_unary(np.rint, _llvm("rint"))


@type_callable(operator.getitem)
def _type_read(_: Any) -> Any:
    return lambda tile, index: tile.lanes if isinstance(tile, _View) else None


@lower_builtin(operator.getitem, _View, types.Integer)
def _read(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
    return builder.load(builder.gep(operands[0], [operands[1]], inbounds=True), align=4)


@type_callable(operator.setitem)
def _type_write(_: Any) -> Any:
    def typer(tile: Any, index: Any, value: Any) -> Any:
        return types.none if isinstance(tile, _View) and _common(tile.lanes, value) else None

    return typer


@lower_builtin(operator.setitem, _View, types.Integer, types.Any)
def _write(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
    value = _spread(context, builder, operands[2], signature.args[2], signature.args[0].lanes)
    builder.store(value, builder.gep(operands[0], [operands[1]], inbounds=True), align=4)
    return context.get_dummy_value()


@intrinsic
def view(typing: Any, array: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        data = context.make_array(array)(context, builder, operands[0]).data
        return builder.bitcast(data, context.get_value_type(signature.return_type))

    return (_View(array.dtype)(array), emit) if array.layout == "C" else None


@intrinsic
def skip(typing: Any, tile: Any, count: Any) -> Any:
    """The view that starts `count` entries later."""
    return tile(tile, types.intp), lambda _, builder, __, given: builder.gep(given[0], [given[1]])


@intrinsic
def full(typing: Any, tile: Any, number: Any) -> Any:
    """`number` in every lane, in the precision of the view `tile`."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return _spread(context, builder, operands[1], signature.args[1], tile.lanes)

    return tile.lanes(tile, number), emit


@intrinsic
def first_lane(typing: Any, lanes: Any) -> Any:
    return lanes.dtype(lanes), lambda _, builder, __, given: builder.extract_element(
        given[0], _INDEX(0)
    )


@intrinsic
def widen(typing: Any, lanes: Any) -> Any:
    """Float32 lanes as float64."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return builder.fpext(operands[0], context.get_value_type(signature.return_type))

    return _Lanes(types.float64)(lanes), emit


@intrinsic
def where(typing: Any, mask: Any, a: Any, b: Any) -> Any:
    """As in NumPy. Two plain numbers give float32."""
    kind = _common(a, b) or _Lanes(types.float32)

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        pairs = zip(operands[1:], signature.args[1:], strict=True)
        return builder.select(operands[0], *(_spread(context, builder, *p, kind) for p in pairs))

    return kind(mask, a, b), emit


@intrinsic
def any_lane(typing: Any, mask: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        bits = builder.bitcast(operands[0], ir.IntType(LANES))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(mask), emit


@intrinsic
def power_of_two(typing: Any, exponent: Any) -> Any:
    """`2 ** exponent`, exactly, for whole exponents that give a normal number."""
    layout = np.finfo(str(exponent.dtype))

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        whole = ir.VectorType(ir.IntType(layout.bits), LANES)
        biased = builder.add(builder.fptosi(operands[0], whole), whole([layout.maxexp - 1] * LANES))
        return builder.bitcast(builder.shl(biased, whole([layout.nmant] * LANES)), operands[0].type)

    return exponent(exponent), emit


@intrinsic
def gather(typing: Any, table: Any, rows: Any, column: Any) -> Any:
    """`table[rows, column]` in float32, for a C-ordered table and `LANES` row numbers."""
    single = _Lanes(types.float32)

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        gathered = context.get_value_type(_Lanes(table.dtype))(ir.Undefined)
        for lane, cell in enumerate(cells(context, builder, signature, operands)):
            gathered = builder.insert_element(gathered, builder.load(cell), _INDEX(lane))
        return builder.fptrunc(gathered, context.get_value_type(single))

    return single(table, rows, types.intp), emit


@intrinsic
def scatter(typing: Any, table: Any, rows: Any, column: Any, lanes: Any) -> Any:
    """`table[rows, column] = lanes`. A row that is named twice gets the first of its lanes."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        for lane, cell in reversed([*enumerate(cells(context, builder, signature, operands))]):
            builder.store(builder.extract_element(operands[3], _INDEX(lane)), cell)
        return context.get_dummy_value()

    return types.none(table, rows, types.intp, lanes), emit


def cells(context: Any, builder: Any, signature: Any, operands: Any) -> list[Any]:
    """Pointers to `table[rows, column]`, in an intrinsic whose arguments start with those three."""
    table, rows = (
        context.make_array(signature.args[k])(context, builder, operands[k]) for k in (0, 1)
    )
    places = (
        [builder.load(builder.gep(rows.data, [_INDEX(k)])), operands[2]] for k in range(LANES)
    )
    return [
        cgutils.get_item_pointer(context, builder, signature.args[0], table, at) for at in places
    ]


@intrinsic
def address(typing: Any, array: Any, index: Any) -> Any:
    """A pointer to `array[index]` that LLVM keeps in a register, not knowing its origin."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        data = context.make_array(array)(context, builder, operands[0]).data
        pointer = builder.gep(data, [operands[1]])
        identity = ir.FunctionType(pointer.type, [pointer.type])
        return builder.asm(identity, "", "=r,0", [pointer], side_effect=False)

    return types.CPointer(array.dtype)(array, types.intp), emit
