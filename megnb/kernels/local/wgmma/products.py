"""What both wgmma kernels share: each pass's GEMM, its estimate, and the launches around it."""

import math
from abc import abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from megnb.backends.arrays import VECTOR_BYTES, Operand
from megnb.kernels.local import chwn, split_k
from megnb.kernels.local.layer import OPERANDS, LayerPass, channels_last, is_channels_last
from megnb.kernels.local.search import Ints, Search, Tilings, resident_blocks, smooth_maximum
from megnb.kernels.window.geometry import Axis, Window
from megnb.planning import strided
from megnb.planning.plan import Launch, Plan, ceil_div
from megnb.planning.source import Variant, template
from megnb.planning.structs import Int64, divisors, pack
from megnb.specs import Spec

ARCH = 90  # later cards have other instructions in its place
PANEL, ROW_BYTES, WARPGROUP = 64, 128, 128  # wgmma.cuh's
MOST_TAPS = 2**15  # that operands.cuh can divide by a reciprocal
SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 32)


class Costs(NamedTuple):
    # Cycles of a multiprocessor
    panel: float  # for the product of two
    copied_a: float  # for a panel
    copied_b: float
    written_panel: float
    # Cycles of one block alone
    iteration: float
    copy_latency: float
    start: float
    epilogue: float  # for each panel of a warpgroup
    launch: float
    extra_launch: float
    # Bytes in a cycle, for each multiprocessor
    l2_rate: float
    dram_rate: float
    transpose_rate: float
    parts_rate: float
    # Shares that a block's products do not hide
    exposed: float  # of its copying
    straddling: float  # of its copying again, if K tiles span several taps
    # Exponents
    narrowness: float  # of the cost of copies narrower than a vector
    sharpness: float


