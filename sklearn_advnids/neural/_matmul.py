"""The fastest matrix product that torch has for the device."""

import torch
from torch import Tensor

_HAS_ONEDNN = torch.backends.mkldnn.is_available()
_MIN_WORK = 2**23  # multiplications; below this the call costs more than it saves


def _suits_onednn(a: Tensor, b: Tensor) -> bool:
    is_large = a.numel() * b.shape[1] >= _MIN_WORK
    return is_large and _HAS_ONEDNN and a.is_cpu and a.dtype == torch.float32


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """Return ``a @ b``, outside autograd. It is fastest when ``a`` is contiguous.

    ``torch.mm`` calls MKL, which leaves AVX-512 unused on AMD processors. The oneDNN
    kernel that ``torch.compile`` emits does not, and is up to twice as fast there.
    """
    if not _suits_onednn(a, b):
        return a @ b
    if not (b.is_contiguous() or b.T.is_contiguous()):
        b = b.contiguous()
    return torch.ops.mkldnn._linear_pointwise(a, b.T, None, "none", [], "")


def add_product(out: Tensor, a: Tensor, b: Tensor) -> None:
    """Add ``a @ b`` to ``out``."""
    if _suits_onednn(a, b):
        out.add_(matmul(a, b))
    else:
        out.addmm_(a, b)
