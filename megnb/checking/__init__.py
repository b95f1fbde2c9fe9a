"""The Checker: is a kernel right, and if not, where is it wrong?"""

from megnb.checking.checker import Checker
from megnb.checking.results import CheckError

__all__ = ["CheckError", "Checker"]
