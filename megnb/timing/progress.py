from collections.abc import Iterable, Sequence
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def progress(items: Sequence[T], label: str) -> Iterable[T]:
    return tqdm(items, label, leave=False, delay=2, disable=None)
