"""LSQ for PyTorch, with straight-through gradients for the input and the scale."""

import numbers
from typing import Any, NoReturn

import torch
from torch import Tensor

from megnb.operators import OPERATORS
from megnb.problems.base import is_integer
from megnb.torch import _library

_OPERANDS = "Tensor src, Tensor scale, Tensor zero_point, Tensor grad_scale, *, int qmin, int qmax"


def lsq(
    input: Tensor,
    scale: float | Tensor,
    zero_point: float | Tensor = 0.0,
    grad_scale: float | Tensor = 1.0,
    *,
    qmin: int,
    qmax: int,
) -> Tensor:
    """Round `input / scale + zero_point` to an integer from `qmin` to `qmax`, and map it back.

    The three parameters are numbers, or tensors that broadcast to `input`. Gradients reach `input`
    and, multiplied by `grad_scale`, `scale`. The other two must not require one.
    """
    _library.require_tensor("input", input)
    if not (is_integer(qmin) and is_integer(qmax)):
        raise ValueError(f"qmin and qmax must be integers, but got {qmin!r} and {qmax!r}")
    return _FORWARD(
        input,
        _operand("scale", scale, input),
        _operand("zero_point", zero_point, input),
        _operand("grad_scale", grad_scale, input),
        qmin=qmin,
        qmax=qmax,
    )


def arithmetic_type(src: Tensor) -> torch.dtype:
    return torch.promote_types(src.dtype, torch.float32)


def _operand(name: str, value: Any, input: Tensor) -> Tensor:
    if isinstance(value, numbers.Real | torch.SymFloat | torch.SymInt):
        # A fill, unlike a copy from the host, neither waits nor breaks a CUDA graph.
        return input.new_full((), torch.sym_float(value), dtype=arithmetic_type(input))
    if isinstance(value, Tensor) and value.is_cpu and value.dim() == 0:
        value = value.to(input.device)  # torch lets such scalars meet tensors on any device
    _library.require_beside(name, value, input)
    return value


def _empty_gradients(diff: Tensor, src: Tensor, scale: Tensor, *_: Any, **limits: int) -> Any:
    grad_s = src.new_empty(src.shape)
    if limits["reduce"]:
        grad_s = src.new_empty(scale.shape, dtype=arithmetic_type(src))
    return src.new_empty(src.shape), grad_s


def _save(ctx: Any, src: Tensor, scale: Tensor, zero_point: Tensor, grad_scale: Tensor) -> None:
    for name, constant in (("zero_point", zero_point), ("grad_scale", grad_scale)):
        if constant.requires_grad:
            raise ValueError(f"{name} requires grad, but LSQ defines none: pass {name}.detach()")
    ctx.save_for_backward(src, scale, zero_point, grad_scale)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    grad_src, grad_s = _BACKWARD(grad, *ctx.saved_tensors, **ctx.parameters, reduce=True)
    for_src, for_scale = ctx.needs_input_grad[:2]
    return grad_src if for_src else None, grad_s if for_scale else None, None, None


def _refuse_second_derivative(ctx: Any, *grads: Tensor) -> NoReturn:
    raise NotImplementedError("lsq's gradients are estimates that have no derivative of their own")


_FORWARD = _library.define(
    OPERATORS["lsq_forward"],
    f"({_OPERANDS}) -> Tensor",
    lambda src, *_, **limits: src.new_empty(src.shape),
)
_BACKWARD = _library.define(
    OPERATORS["lsq_backward"],
    f"(Tensor diff, {_OPERANDS}, bool reduce) -> (Tensor, Tensor)",
    _empty_gradients,
)
_library.differentiate(_FORWARD, _save, _backward)
_library.differentiate(_BACKWARD, lambda ctx, *operands: None, _refuse_second_derivative)
