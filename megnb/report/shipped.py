"""The files that stand beside the package in a checkout, and inside it in a wheel."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
_ROOT = PACKAGE / "_shipped" if (PACKAGE / "_shipped").is_dir() else PACKAGE.parent

NOTEBOOKS = _ROOT / "notebooks"
RECORDED_RUN = _ROOT / "reports" / "h100" / "results.json"


def notebooks() -> dict[str, Path]:
    return {path.stem: path for path in sorted(NOTEBOOKS.glob("*.ipynb"))}
