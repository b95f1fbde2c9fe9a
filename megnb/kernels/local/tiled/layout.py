"""What follows from a tiling: the grid, shared memory, work and struct of each pass's kernel.

The arithmetic takes one tiling or arrays of candidates alike.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from megnb.kernels.local.chwn import workspace
from megnb.kernels.local.layer import planes, transposed
from megnb.kernels.local.search import Ints
from megnb.kernels.local.tiled.shared import BANK_BYTES, Members, Patch, swizzle
from megnb.kernels.local.tiled.tiling import GATHER, Gemm, Tiling
from megnb.planning.plan import ceil_div, evened, round_up
from megnb.planning.structs import Int64, divisors

# Tensor cores truncate their sums. Up to this K, that errs about as much as rounding each product.
SHORT_K = 256
# 3xTF32 reads MN-major operands 32 bytes at a time. It is bound by instruction issue, and padding
# a patch by as much needs fewer instructions than a swizzle.
TF32X3_READ_BYTES = 32
PADDING_WORTH_SKIPPING = 0.05  # about half the share of weights that meet padding
KEPT_DIFF_BYTES = 112 * 1024  # leaves half of the largest shared memory to the mainloop's stages


class Layout(NamedTuple):
    blocks: Ints
    shared_bytes: Ints
    short_k: Ints  # whether no warp adds more than SHORT_K products into one result
    iterations: Ints  # of a block's mainloop, on average
    most_iterations: Ints
    k_steps: Ints  # mma steps of a warp in an iteration
    k_loops: Ints  # inner loops that those steps are made in
    patch_pixels: Ints  # staged by a block in an iteration
    patch_elements: Ints
    patch_run: Ints  # elements of the patch that are neighbours in the caller's images
    weight_vectors: Ints  # staged by a block in an iteration
    weight_run: Ints  # bytes of weights that are moved from or to consecutive addresses
    results: Ints  # written by a block
    members: Callable[[], Members]  # of the kernel's struct, after `layer`; for one tiling only


def lay_out(gemm: Gemm, t: Tiling) -> Layout:
    passes = {
        "forward": _forward,
        "backward_data": _backward_data,
        "backward_filter": _backward_filter,
    }
    return passes[gemm.problem.pass_](gemm, t)


def _forward(gemm: Gemm, t: Tiling) -> Layout:
    """A K tile is a few lines (ic, fh) of the window."""
    problem, mma_k = gemm.problem, gemm.math.mma_k
    taps = problem.window.cols.taps
    lines = evened(problem.depth // taps, np.maximum(t.k_steps * mma_k // taps, 1))
    k_tiles, padded_k = ceil_div(problem.depth // taps, lines), round_up(lines * taps, mma_k)
    patch, tap_cols = _src_patch(gemm, t, lines, t.warp_m, TF32X3_READ_BYTES * gemm.math.tf32x3)

    columns = np.minimum(t.warps_n * t.warp_n, gemm.n)
    one_run = (columns == gemm.n) & (not gemm.aligned)
    row_vectors = ceil_div(columns, gemm.math.vector) + (not gemm.aligned)
    row_pitch: Ints = np.where(one_run, columns * gemm.math.size, 16 * row_vectors)
    weights_size = round_up(padded_k * row_pitch, BANK_BYTES) + BANK_BYTES * one_run
    table_size = round_up(4 * t.positions * padded_k, BANK_BYTES)

    iterations = ceil_div(k_tiles, t.split_k * t.warps_k)
    short_k = iterations * padded_k <= SHORT_K
    patch_pixels = t.warps_k * t.warps_m * patch.pixels
    image_rows = problem.groups * problem.window.rows.positions
    padded_share = sum(x.pad / x.taps / x.positions for x in problem.window)
    return Layout(
        blocks=math.prod(_grid(gemm, t)) * t.split_k * image_rows,
        shared_bytes=_shared_bytes(gemm, t, patch, weights_size, iterations, table_size),
        short_k=short_k,
        iterations=(iterations + k_tiles / (t.split_k * t.warps_k)) / 2,
        most_iterations=iterations,
        k_steps=padded_k // mma_k,
        k_loops=1,
        patch_pixels=patch_pixels,
        patch_elements=patch_pixels * t.warp_m,
        patch_run=_src_run(gemm, patch),
        weight_vectors=t.positions * t.warps_k * weights_size // 16,
        weight_run=np.where(columns == gemm.n, weights_size, row_pitch),
        results=t.warps // t.warps_k * t.warp_m * t.warp_n,
        members=lambda: dict(
            tiling=_gemm_tiling(gemm, t, patch, weights_size, short_k),
            tile_k=lines * taps,
            padded_k=padded_k,
            k_tiles=k_tiles,
            **tap_cols,
            **divisors(row_vectors=row_vectors),
            columns=columns,
            row_pitch=row_pitch,
            table_size=table_size,
            swizzle=swizzle(row_pitch, TF32X3_READ_BYTES if gemm.math.tf32x3 else 16),
            one_run=one_run,
            skips_padding=padded_share > PADDING_WORTH_SKIPPING,
        ),
    )


def _backward_data(gemm: Gemm, t: Tiling) -> Layout:
    """A K tile is one fh, `span` of the fw that read a pixel, and a range of oc."""
    problem, mma_k = gemm.problem, gemm.math.mma_k
    rows, cols = problem.window
    most_fh, most_fw = (ceil_div(x.taps, x.tap_spacing) for x in problem.window)  # on one pixel
    channels = evened(ceil_div(problem.out_channels, mma_k), t.k_steps) * mma_k
    tap_tiles, oc_tiles = ceil_div(most_fw, t.span), ceil_div(problem.out_channels, channels)
    # The ow that the block's pixels need for their first fw, and then for each further one.
    reach = t.positions - 1 + (min(cols.tap_spacing, cols.taps) - 1) * cols.dilate
    patch_cols = reach // cols.stride + 1 + (t.span - 1) * cols.position_spacing
    padding = TF32X3_READ_BYTES * gemm.math.tf32x3
    patch = Patch(gemm.math.size, channels, patch_cols, t.warp_m, padding)

    tap_vectors = channels // gemm.math.vector + (not gemm.aligned)
    row_vectors = t.span * tap_vectors | (not gemm.aligned)  # odd, if there is no swizzle
    weights_size = t.warps_n * t.warp_n * 16 * row_vectors

    k_slices = t.split_k * t.warps_k
    most_iterations = ceil_div(most_fh * tap_tiles * oc_tiles, k_slices)
    short_k = most_iterations * t.span * channels <= SHORT_K
    # Pixels near an edge, or between strides, are read through fewer taps than the most.
    mean_fh = min(rows.taps * rows.positions / rows.size, most_fh)
    mean_fw = min(cols.taps * cols.positions / cols.size, most_fw)
    iterations = mean_fh * (tap_tiles * oc_tiles) / k_slices + 0.5 * (k_slices > 1)
    taps = (mean_fw + most_fw) / 2 / tap_tiles
    patch_pixels = t.warps_k * t.warps_m * patch.pixels
    return Layout(
        blocks=math.prod(_grid(gemm, t)) * t.split_k * problem.groups * rows.size,
        shared_bytes=_shared_bytes(gemm, t, patch, weights_size, most_iterations),
        short_k=short_k,
        iterations=np.minimum(iterations, most_iterations),
        most_iterations=most_iterations,
        k_steps=taps * channels / mma_k,
        k_loops=taps,
        patch_pixels=patch_pixels,
        patch_elements=patch_pixels * t.warp_m,
        patch_run=channels if gemm.layer.is_transposed("diff") else patch.cols,
        weight_vectors=t.warps // t.warps_m * t.warp_n * taps * tap_vectors,
        weight_run=16 * tap_vectors,
        results=t.warps // t.warps_k * t.warp_m * t.warp_n,
        members=lambda: dict(
            tiling=_gemm_tiling(gemm, t, patch, weights_size, short_k),
            taps=t.span,
            **divisors(tap_tiles=tap_tiles, oc_tiles=oc_tiles),
            **divisors(tap_vectors=tap_vectors, row_vectors=row_vectors),
            swizzle=swizzle(16 * row_vectors, 16),
        ),
    )


def _backward_filter(gemm: Gemm, t: Tiling) -> Layout:
    """A K tile is a range of the batch. A block goes through up to `span` M tiles."""
    problem, mma_k = gemm.problem, gemm.math.mma_k
    taps = problem.window.cols.taps
    samples = evened(ceil_div(problem.batch, mma_k), t.k_steps) * mma_k
    k_tiles = ceil_div(problem.batch, samples)
    latest_fw = taps - np.gcd(taps, t.warp_m)  # that a warp tile can start at
    src, tap_cols = _src_patch(gemm, t, ceil_div(latest_fw + t.warp_m, taps), samples)
    diff = Patch(gemm.math.size, t.warp_n, t.positions, samples)

    all_m_tiles, channel_tiles, position_tiles = _grid(gemm, t)
    m_tiles = evened(all_m_tiles, t.span)
    m_ranges = ceil_div(all_m_tiles, m_tiles)
    diff_fits = k_tiles * t.warps_n * diff.size <= KEPT_DIFF_BYTES
    keeps_diff = (k_tiles <= t.stages) | ((m_tiles > 1) & diff_fits)
    diff_stages = np.where(keeps_diff, k_tiles, t.stages)
    src_stages = np.minimum(t.stages, m_tiles * k_tiles)
    stages_size = diff_stages * t.warps_n * diff.size + src_stages * t.warps_m * src.size
    scratch = 16 * (t.tile_n | 1) * 8 * gemm.math.size + BANK_BYTES * (not gemm.aligned)

    short_k = round_up(problem.batch, mma_k) <= SHORT_K
    diff_pixels = t.warps_n * diff.pixels / np.where(keeps_diff, m_tiles, 1)
    patch_pixels = t.warps_m * src.pixels + diff_pixels
    image_rows = problem.groups * problem.window.rows.positions
    diff_run = t.warp_n if gemm.layer.is_transposed("diff") else t.positions
    patch_runs = t.warps_m * src.pixels / _src_run(gemm, src) + diff_pixels / diff_run
    writes_runs = (channel_tiles == 1) & (not gemm.aligned)
    mean_m_tiles, gathers = all_m_tiles / m_ranges, t.source == GATHER
    return Layout(
        blocks=channel_tiles * position_tiles * m_ranges * image_rows,
        shared_bytes=t.warps * scratch + stages_size,
        short_k=short_k,
        iterations=mean_m_tiles * k_tiles,
        most_iterations=m_tiles * k_tiles,
        k_steps=samples // mma_k,
        k_loops=1,
        patch_pixels=patch_pixels,
        patch_elements=patch_pixels * samples,
        patch_run=patch_pixels / patch_runs,
        weight_vectors=0,
        weight_run=np.where(writes_runs, 16 * gemm.n, t.warp_n) * gemm.math.size,
        results=mean_m_tiles * t.warps * t.warp_m * t.warp_n,
        members=lambda: dict(
            warps=_warps(t),
            **divisors(channel_tiles=channel_tiles, position_tiles=position_tiles),
            **divisors(m_ranges=m_ranges, k_tiles=k_tiles),
            src=_images(gemm, "src", t.chwn_in, gathers),
            diff=_images(gemm, "diff", t.chwn_in, gathers),
            src_patch=src.members(t.warps_n * t.positions, gathers),
            diff_patch=diff.members(t.warps_m * t.positions, gathers),
            m_tiles=m_tiles,
            stages=t.stages,
            diff_stages=diff_stages,
            keeps_diff=keeps_diff,
            short_k=short_k,
            **tap_cols,
        ),
    )


def _grid(gemm: Gemm, t: Tiling) -> tuple[Ints, ...]:
    """How many block tiles cover M, N and a row of positions."""
    block_tile = t.warp_m * t.warps_m, t.warp_n * t.warps_n, t.positions
    return tuple(map(ceil_div, (gemm.m, gemm.n, gemm.width), block_tile))


def _src_patch(
    gemm: Gemm, t: Tiling, lines: Ints, samples: Ints, padding: int = 0
) -> tuple[Patch, Members]:
    """A patch of src, and the members that tell in which column a position finds a tap."""
    cols = gemm.problem.window.cols
    step = np.gcd(np.where(t.positions > 1, cols.stride, 0), cols.dilate)  # skips unread pixels
    position_cols, tap_cols = cols.stride // step, cols.dilate // step
    last_tap = (cols.taps - 1) * tap_cols
    width = (t.positions - 1) * position_cols + last_tap + 1
    first_col, tap_cols = (last_tap, -tap_cols) if gemm.problem.mirrored else (0, tap_cols)
    # With this skew, a line's first tap follows the last one of the line before through the banks.
    patch = Patch(gemm.math.size, lines, width, samples, padding, cols.taps * tap_cols % 8, step)
    return patch, {"position_cols": position_cols, "first_col": first_col, "tap_cols": tap_cols}


def _src_run(gemm: Gemm, patch: Patch) -> Ints:
    channels = np.maximum(patch.lines / gemm.problem.window.rows.taps, 1)
    return channels if gemm.layer.is_transposed("src") else patch.cols


def _stage_size(t: Tiling, patch: Patch, weights_size: Ints) -> Ints:
    return t.warps_k * (t.warps_m * patch.size + t.positions * weights_size)


def _shared_bytes(
    gemm: Gemm, t: Tiling, patch: Patch, weights_size: Ints, iterations: Ints, table_size: Ints = 0
) -> Ints:
    """For image_gemm.cuh, whose epilogue reuses the mainloop's memory."""
    mainloop = table_size + np.minimum(t.stages, iterations) * _stage_size(t, patch, weights_size)
    epilogue = t.warps * (t.warp_n * (t.warp_m + 4) + 4) * gemm.math.accumulator_size
    return np.maximum(mainloop, epilogue)


