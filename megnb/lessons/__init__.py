"""What stands behind the notebooks' cells: their parameters, sentences, pictures and sliders."""

from megnb.lessons.lesson import Lesson
from megnb.lessons.verdict import Verdict

__all__ = ["Lesson", "Verdict"]
