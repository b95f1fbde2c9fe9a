import pytest
import torch

from megnb.torch import lsq


def straight_through(input, scale, grad_scale, qmin, qmax):
    scale = scale * grad_scale + (scale - scale * grad_scale).detach()
    q = (input / scale).clamp(qmin, qmax)
    return (q + (q.round() - q).detach()) * scale


@pytest.mark.parametrize("shape", [(), (1,), (3, 1, 1)])
def test_values_and_gradients_are_those_of_the_straight_through_formula(shape, device):
    input = torch.randn(2, 3, 4, 5, device=device, dtype=torch.float64, requires_grad=True)
    scale = (torch.rand(shape, device=device, dtype=torch.float64) / 4 + 0.1).requires_grad_()
    got = lsq(input, scale, grad_scale=0.1, qmin=-4, qmax=3)
    expected = straight_through(input, scale, 0.1, -4, 3)
    diff = torch.randn_like(got)
    torch.testing.assert_close(got, expected, rtol=1e-12, atol=1e-12)
    grads = (torch.autograd.grad(y, (input, scale), diff) for y in (got, expected))
    torch.testing.assert_close(*grads, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("scale", [0.5, torch.tensor(0.5, dtype=torch.float64)])
def test_numbers_and_host_scalars_serve_as_parameters(scale, device):
    input = torch.tensor([-9.0, -0.25, 0.25, 0.6, 9.0], device=device, requires_grad=True)
    output = lsq(input, scale, 2, qmin=0, qmax=7)
    output.sum().backward()
    assert output.tolist() == [-1.0, 0.0, 0.5, 0.5, 2.5]
    assert input.grad.tolist() == [0, 1, 1, 1, 0]


def test_the_scale_gradient_of_a_half_input_does_not_overflow(device):
    scale = torch.ones((), device=device, requires_grad=True)
    input = torch.full((1000,), 500.0, device=device, dtype=torch.float16)
    with torch.autocast(device, torch.bfloat16):
        output = lsq(input, scale, qmin=-128, qmax=127)
    output.backward(torch.ones_like(output))
    assert output.dtype == torch.float16
    assert scale.grad.item() == 127_000


@pytest.mark.parametrize("name", ["zero_point", "grad_scale"])
def test_a_constant_that_requires_grad_is_refused_rather_than_left_untrained(name):
    constant = {name: torch.ones((), requires_grad=True)}
    with pytest.raises(ValueError, match=rf"pass {name}\.detach\(\)"):
        lsq(torch.ones(3), 1.0, **constant, qmin=0, qmax=3)
    with torch.no_grad():
        assert lsq(torch.ones(3), 1.0, **constant, qmin=0, qmax=3).tolist() == [1, 1, 1]


def test_a_second_derivative_is_refused():
    input = torch.randn(3, requires_grad=True)
    loss = lsq(input, 0.5, qmin=-4, qmax=3).square().sum()
    (grad,) = torch.autograd.grad(loss, input, create_graph=True)
    with pytest.raises(NotImplementedError, match="no derivative"):
        grad.sum().backward()


@pytest.mark.parametrize(
    ("scale", "qmax", "error", "message"),
    [
        ([1.0], 3, TypeError, "scale must be a tensor"),
        (torch.ones(2), 3, ValueError, r"shape \(2, 1\) would run along axis 0"),
        (1.0, 3.0, ValueError, "must be integers"),
        (1.0, -1, ValueError, "qmin must be at most qmax"),
    ],
)
def test_a_wrong_argument_is_named(scale, qmax, error, message):
    with pytest.raises(error, match=message):
        lsq(torch.ones(2, 3), scale, qmin=0, qmax=qmax)
