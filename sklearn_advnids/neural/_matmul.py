"""The fastest matrix product that torch has for the device."""

from typing import Any

import torch
from torch import Tensor

_HAS_ONEDNN = torch.backends.mkldnn.is_available()
_MIN_WORK = 2**20  # multiplications; below this the call costs more than it saves


def _suits_onednn(a: Tensor, n_columns: int) -> bool:
    return (
        _HAS_ONEDNN
        and a.is_cpu
        and a.dtype == torch.float32
        and a.numel() * n_columns >= _MIN_WORK
    )


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """Return ``a @ b``, outside autograd. It is fastest when ``a`` is contiguous.

    ``torch.mm`` calls MKL, which leaves AVX-512 unused on AMD processors. The oneDNN
    kernel that ``torch.compile`` emits does not, and is twice as fast there.
    """
    if not _suits_onednn(a, b.shape[1]):
        return a @ b
    if not (b.is_contiguous() or b.T.is_contiguous()):
        b = b.contiguous()
    return torch.ops.mkldnn._linear_pointwise(a, b.T, None, "none", [], "")


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return matmul(x, weight[:, : x.shape[1]].T).add_(bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        x, weight = ctx.saved_tensors
        width = x.shape[1]
        by_x = matmul(grad, weight[:, :width]) if ctx.needs_input_grad[0] else None
        by_weight = matmul(grad.T, x)
        if width < weight.shape[1]:
            by_weight = torch.nn.functional.pad(by_weight, (0, weight.shape[1] - width))
        return by_x, by_weight, grad.sum(dim=0)


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Apply a dense layer to rows whose missing last columns stand for zeros."""
    if _suits_onednn(x, len(weight)):
        return _Linear.apply(x, weight, bias)
    return torch.nn.functional.linear(x, weight[:, : x.shape[1]], bias)
