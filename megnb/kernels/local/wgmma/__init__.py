"""Local as one GEMM for each position on Hopper's wgmma, for wide layers.

products.py  each pass's GEMM, its estimate, and the transposes around it
half.py      the tilings of gemm.cu, for half types
tf32.py      those of gemm_tf32.cu, for float32
chwn.py      gemm_chwn.cu, for half types with few or odd channels
"""

from megnb.kernels.local.wgmma.chwn import Chwn
from megnb.kernels.local.wgmma.half import Half
from megnb.kernels.local.wgmma.products import ARCH
from megnb.kernels.local.wgmma.tf32 import Tf32

__all__ = ["ARCH", "Chwn", "Half", "Tf32"]
