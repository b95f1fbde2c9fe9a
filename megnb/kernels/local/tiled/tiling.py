"""One pass of a layer as a GEMM at each position, and the ways to cut it into tiles."""

from dataclasses import dataclass

import numpy as np

from megnb.backends.arrays import VECTOR_BYTES
from megnb.backends.card import WARP
from megnb.kernels.local.layer import OPERANDS, TENSOR_ARCH, LayerPass
from megnb.kernels.local.problem import LocalProblem
from megnb.kernels.local.search import Ints, Tilings
from megnb.specs import FLOAT32, Spec

# Up to this N, one FMA for each real column is cheaper than 3xTF32 on an mma's eight.
SKINNY_N = 5

# Warp tiles, in mma tiles of 16 × 8. Problems whose geometry is not compiled in are small, and all
# share the kernel with the smallest.
SMALL_TILE = (1, 2)
HALF_TILES = (SMALL_TILE, (2, 2), (2, 4), (2, 8), (4, 1), (4, 2), (4, 3), (4, 4), (4, 6), (8, 2))
TF32X3_TILES = (SMALL_TILE, (1, 4), (2, 2), (2, 3), (2, 4), (4, 1), (4, 2), (4, 3), (4, 4))
FMA_TILES = (SMALL_TILE, (2, 2), (2, 4))
SKINNY_TILES = ((4, 1), (8, 1))

# How activations reach shared memory (patch.cuh): by cp.async of single elements, by cp.async of
# whole vectors from a transposed copy, or through registers.
ASYNC, CHWN, GATHER = range(3)


class Tiling(Tilings):
    """A setting has the value given here until candidates are crossed with it."""

    tile_m: Ints = 1  # the warp tile, in mma tiles
    tile_n: Ints = 1
    warps_m: Ints = 1  # warps of a block along M, N, neighbouring positions and K
    warps_n: Ints = 1
    positions: Ints = 1
    warps_k: Ints = 1
    split_k: Ints = 1  # blocks that share the K of one output tile
    k_steps: Ints = 1  # mma steps in a K tile; in backward data, for each tap
    span: Ints = 1  # backward data: taps in a K tile; backward filter: M tiles for each warp
    stages: Ints = 2
    source: Ints = GATHER
    chwn_out: Ints = 0  # whether the result is written as CHWN, and then transposed back

    @property
    def chwn_in(self) -> Ints:
        return self.source == CHWN

    @property
    def warp_m(self) -> Ints:
        return 16 * self.tile_m

    @property
    def warp_n(self) -> Ints:
        return 8 * self.tile_n

    @property
    def warps(self) -> Ints:
        return self.warps_m * self.warps_n * self.positions * self.warps_k


@dataclass(frozen=True)
class Arithmetic:
    """How a warp multiplies elements of `size` bytes: the constants of warp_gemm.cuh."""

    size: int
    tensor: bool
    skinny: bool  # skinny_gemm.cuh instead

    @property
    def tf32x3(self) -> bool:
        return self.tensor and self.size == 4

    @property
    def tiles(self) -> tuple[tuple[int, int], ...]:
        if self.tensor:
            return TF32X3_TILES if self.tf32x3 else HALF_TILES
        return SKINNY_TILES if self.skinny else FMA_TILES

    @property
    def vector(self) -> int:
        return VECTOR_BYTES // self.size

    @property
    def mma_k(self) -> int:
        return 2 * self.vector

    @property
    def accumulator_size(self) -> int:
        return max(self.size, 4)

    def accumulator_registers(self, t: Tiling) -> Ints:
        return 4 * t.tile_m * t.tile_n * (2 if self.tf32x3 or self.size == 8 else 1)

    def most_warps(self, t: Tiling) -> Ints:
        registers = self.accumulator_registers(t)
        return np.where(registers <= 64, 512, np.where(registers <= 96, 384, 256)) // WARP

    def __str__(self) -> str:
        return "3xTF32" if self.tf32x3 else "tensor cores" if self.tensor else "FMA"


@dataclass(frozen=True)
class Gemm:
    """An M × N product at each of `width` neighbouring positions, in every row and group."""

    layer: LayerPass
    m: int
    n: int
    width: int
    activations: dict[str, Spec]  # the inputs that are images
    math: Arithmetic
    aligned: bool  # whether every row of the filter starts at a multiple of 16 bytes
    fixed: bool  # whether the geometry is compiled in

    @property
    def problem(self) -> LocalProblem:
        return self.layer.problem

    @property
    def reads_filter(self) -> bool:
        return self.problem.pass_ != "backward_filter"

    @property
    def result(self) -> str:
        return OPERANDS[self.problem.pass_][-1]


def gemm_of(layer: LayerPass) -> Gemm:
    problem, cols, fixed = layer.problem, layer.problem.window.cols, layer.fixed
    if problem.pass_ == "forward":
        m, n, width = problem.batch, problem.out_channels, cols.positions
        activations = {"src": problem.src}
    elif problem.pass_ == "backward_data":
        m, n, width = problem.batch, problem.in_channels, cols.size
        activations = {"diff": problem.dst}
    else:
        m, n, width = problem.depth, problem.out_channels, cols.positions
        activations = {"src": problem.src, "diff": problem.dst}

    is_float32 = problem.dtype == FLOAT32
    skinny = fixed and is_float32 and problem.pass_ == "backward_data" and n <= SKINNY_N
    tensor = layer.card.arch >= TENSOR_ARCH and layer.suits_tensor_cores and not skinny
    tensor &= layer.forced.get("tensor") != 0
    arithmetic = Arithmetic(problem.dtype.itemsize, tensor, skinny)
    return Gemm(layer, m, n, width, activations, arithmetic, layer.has_aligned_rows, fixed)
