"""A short way from eager code to a kernel.

Each way through the dispatcher into Python costs the host more than a small layer costs the GPU.
It is only needed when something listens there: a compiler, a mode, a transform or a subclass.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from megnb.operators.operator import Operator
from megnb.torch import _library


def _key_set(*names: str) -> int:
    keys = torch.DispatchKeySet(getattr(torch.DispatchKey, names[0]))
    for name in names[1:]:
        keys = keys.add(getattr(torch.DispatchKey, name))
    return keys.raw_repr()


_NO_MODES = _key_set("BackendSelect", "ADInplaceOrView")
_DEVICE_OF_PLAIN_KEYS = {
    _key_set(name, "ADInplaceOrView", f"Autograd{name}", f"Autocast{name}"): name.lower()
    for name in ("CPU", "CUDA")
}


class Bilinear:
    """A registered operator of two tensors, which is called directly where no one could tell."""

    def __init__(self, operator: Operator, op: _library.Op) -> None:
        self.op = op
        self._kernels = _library.kernels_of(operator)
        self._autocasts = False

    def autocast_like_convolution(self) -> None:
        _library.autocast_like_convolution(self.op)
        self._autocasts = True

    def differentiate(self, save: Callable[..., None], backward: Callable[..., Any]) -> None:
        _library.differentiate(self.op, save, backward)

        def forward(ctx: Any, *arguments: Any) -> Tensor:
            *operands, (kernel, ctx.parameters) = arguments
            save(ctx, *operands)
            return kernel(*operands, **ctx.parameters)

        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        self._function: Any = type(self.op.name(), (torch.autograd.Function,), methods)

    def __call__(self, first: Tensor, second: Tensor, *shape: Any, **parameters: Any) -> Tensor:
        device = plain_device(first, second)
        if device is None:
            return self.op(first, second, *shape, **parameters)
        if self._autocasts and torch.is_autocast_enabled(device):
            first, second = _library.autocast(device, first, second)
        kernel = self._kernels[device]
        if torch.is_grad_enabled() and (first.requires_grad or second.requires_grad):
            return self._function.apply(first, second, *shape, (kernel, parameters))
        return kernel(first, second, *shape, **parameters)


def plain_device(first: Tensor, second: Tensor) -> str | None:
    """The tensors' kind of device, unless the dispatcher would do more than call its kernel."""
    if torch.compiler.is_compiling():
        return None
    keys = torch._C._dispatch_keys(first).raw_repr()
    is_plain = (
        keys == torch._C._dispatch_keys(second).raw_repr()
        and torch._C._dispatch_tls_local_include_set().raw_repr() == _NO_MODES
        and not torch.overrides.has_torch_function_variadic(first, second)
    )
    return _DEVICE_OF_PLAIN_KEYS.get(keys) if is_plain else None