class Products(Search[Costs]):
    """Activations that are not channels-last are transposed on the way in and out."""

    costs_type = Costs
    element_bytes: ClassVar[int]

    def __init__(self, layer: LayerPass) -> None:
        self.layer = _flattened(layer)
        self._tile_k = ROW_BYTES // self.element_bytes

    @abstractmethod
    def _tilings(self) -> Tilings:
        """With all settings, of which `warpgroups` and `split_k` are read here."""

    @abstractmethod
    def _tile(self, t: Tilings) -> tuple[Ints, Ints]:
        """A block's M and N."""

    @abstractmethod
    def _tiles_ahead(self, t: Tilings) -> Ints:
        """How many K tiles are on their way while one is multiplied."""

    @abstractmethod
    def _registers(self, t: Tilings) -> Ints: ...

    @abstractmethod
    def _shared_bytes(self, t: Tilings) -> Ints: ...

    @abstractmethod
    def _variant(self, t: Tilings) -> Variant: ...

    def candidates(self) -> Tilings:
        p = self.layer.problem
        suits = self.layer.card.arch == ARCH and p.dtype.itemsize == self.element_bytes
        if not suits or math.prod(p.window.taps) > MOST_TAPS or not len(t := self._tilings()):
            return Tilings.none()
        t = t.where((self._resident(t) > 0) & (self._blocks(t) < 2**31))
        t = t.where((t.split_k == 1) | (p.outputs[0].size <= split_k.MOST_ELEMENTS))
        (m, n, k, _), (tile_m, tile_n) = self._shape, self._tile(t)
        t = t.preferring((tile_n - PANEL < n) & (tile_m < 2 * max(m, PANEL)))
        t = t.preferring((t.split_k == 1) | (2 * self._tile_k * t.split_k <= k))
        t = t.preferring(self._tiles_ahead(t) <= self._longest_tiles(t))
        workspace = self._transposed_bytes(t) + self._parts_bytes(t)
        return t.where((workspace <= self.layer.workspace_limit) | bool(self.layer.forced))

    def cycles(self, t: Tilings, c: Costs) -> Ints:
        p, card, size = self.layer.problem, self.layer.card, self.element_bytes
        (m, n, k, _), (tile_m, tile_n) = self._shape, self._tile(t)
        panels_m, panels_n = tile_m / PANEL, tile_n / PANEL
        each = ceil_div(self._blocks(t), card.multiprocessors)
        resident = np.minimum(self._resident(t), each)
        longest = self._longest_tiles(t)
        mean = np.maximum(longest * self._mean_k / k, 0.5)
        # With few blocks to a multiprocessor, those with the longest K decide the time.
        tiles = mean + (longest - mean) / each
        product = panels_m * panels_n * c.panel
        narrowness = (VECTOR_BYTES / self._copy_bytes) ** c.narrowness
        copies = (panels_m * c.copied_a + panels_n * c.copied_b) * narrowness
        rows, columns = np.minimum(tile_m, m), np.minimum(tile_n, n)
        result_bytes = rows * columns * np.where(t.split_k > 1, 4, size)
        read_bytes = size * (rows + columns) * min(self._tile_k, k) * tiles
        waits = c.copy_latency / self._tiles_ahead(t)
        exposed = c.iteration + (c.exposed + c.straddling * (not self._has_whole_tiles)) * copies
        alone = tiles * np.hypot(product + exposed, waits)
        alone = alone + c.start + c.epilogue * panels_m * panels_n / t.warpgroups
        gemm = smooth_maximum(
            c.sharpness,
            each * tiles * product,
            each * (tiles * copies + panels_m * panels_n * c.written_panel),
            each * (read_bytes + result_bytes) / c.l2_rate,
            (each / resident + ceil_div(each, resident)) / 2 * alone,
            p.cost.bytes / (c.dram_rate * card.multiprocessors),
        )
        launches = (
            len(self._moved_inputs) + self._reads_chwn + ((t.split_k > 1) | self._moves_result)
        )
        moving = (
            2 * self._transposed_bytes(t) / c.transpose_rate + self._parts_bytes(t) / c.parts_rate
        )
        return c.launch + gemm + launches * c.extra_launch + moving / card.multiprocessors

    def plan(self, t: Tilings) -> Plan:
        layer, (*inputs, result) = self.layer, OPERANDS[self.layer.problem.pass_]
        problem, given = replace(layer.problem, batch=layer.batch), layer.operands
        spec, before, after, workspace = problem.outputs[0], [], [], {}
        names = {name: name for name in given}
        if self._reads_chwn:
            names |= {name: f"{name}_chwn" for name in inputs}
            workspace = {names[name]: chwn.workspace(layer, name) for name in inputs}
            before.append(chwn.to_chwn(layer, inputs))
        for name in self._moved_inputs:
            names[name], moved = f"{name}_nhwc", channels_last(given[name].spec)
            workspace[names[name]] = moved.spec
            before.append(strided.copy(layer.request, name, given[name], names[name], moved))
        if t.split_k > 1:
            names[result] = f"{problem.pass_}_parts"
            workspace[names[result]] = split_k.parts_of(spec, t.split_k)
            after.append(
                split_k.add_parts(
                    names[result], t.split_k, result, spec, from_channels_last=self._moves_result
                )
            )
        elif self._moves_result:
            names[result], moved = f"{result}_nhwc", channels_last(spec)
            workspace[names[result]] = spec
            after.append(strided.copy(layer.request, names[result], moved, result, given[result]))

        m, n, _, sites = self._shape
        m = m if problem.pass_ == "backward_filter" else layer.batch
        tile = self._tile(t)
        grid = {
            "m_tiles": ceil_div(m, tile[0]),
            "n_tiles": ceil_div(n, tile[1]),
            "split_k": t.split_k,
        }
        members = layer.members() | {"batch": layer.batch}
        sizes = {"pitch": chwn.pitch(layer), "part_size": Int64(spec.size)}
        geometry = pack("int32", layer=members, **divisors(**grid), **sizes)
        a, b = reversed(inputs) if problem.pass_ == "backward_data" else inputs
        gemm = Launch(
            self._variant(t),
            sites * math.prod(grid.values()),
            WARPGROUP * t.warpgroups,
            (names[a], names[b], names[result], geometry),
            int(self._shared_bytes(t)),
        )
        reason = f"a position's product fills warpgroup tiles of {tile[0]}×{tile[1]}"
        return Plan(self.name, reason, (*before, gemm, *after), workspace)

    @cached_property
    def _shape(self) -> tuple[int, int, int, int]:
        """M, N, the longest K, and how many such products there are."""
        p = self.layer.problem
        positions = p.groups * math.prod(p.window.positions)
        if p.pass_ == "forward":
            taps = math.prod(min(x.taps, ceil_div(x.size, x.dilate)) for x in p.window)
            return p.batch, p.out_channels, taps * p.in_channels, positions
        if p.pass_ == "backward_filter":
            return p.depth, p.out_channels, p.batch, positions
        taps = math.prod(min(ceil_div(x.taps, x.tap_spacing), x.positions) for x in p.window)
        return p.batch, p.in_channels, taps * p.out_channels, p.groups * math.prod(p.window.image)

    @cached_property
    def _mean_k(self) -> float:
        p, (m, n, k, sites) = self.layer.problem, self._shape
        if p.pass_ == "backward_filter":
            return k
        inside = math.prod(
            max(1 - x.pad**2 / x.span / x.stride / x.positions * 2, 0.5) for x in p.window
        )
        return min(p.cost.flops / 2 * inside / (m * n * sites), k)

    @cached_property
    def _moved_inputs(self) -> list[str]:
        *inputs, _ = OPERANDS[self.layer.problem.pass_]
        images = {name: self.layer.operands[name] for name in inputs if name != "filter"}
        return [name for name, x in images.items() if not (is_channels_last(x) or self._reads_chwn)]

    @cached_property
    def _reads_chwn(self) -> bool:
        """Whether the inputs are transposed to that instead."""
        return False

    @cached_property
    def _moves_result(self) -> bool:
        pass_ = self.layer.problem.pass_
        result = self.layer.operands[OPERANDS[pass_][-1]]
        return pass_ != "backward_filter" and not is_channels_last(result)

    @cached_property
    def _alignment(self) -> int:
        """That the operands which the GEMM takes as they lie all have, in bytes."""
        *_, result = OPERANDS[self.layer.problem.pass_]
        moved = [*self._moved_inputs, *[result] * self._moves_result]
        offsets = (x.misalignment for name, x in self.layer.operands.items() if name not in moved)
        return math.gcd(VECTOR_BYTES, *offsets)

    @cached_property
    def _copy_bytes(self) -> int:
        if self._reads_chwn:
            return VECTOR_BYTES
        return math.gcd(self._alignment, *(self.element_bytes * x for x in self._vector_channels))

    @property
    def _vector_channels(self) -> tuple[int, ...]:
        """The lengths of the runs that the kernel reads in vectors."""
        return self.layer.problem.in_channels, self.layer.problem.out_channels

    @property
    def _pass_type(self) -> str:
        """Of operands.cuh."""
        p = self.layer.problem
        if p.pass_ == "backward_filter":
            return "BackwardFilterChwn" if self._reads_chwn else "BackwardFilter"
        return template(p.pass_.title().replace("_", ""), self._has_whole_tiles)

    @property
    def _has_whole_tiles(self) -> bool:
        p, k = self.layer.problem, self._shape[2]
        inputs = {"forward": p.in_channels, "backward_data": p.out_channels}.get(p.pass_, k)
        return inputs % self._tile_k == 0 or k == inputs

    def _transposed_bytes(self, t: Tilings) -> Ints:
        p = self.layer.problem
        if self._reads_chwn:
            return sum(chwn.workspace(self.layer, name).nbytes for name in ("src", "diff"))
        inputs = sum((p.src if name == "src" else p.dst).nbytes for name in self._moved_inputs)
        return inputs + (self._moves_result & (t.split_k == 1)) * p.outputs[0].nbytes

    def _parts_bytes(self, t: Tilings) -> Ints:
        return (t.split_k > 1) * t.split_k * 4 * self.layer.problem.outputs[0].size

    def _longest_tiles(self, t: Tilings) -> Ints:
        return ceil_div(self._shape[2], self._tile_k * t.split_k)

    def _blocks(self, t: Tilings) -> Ints:
        (m, n, _, sites), (tile_m, tile_n) = self._shape, self._tile(t)
        return sites * ceil_div(m, tile_m) * ceil_div(n, tile_n) * t.split_k

    def _resident(self, t: Tilings) -> Ints:
        needs = 4 * t.warpgroups, self._registers(t), self._shared_bytes(t)
        return resident_blocks(self.layer.card, *needs)


def _flattened(layer: LayerPass) -> LayerPass:
    """A window that covers an NCHW image is a pointwise layer on all of it, with no transposing."""
    p = layer.problem
    whole = all(x.taps == x.size and not x.pad for x in p.window)
    if not whole or p.mirrored or not layer.src.is_contiguous:
        return layer
    point = Axis(size=1, taps=1, pad=0, stride=1, dilate=1)
    problem = replace(p, in_channels=p.depth, window=Window(point, point))
    flat = Operand.dense(Spec((layer.batch, *problem.src.shape[1:]), p.dtype))
    return replace(layer, problem=problem, src=replace(flat, misalignment=layer.src.misalignment))
