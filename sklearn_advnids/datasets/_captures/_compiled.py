"""What the capture kernels need of numba, beyond ``kernel``."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

# For functions that only kernels call. They compile sooner than kernels do, and spend
# no time on counting references to arrays, which they can't allocate.
helper: Any = register_jitable(_nrt=False, error_model="numpy", forceinline=True)


def _prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to load ``array[index]`` into the cache. No index can make it fail."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        hints = [cgutils.int32_t(hint) for hint in (0, 3, 1)]  # to read, keep, as data
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        function = builder.module.declare_intrinsic(
            "llvm.prefetch", [address.type], kind
        )
        builder.call(function, [address, *hints])

    return types.void(array, types.intp), generate


prefetch: Any = intrinsic(_prefetch)
