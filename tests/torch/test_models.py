"""A model of every layer, under the compiler, in CUDA graphs and on side streams."""

import copy

import pytest
import torch
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend

from megnb.torch import LocallyConnected2d, LSQFakeQuantize, images2neibs

compilers = pytest.mark.parametrize(
    "compiler", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)]
)
on_cuda = pytest.mark.parametrize(
    "device", [pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True
)


class Model(nn.Sequential):
    def __init__(self):
        super().__init__(
            LSQFakeQuantize(4, signed=False),
            LSQFakeQuantize(4, channel_axis=1),
            LocallyConnected2d(2, 4, (6, 5), (2, 3), padding="same"),
            nn.ReLU(inplace=True),
            LocallyConnected2d(4, 6, (6, 5), 3, stride=2, padding=1, groups=2),
        )

    def forward(self, input):
        return images2neibs(super().forward(input), 2, pad=(1, 0))


def images(batch, device):
    return torch.rand(batch, 2, 6, 5, device=device)


def step(model, input):
    output = model(input)
    return output.detach(), torch.autograd.grad(output.square().mean(), list(model.parameters()))


@pytest.fixture
def twins(device):
    torch.compiler.reset()
    model = Model().to(device)
    return model, copy.deepcopy(model)


@compilers
def test_a_whole_graph_compiles_from_its_first_call(twins, device, compiler):
    eager, compiled = twins
    compiled.compile(backend=compiler, fullgraph=True)
    for _ in range(2):
        input = images(3, device)
        torch.testing.assert_close(step(compiled, input), step(eager, input))


@compilers
def test_one_dynamic_graph_serves_every_batch(twins, device, compiler):
    eager, compiled = twins
    first = images(2, device)
    eager(first), compiled(first)
    counter = CompileCounterWithBackend(compiler)
    compiled.compile(backend=counter, fullgraph=True, dynamic=True)
    for batch in (7, 9, 12):
        input = images(batch, device)
        torch.testing.assert_close(step(compiled, input), step(eager, input))
    assert counter.frame_count == 1


def test_autocast_holds_under_the_compiler(twins, device):
    eager, compiled = twins
    compiled.compile(backend="aot_eager", fullgraph=True)
    input = images(3, device)
    with torch.autocast(device, torch.bfloat16):
        got, expected = compiled(input), eager(input)
    assert got.dtype == torch.bfloat16
    assert torch.equal(got, expected)


@on_cuda
@pytest.mark.slow
def test_the_compiler_s_cuda_graphs_follow_new_inputs(twins, device):
    eager, compiled = twins
    first = images(3, device)
    eager(first), compiled(first)
    compiled.compile(mode="reduce-overhead", fullgraph=True)
    for _ in range(4):
        input = images(3, device)
        torch.compiler.cudagraph_mark_step_begin()
        torch.testing.assert_close(step(compiled, input), step(eager, input))


@on_cuda
def test_a_captured_training_step_follows_new_inputs(device):
    model, input = Model().to(device), images(40, device)
    step(model, input)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = step(model, input)
    for _ in range(2):
        input.copy_(images(40, device))
        graph.replay()
        torch.testing.assert_close(captured, step(model, input), rtol=0, atol=0)


@on_cuda
def test_work_on_a_side_stream_waits_for_that_stream(device):
    model, input = Model().to(device), images(3, device)
    expected, late = step(model, input), torch.zeros_like(input)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        step(model, late)  # a first allocation on a stream may synchronise
        torch.cuda._sleep(200_000_000)
        got = step(model, late.copy_(input))
    torch.cuda.synchronize()
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


@on_cuda
def test_a_training_step_never_waits_for_the_device(device):
    model, input = Model().to(device), images(3, device)
    step(model, input)
    torch.cuda._sleep(1_000_000_000)
    step(model, input)
    assert not torch.cuda.current_stream().query()