def _gemm_tiling(gemm: Gemm, t: Tiling, patch: Patch, weights_size: int, short_k: bool) -> Members:
    """image_gemm.cuh's `GemmTiling`."""
    source, result = *gemm.activations, gemm.result
    sample_tiles, channel_tiles, position_tiles = _grid(gemm, t)
    return dict(
        warps=_warps(t),
        **divisors(sample_tiles=sample_tiles, channel_tiles=channel_tiles),
        **divisors(split_k=t.split_k, position_tiles=position_tiles),
        source=_images(gemm, source, t.chwn_in, t.source == GATHER),
        result=_images(gemm, result, bool(t.chwn_out), gathers=False),
        patch=patch.members(t.warps_n * t.positions, t.source == GATHER),
        stages=t.stages,
        short_k=short_k,
        stage_size=_stage_size(t, patch, weights_size),
        weights_size=weights_size,
        split_stride=Int64(workspace(gemm.layer, result).size),
    )


def _warps(t: Tiling) -> Members:
    return divisors(m=t.warps_m, n=t.warps_n, p=t.positions, k=t.warps_k)


def _images(gemm: Gemm, name: str, chwn: bool, gathers: bool) -> Members:
    """patch.cuh's `Images`."""
    images = gemm.layer.operands[name]
    pixels, padded_batch = workspace(gemm.layer, name).shape
    return {
        "sample_stride": 1 if chwn else pixels,
        "pixel_stride": padded_batch if chwn else 1,
        "order": transposed(1, 1) if chwn else transposed(*planes(images)),
        "chwn": chwn,
        "gathers": gathers,
    }
