"""Put one case through every guard. The first that objects raises `Failure`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from megnb.backends.base import Backend
from megnb.checking.adjoint import require_adjoint
from megnb.checking.bench import Bench
from megnb.checking.comparison import Epsilon, Verdict, compare, expect, tolerance, wrong_elements
from megnb.checking.failure import Failure, differing, first_index
from megnb.checking.memory import NAN_BYTE, OTHER_BYTE
from megnb.operators.call import Call
from megnb.operators.operator import rule_of
from megnb.operators.rules import Block, Expected, widen
from megnb.suites.case import Layout

LONG_SUM = 256  # terms; well before the bound grows too wide to see TF32, at about 500
SPARSE_SUM = 16  # terms that a long sum keeps when its inputs are thinned out

Results = Sequence[np.ndarray]


@dataclass
class Trial:
    """With `epsilon`, MegDNN's rule takes the place of the operator's own."""

    call: Call
    impl: Callable[..., Any]
    backend: Backend
    seed: int
    epsilon: Epsilon | None

    def run(self) -> Verdict:
        """Return how close the case's own inputs came to the tolerance."""
        call = self.call
        bench = Bench(call, self.impl, self.backend)
        inputs = bench.load(call.generate(self.seed, 0))
        # Results come before expectations throughout, or freed memory might hold the answer.
        results = self._repeatable(bench)
        expected = expect(call, inputs)
        verdicts = self._judge(results, expected, self.epsilon)
        if call.case.epsilon is not None and not self.epsilon:
            with _stage("epsilon", ""):
                self._judge(results, expected, Epsilon(*[call.case.epsilon] * 3))
        terms = max((x.terms for x in expected if x.terms is not None), default=None)

        entries = call.case.layouts[: len(call.inputs)]
        exact = None
        if not self.epsilon and not any(isinstance(x, np.ndarray) for x in entries):
            exact = rule_of(call.operator).exact_inputs(call.rng(self.seed, 1), inputs, call.params)
        if exact:
            self._on_exact_sums(bench, exact, results)
            if terms and terms > LONG_SUM:
                self._on_sparse_sums(bench, inputs, terms)
        elif any(isinstance(x, tuple | Layout) for x in entries):
            self._on_new_values(bench, results)
        else:
            self._as_adjoint(inputs, results, expected)
        del bench, results, exact
        self._off_alignment(inputs, expected)
        return Verdict(max(x.ratio for x in verdicts), all(x.exact for x in verdicts), terms)

    def _repeatable(self, bench: Bench) -> Results:
        """Run twice, over outputs that are filled differently."""
        first, second = bench.run(NAN_BYTE), bench.run(OTHER_BYTE)
        for position, (a, b) in enumerate(zip(first, second, strict=True)):
            if not (unequal := differing(a, b)).any():
                continue
            cause, what = "unrepeatable", "differ between two runs on the same inputs"
            if (untouched := _holds(a, NAN_BYTE) & _holds(b, OTHER_BYTE)).any():
                cause, what, unequal = "unwritten", "were never written", np.asarray(untouched)
            elif _same(first, bench.run(NAN_BYTE)) and _same(second, bench.run(OTHER_BYTE)):
                cause, what = "accumulates", "depend on what the output held before the call"
            index = first_index(unequal)
            values = "" if cause == "unwritten" else f": {a[index]}, then {b[index]}"
            message = f"{unequal.sum():,} of {a.size:,} elements {what}. "
            message += f"The first is at {list(index)}{values}."
            raise Failure(cause, self._label(position) + message, unequal)
        return first

    def _on_new_values(self, bench: Bench, earlier: Results) -> None:
        inputs = bench.load(self.call.generate(self.seed, 1))
        with _stage("value", "On a second draw of its inputs: "):
            results = bench.run()
            self._judge_fresh(results, expected := expect(self.call, inputs), earlier)
        self._as_adjoint(inputs, results, expected)

    def _on_exact_sums(self, bench: Bench, values: Sequence[Any], earlier: Results) -> None:
        inputs = bench.load(values)
        with _stage("exact", "On inputs whose sums are exact, so that every term shows: "):
            results = bench.run()
            sums = self.call.operator.reference(*map(widen, inputs), **self.call.params)
            expected = [
                Expected(np.asarray(x)) for x in (sums if isinstance(sums, tuple) else [sums])
            ]
            self._judge_fresh(results, expected, earlier)
        self._as_adjoint(inputs, results, expected)

    def _on_sparse_sums(self, bench: Bench, dense: Sequence[Any], terms: int) -> None:
        """Zeros add no error, so a long sum of few terms has the tight bound of a short one."""
        first, *others = dense
        kept = self.call.rng(self.seed, 2).random(first.shape, np.float32) < SPARSE_SUM / terms
        inputs = bench.load([np.where(kept, first, np.zeros((), first.dtype)), *others])
        with _stage(
            "precision", f"With most of {self.call.names[0]} zero, so that lost bits show: "
        ):
            self._judge(bench.run(), expect(self.call, inputs), None)

    def _off_alignment(self, inputs: Sequence[Any], expected: Sequence[Expected]) -> None:
        case = self.call.case
        # A forced variant may need the alignment that its case gives it.
        if case.algo == "auto" and not any(isinstance(x, Layout) for x in case.layouts):
            bench = Bench(self.call, self.impl, self.backend, misaligned=True)
            bench.load(inputs)
            with _stage("unaligned", "With each array a few elements off 16-byte alignment: "):
                self._judge(bench.run(), expected, self.epsilon)

    def _as_adjoint(
        self, inputs: Sequence[Any], results: Results, expected: Sequence[Expected]
    ) -> None:
        def allowed(block: Block) -> Any:
            if self.epsilon:
                return 2 * self.epsilon.largest * np.maximum(abs(widen(results[0][block])), 1)
            return tolerance(expected[0], block, results[0].dtype)

        if forward := self.call.operator.adjoint_of:
            rng = self.call.rng(self.seed, 3)
            require_adjoint(self.call, forward, inputs, results[0], allowed, rng)

    def _judge_fresh(
        self, results: Results, expected: Sequence[Expected], earlier: Results
    ) -> None:
        try:
            self._judge(results, expected, self.epsilon)
        except Failure:
            if _same(results, earlier):
                message = "It gave its previous answer, although the arrays held new values."
                raise Failure("stale", message) from None
            raise

    def _judge(
        self, results: Results, expected: Sequence[Expected], epsilon: Epsilon | None
    ) -> list[Verdict]:
        verdicts = []
        for position, (result, truth) in enumerate(zip(results, expected, strict=True)):
            if truth.value.shape != result.shape:
                raise ValueError(
                    f"the reference gives the shape {truth.value.shape}, but the shape rule "
                    f"{result.shape}"
                )
            verdicts.append(verdict := compare(result, truth, epsilon))
            if not verdict.passed:
                wrong = wrong_elements(result, truth, epsilon)
                ratio = verdict.ratio if np.isfinite(verdict.ratio) else None
                raise Failure("value", self._label(position) + verdict.message, wrong, ratio)
        return verdicts

    def _label(self, position: int) -> str:
        return f"In output {position}, " if len(self.call.outputs) > 1 else ""


@contextmanager
def _stage(cause: str, preface: str) -> Iterator[None]:
    """Say under which conditions a failure arose, and give wrong values the stage's own cause."""
    try:
        yield
    except Failure as failure:
        if failure.cause != "stale":
            failure.message = preface + failure.message
        failure.cause = cause if failure.cause == "value" else failure.cause
        raise


def _same(these: Results, those: Results) -> bool:
    return not any(differing(a, b).any() for a, b in zip(these, those, strict=True))


def _holds(array: np.ndarray, byte: int) -> np.ndarray:
    return ~differing(array, np.full(array.itemsize, byte, np.uint8).view(array.dtype).reshape(()))
