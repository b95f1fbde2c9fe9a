"""Cut a large call down to a part that the reference can check."""

from collections.abc import Callable
from typing import Any

SLICERS: dict[str, Callable[..., Any]] = {}
