"""The quantiser of "Learned Step Size Quantization" (Esser et al., 2020) as a module."""

import math
import operator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin

from megnb.problems.base import flag_of, is_integer
from megnb.torch._lsq import arithmetic_type, lsq

_MOST_BITS = 32


class LSQFakeQuantize(LazyModuleMixin, nn.Module):
    """Round to `bits`-bit integers times a learned step: one, or one for each `channel_axis` index.

    The first input sets the step to 2·mean|x| / √qmax. The step's gradient is scaled by
    1 / √(count·qmax), where count is how many values share it. As in the paper, an unsigned input
    is a batch of activations, and count is that of one sample.
    """

    def __init__(
        self,
        bits: int,
        signed: bool = True,
        channel_axis: int | None = None,
        *,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.signed = flag_of("signed", signed)
        fewest = 2 if signed else 1
        if not is_integer(bits) or not fewest <= bits <= _MOST_BITS:
            raise ValueError(
                f"bits must be an integer from {fewest} to {_MOST_BITS}, but got {bits!r}"
            )
        if channel_axis is not None and not is_integer(channel_axis):
            raise ValueError(f"channel_axis must be an integer or None, but got {channel_axis!r}")
        self.bits = int(bits)
        self.channel_axis = channel_axis
        self.qmin = -(2 ** (self.bits - 1)) if signed else 0
        self.qmax = self.qmin + 2**self.bits - 1
        # Zero stands for "not set yet", so a checkpoint needs nothing but the step itself.
        self.raw_step = (
            nn.Parameter(torch.zeros((), device=device, dtype=dtype))
            if channel_axis is None
            else nn.UninitializedParameter(device=device, dtype=dtype)  # type: ignore[call-arg]
        )
        self._may_be_unset = True

    @property
    def step(self) -> Tensor:
        """The step size in use. It stays positive wherever an optimiser takes `raw_step`."""
        return self.raw_step.abs().clamp_min(torch.finfo(self.raw_step.dtype).tiny)

    def reset_parameters(self) -> None:
        """Take the step from the next input again."""
        if not isinstance(self.raw_step, nn.UninitializedParameter):
            nn.init.zeros_(self.raw_step)
        self._may_be_unset = True

    def initialize_parameters(self, input: Tensor) -> None:
        """Size a per-channel step. Values wait for `forward`, as the compiler's input has none."""
        if isinstance(self.raw_step, nn.UninitializedParameter):
            with torch.inference_mode(False):
                self.raw_step.materialize((int(input.shape[self._axis_in(input)]),))
            self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        step_shape, sharing = [], list(input.shape)
        if not self.signed and input.dim() > 1:
            sharing[0] = 1
        if self.channel_axis is not None:
            axis = self._axis_in(input)
            if input.shape[axis] != len(self.raw_step):
                raise ValueError(
                    f"input has {input.shape[axis]} channels along axis {axis}, "
                    f"but the quantiser has steps for {len(self.raw_step)}"
                )
            step_shape, sharing[axis] = [-1] + [1] * (input.dim() - axis - 1), 1
        if self._may_be_unset and input.numel():
            self._set_first_step(input)
        step, count = self.step.view(step_shape), max(math.prod(sharing), 1)
        return lsq(input, step, 0.0, (count * self.qmax) ** -0.5, qmin=self.qmin, qmax=self.qmax)

    def extra_repr(self) -> str:
        axis = "" if self.channel_axis is None else f", channel_axis={self.channel_axis}"
        return f"bits={self.bits}, signed={self.signed}{axis}"

    def _axis_in(self, input: Tensor) -> int:
        axis = self.channel_axis or 0
        if not -input.dim() <= axis < input.dim():
            raise ValueError(f"channel_axis is {axis}, but input has shape {tuple(input.shape)}")
        return operator.index(axis % input.dim())  # the compiler may have made it symbolic

    @torch.no_grad()
    def _set_first_step(self, input: Tensor) -> None:
        """Decide on the device which steps are unset, so that the host never waits."""
        magnitudes = input.abs()
        if self.channel_axis is not None:
            magnitudes = magnitudes.movedim(self._axis_in(input), 0)
        mean = magnitudes.reshape(*self.raw_step.shape, -1).mean(-1, dtype=arithmetic_type(input))
        # A dead channel or an overflow says nothing about scale, and a step of 0 would never learn.
        mean = torch.where(mean.isfinite() & (mean > 0), mean, 1.0)
        first = 2 * mean / self.qmax**0.5
        self.raw_step.copy_(torch.where(self.raw_step == 0, first, self.raw_step))
        # A functional call, or one on fake tensors, has not written the module's own step.
        if isinstance(self.raw_step, nn.Parameter) and type(first) is Tensor:
            self._may_be_unset = False

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        step = self.raw_step
        self._may_be_unset = nn.parameter.is_lazy(step) or step.is_meta or not step.all()

    def _replicate_for_data_parallel(self) -> Any:
        """The lazy mixin refuses, and rightly so until the step is set."""
        base: Any = LazyModuleMixin if self._may_be_unset else nn.Module
        return base._replicate_for_data_parallel(self)
