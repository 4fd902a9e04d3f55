"""Single machine instructions that numba has no name for.

Kernels hold every number as int64, because numba turns a mix of signed and unsigned into floats.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from storage.compiled import Array, inline

intrinsic: Callable[[Callable[..., Any]], Any] = extending.intrinsic
LONG, WORD, BYTE = ir.IntType(64), ir.IntType(32), ir.IntType(8)


def _pointer(context: Any, builder: Any, kind: Any, array: Any, index: Any, extent: int = 1) -> Any:
    """The address of an item. With NUMBA_BOUNDSCHECK on, `extent` items from there must exist."""
    view = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck and extent:
        for edge in (index, builder.add(index, LONG(extent - 1))):
            cgutils.do_boundscheck(context, builder, edge, view.nitems)
    return builder.gep(view.data, [index])


def _loader(size: int) -> Any:
    def load(_: Any, data: Any, at: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pointer = _pointer(context, builder, signature.args[0], args[0], args[1], size)
            value = builder.load(builder.bitcast(pointer, ir.IntType(8 * size).as_pointer()), align=1)
            return builder.zext(value, LONG)

        return types.int64(data, types.int64), generate

    return intrinsic(load)


def _storer(size: int) -> Any:
    def store(_: Any, data: Any, at: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
            kind = ir.IntType(8 * size)
            pointer = _pointer(context, builder, signature.args[0], args[0], args[1], size)
            builder.store(builder.trunc(args[2], kind), builder.bitcast(pointer, kind.as_pointer()), align=1)

        return types.void(data, types.int64, types.int64), generate

    return intrinsic(store)


# Little-endian, at any alignment: (bytes, offset) and (bytes, offset, value).
load16, load32, load64 = _loader(2), _loader(4), _loader(8)
store16, store32, store64 = _storer(2), _storer(4), _storer(8)


@intrinsic
def swap(_: Any, value: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, args: builder.bswap(args[0])


@intrinsic
def shift_right(_: Any, value: Any, bits: Any) -> Any:
    """A shift that brings in zeros."""
    return types.int64(types.int64, types.int64), lambda context, builder, signature, args: builder.lshr(*args)


@intrinsic
def leading_zeros(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctlz(args[0], ir.IntType(1)(0))

    return types.int64(types.int64), generate


@intrinsic
def count_ones(_: Any, value: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, args: builder.ctpop(args[0])


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.bitcast(_pointer(context, builder, signature.args[0], args[0], args[1], 0), BYTE.as_pointer())
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, WORD, WORD, WORD])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, WORD(1), WORD(3), WORD(1)])

    return types.void(array, types.int64), generate


@intrinsic
def replace_if(_: Any, array: Any, index: Any, expected: Any, value: Any) -> Any:
    """Atomic compare-and-swap on an int64 array; True if the value went in."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _pointer(context, builder, signature.args[0], *args[:2])
        return builder.extract_value(builder.cmpxchg(pointer, args[2], args[3], "seq_cst"), 1)

    return types.boolean(array, types.int64, types.int64, types.int64), generate


@inline
def swap32(value: int) -> int:
    return int(shift_right(swap(value), 32))


@inline
def swap16(value: int) -> int:
    return int(shift_right(swap(value), 48))


@inline
def mix(value: int) -> int:
    """SplitMix64's finaliser: a quick hash with no secrecy."""
    value = (value ^ shift_right(value, 30)) * -0x40A7B892E31B1A47
    value = (value ^ shift_right(value, 27)) * -0x6B2FB644ECCEEE15
    return int(value ^ shift_right(value, 31))


@inline
def roll(dice: Array) -> int:
    """64 random bits from the generator whose state is dice[0]."""
    dice[0] += -0x61C8864680B583EB
    return mix(dice[0])


@inline
def below(random: int, limit: int) -> int:
    """Spread random bits evenly over range(limit), for a limit under 2**31."""
    return (random & 0xFFFFFFFF) * limit >> 32
