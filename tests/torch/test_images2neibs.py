import pytest
import torch
from torch.nn import functional

from megnb.torch import images2neibs


@pytest.mark.parametrize("shape", [(2, 3, 7, 6), (3, 7, 6)])
def test_windows_and_their_gradient_are_those_of_unfold(shape, device):
    input = torch.randn(shape, device=device, requires_grad=True)
    got = images2neibs(input, (3, 2), pad=(1, 0), stride=(2, 1), dilate=(1, 2))
    columns = functional.unfold(input, (3, 2), dilation=(1, 2), padding=(1, 0), stride=(2, 1))
    expected = columns.reshape(*shape[:-2], 3, 2, 4, 4).movedim((-4, -3), (-2, -1))
    diff = torch.randn_like(got)
    assert torch.equal(got, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y, input, diff) for y in (got, expected)))


@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.bfloat16], ids=str)
def test_any_type_is_copied_from_any_layout(dtype, device):
    input = torch.randint(0, 3, (2, 5, 4, 3), device=device).to(dtype).permute(0, 3, 1, 2)
    assert torch.equal(images2neibs(input, 2), input.unfold(2, 2, 1).unfold(3, 2, 1))
