"""A matrix product that numba kernels can call, on the processor's widest vectors.

The BLAS of torch, and often numpy's, leaves AVX-512 unused on AMD processors. Both also
repack their operands at every call, which is slow for blocks that fit in the cache.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, register_model
from numpy.typing import NDArray

from sklearn_advnids._estimator._jit import inline, kernel

Matrix = NDArray[np.float32]

_FEATURES = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
if _FEATURES is None:
    _FEATURES = get_host_cpu_features()
_LANES = 32 if "+avx512f" in _FEATURES else 16  # numbers in two vector registers
_DEPTH = 128  # rows of the right operand that stay in the cache together
_VECTOR = ir.VectorType(ir.FloatType(), _LANES)

_instruction: Any = intrinsic  # numba passes the first argument, which mypy cannot tell


class _Vector(numba.types.Type):
    """``_LANES`` float32 numbers, held in registers."""


_vector = _Vector("sklearn_advnids.vector")
register_model(_Vector)(lambda dmm, kind: models.PrimitiveModel(dmm, kind, _VECTOR))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Point to the vector at an offset, in numbers, from the start of an array."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    first = builder.gep(array.data, [arguments[1]])
    return builder.bitcast(first, _VECTOR.as_pointer())


@_instruction
def _load(_: Any, array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        return builder.load(address, align=4)

    return _vector(array, numba.intp), generate


@_instruction
def _store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments)
        builder.store(arguments[2], address, align=4)

    return numba.void(array, numba.intp, vector), generate


@_instruction
def _multiply_add(_: Any, number: Any, vector: Any, total: Any) -> Any:
    """Return ``number * vector + total``."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        number, vector, total = arguments
        zeros = ir.VectorType(ir.IntType(32), _LANES)(None)
        first = builder.insert_element(_VECTOR(None), number, ir.IntType(32)(0))
        repeated = builder.shuffle_vector(first, first, zeros)
        product = builder.fmul(repeated, vector, flags=["contract"])
        return builder.fadd(product, total, flags=["contract"])

    return _vector(numba.float32, vector, total), generate


@kernel
def zeros(n_rows: int, n_columns: int) -> Matrix:
    """Return a matrix that starts on a cache line, where vectors load fastest."""
    size = n_rows * n_columns
    memory = np.zeros(size + 16, np.float32)
    skip = -np.intp(memory.ctypes.data) % 64 // 4
    return memory[skip : skip + size].reshape(n_rows, n_columns)


@inline
def _add_tile(
    out: Matrix, a: Matrix, b: Matrix, i: int, column: int, start: int
) -> None:
    """Add to six rows and one vector of columns, keeping the sums in registers."""
    last, n, j = len(out) - 1, np.uintp(out.shape[1]), np.uintp(column)
    # Past the end, the last row is computed again. Unsigned indices need no check.
    i0, i1 = np.uintp(i), np.uintp(min(i + 1, last))
    i2, i3 = np.uintp(min(i + 2, last)), np.uintp(min(i + 3, last))
    i4, i5 = np.uintp(min(i + 4, last)), np.uintp(min(i + 5, last))
    s0, s1 = _load(out, i0 * n + j), _load(out, i1 * n + j)
    s2, s3 = _load(out, i2 * n + j), _load(out, i3 * n + j)
    s4, s5 = _load(out, i4 * n + j), _load(out, i5 * n + j)
    for k in range(np.uintp(start), np.uintp(min(start + _DEPTH, a.shape[1]))):
        row = _load(b, k * n + j)
        s0, s1 = _multiply_add(a[i0, k], row, s0), _multiply_add(a[i1, k], row, s1)
        s2, s3 = _multiply_add(a[i2, k], row, s2), _multiply_add(a[i3, k], row, s3)
        s4, s5 = _multiply_add(a[i4, k], row, s4), _multiply_add(a[i5, k], row, s5)
    _store(out, i0 * n + j, s0), _store(out, i1 * n + j, s1)
    _store(out, i2 * n + j, s2), _store(out, i3 * n + j, s3)
    _store(out, i4 * n + j, s4), _store(out, i5 * n + j, s5)


@kernel
def _copy_columns(out: Matrix, source: Matrix) -> Matrix:
    for i in range(len(out)):
        for j in range(min(out.shape[1], source.shape[1])):
            out[i, j] = source[i, j]
    return out


def _add_product(out: Matrix, a: Matrix, b: Matrix) -> None:
    """Add ``a @ b`` to ``out``. Only ``a`` may be other than C-contiguous."""
    width = -(-out.shape[1] // _LANES) * _LANES
    sums = out
    if width > out.shape[1]:  # widen both to whole vectors
        sums = _copy_columns(zeros(len(out), width), out)
        b = _copy_columns(zeros(len(b), width), b)
    for start in range(0, a.shape[1], _DEPTH):
        for i in range(0, len(out), 6):
            for j in range(0, width, _LANES):
                _add_tile(sums, a, b, i, j, start)
    if width > out.shape[1]:
        _copy_columns(out, sums)


_CONTIGUOUS = numba.float32[:, ::1]
add_product = kernel(_add_product, (_CONTIGUOUS, numba.float32[:, :], _CONTIGUOUS))
