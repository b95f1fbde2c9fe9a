import json
from pathlib import Path

import numpy as np
import pytest

import megnb

ANSWERS = np.load(Path(__file__).parent / "data" / "megengine_answers.npz")
CASES = json.loads(str(ANSWERS["index"]))


@pytest.mark.parametrize("algo", ["reference", "naive", "auto"])
@pytest.mark.parametrize("case", CASES, ids=[case["op"] for case in CASES])
def test_megengines_answers_are_reproduced(case, algo):
    arguments = [ANSWERS[name] for name in case["inputs"]]
    if case["shape"] is not None:
        arguments.append(case["shape"])
    if algo == "reference":
        results = getattr(megnb.reference, case["op"])(*arguments, **case["params"])
    else:
        results = getattr(megnb, case["op"])(*arguments, **case["params"], algo=algo)

    results = results if isinstance(results, tuple) else (results,)
    for result, name in zip(results, case["outputs"], strict=True):
        expected = ANSWERS[name]
        assert result.dtype == expected.dtype
        if case["op"].startswith(("lsq", "images2neibs_forward")):
            np.testing.assert_array_equal(result, expected)
        else:
            rounding = 8 * np.finfo(np.float32).eps * np.abs(expected).max()
            np.testing.assert_allclose(result, expected, rtol=0, atol=rounding)
