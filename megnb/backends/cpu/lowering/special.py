"""Special registers. Each block is a cluster of its own, and all run on multiprocessor 0."""

from typing import TYPE_CHECKING

from megnb.backends.cpu.lowering.code import Constant, Unsupported, Value

if TYPE_CHECKING:
    from megnb.backends.cpu.lowering.builder import Builder

_BY_AXIS = {name: name for name in ("tid", "ntid", "ctaid", "nctaid")}
_BY_AXIS |= {"clusterid": "ctaid", "nclusterid": "nctaid"}
_FIXED = {"smid": 0, "nsmid": 1, "nwarpid": 64, "gridid": 0, "is_explicit_cluster": 0}
_FIXED |= {"cluster_ctaid": 0, "cluster_nctaid": 1, "cluster_ctarank": 0, "cluster_nctarank": 1}
_FIXED |= {f"envreg{number}": 0 for number in range(32)}
# Each is the first number shifted by the lane, and then inverted or not.
_LANE_MASKS = {"eq": (1, False), "ge": (-1, False), "gt": (-2, False)}
_LANE_MASKS |= {"lt": (-1, True), "le": (-2, True)}


def read(b: "Builder", register: str) -> Value:
    name, _, axis = register.partition(".")
    if name in _BY_AXIS and axis in ("x", "y", "z"):
        return b.op(_BY_AXIS[name], mode="xyz".index(axis))
    if name in ("laneid", "warpid", "dynamic_smem_size"):
        return b.op(name)
    if name in _FIXED:
        return Constant(_FIXED[name])
    if name.removeprefix("lanemask_") in _LANE_MASKS:
        first, inverted = _LANE_MASKS[name[-2:]]
        mask = b.op("shl.32", first, b.op("laneid"))
        return b.invert(mask) if inverted else mask
    if name in ("clock", "clock64", "globaltimer", "globaltimer_lo"):
        return b.op("clock", wide=True)
    if name in ("clock_hi", "globaltimer_hi"):
        return b.op("high", b.op("clock", wide=True))
    if name == "reserved_smem_offset_1":  # where cooperative groups keep their scratch
        return b.address_of(b.routine.kernel.reserved_shared)
    raise Unsupported(f"reads %{register}")
