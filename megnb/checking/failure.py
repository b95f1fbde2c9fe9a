"""Why a case failed."""

import numpy as np

from megnb.checking.comparison import bits_of


class Failure(Exception):
    """`cause` is one of the words in docs/checking.md. `wrong` marks the elements concerned."""

    def __init__(
        self, cause: str, message: str, wrong: np.ndarray | None = None, ratio: float | None = None
    ) -> None:
        super().__init__(cause, message)
        self.cause = cause
        self.message = message
        self.wrong = wrong
        self.ratio = ratio  # the worst error over its tolerance


def first_index(mask: np.ndarray) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(mask.argmax(), mask.shape)))


def differing(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.asarray(bits_of(a) != bits_of(b))
