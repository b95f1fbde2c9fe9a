"""Put one case through every guard. The first that objects raises `Failure`."""

import copy
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from megnb.backends.arrays import VECTOR_BYTES
from megnb.backends.base import Backend
from megnb.backends.stand_in import autotuning
from megnb.checking import hard, hints, long_sums
from megnb.checking.adjoint import require_adjoint
from megnb.checking.bench import Bench, Bound
from megnb.checking.bulk import NAN_BYTE
from megnb.checking.comparison import (
    Comparison,
    Epsilon,
    expect,
    expect_exactly,
    longest_sum,
    tolerance,
)
from megnb.checking.failure import Failure, first_index, full_device_as_memory_error, stage
from megnb.checking.judging import Results, all_nan, judge, judge_case, label, refuse_all_nan
from megnb.checking.memory import COPIED_BYTES, OTHER_BYTE, checksum, differing
from megnb.checking.terms import require_every_term
from megnb.operators.call import Call
from megnb.operators.case import Layout
from megnb.operators.rules import Block, Expected, widen


class Subject(NamedTuple):
    impl: Callable[..., Any]
    arrays: str
    backend: Backend


class Trial:
    """With `epsilon`, MegDNN's rule takes the place of the operator's own."""

    def __init__(
        self, call: Call, subject: Subject, seed: int, epsilon: Epsilon | None, effort: int
    ) -> None:
        self._call, self._seed, self._epsilon, self._effort = call, seed, epsilon, effort
        self._impl, self._arrays, self._backend = subject

    @full_device_as_memory_error()
    def run(self) -> Comparison:
        """Return how close the case's own inputs came to the tolerance."""
        call = self._call
        call.require_contract()
        self._is_large = sum(spec.nbytes for spec in call.outputs) > COPIED_BYTES
        self._bench = Bench(call, self._backend)
        with autotuning() as self._configs:
            comparison = self._on_ordinary_inputs()
            self._bench = Bench(call, self._backend)  # aligned again
            if self._bench.is_returned_by(self._impl):
                self._load(0)
                self._bench.require_survival(self._bind(), lambda: self._load(1))
            rough = self._is_large and self._effort < hard.SEARCH
            for draw in hard.draws(self._bench, self._seed, self._effort, self._epsilon, rough):
                with draw.stage():
                    draw.require_right(self._launch())
                del draw  # with its outputs, that makes room for the next reference
                self._bench.free_outputs()
            if self._effort and not (rough or self._epsilon):
                require_every_term(self._bench, self._launch, self._seed)
        return comparison

    def _on_ordinary_inputs(self) -> Comparison:
        call, inputs = self._call, self._load(0)
        if exact := not self._epsilon and long_sums.exact_inputs(call, self._seed, inputs):
            inputs = copy.deepcopy(inputs)  # they are needed again after the next load
        results, expected = self._outcome(lambda: expect(call, inputs), self._twice(inputs))
        with hints.on_ties(call, inputs):
            comparisons = judge_case(call, results, expected, self._epsilon)
        terms = longest_sum(expected)
        earlier, blank = checksum(*results), all_nan(expected)
        if self._configs.count > 1:
            results = copy.deepcopy(results)
            self._with_each_config(expected)

        if exact:
            del results
            blank &= self._on_exact_sums(exact, earlier)
            if terms and terms > long_sums.LONG_SUM:
                self._on_sparse_sums(inputs, terms)
        elif call.has_drawn_inputs:
            del results, expected
            inputs = self._load(1)
            with stage("value", "On a second draw of its inputs: "):
                expected = self._on_new_values(inputs, lambda: expect(call, inputs), earlier)
            blank &= all_nan(expected)
        else:
            self._as_adjoint(inputs, results, expected)
            del results
        refuse_all_nan(call, blank)

        # A forced variant may need the alignment that its case gives it.
        if call.case.algo == "auto" and not any(isinstance(x, Layout) for x in call.case.layouts):
            self._off_alignment(inputs, expected)
        return Comparison(
            max(x.ratio for x in comparisons), all(x.exact for x in comparisons), terms
        )

    def _load(self, draw: int) -> list[Any]:
        return self._bench.load(self._call.generate(self._seed, draw))

    def _bind(self) -> Bound:
        return self._bench.bind(self._impl, self._arrays)

    def _launch(self, byte: int = NAN_BYTE) -> Results:
        return self._bench.run(self._bind(), byte)

    def _outcome(
        self, expectation: Callable[[], list[Expected]], results: Results = ()
    ) -> tuple[Results, list[Expected]]:
        """Results come first, or freed memory might hold the answer.

        Large ones come last, which leaves their room to the reference.
        """
        if not self._is_large:
            return results or self._launch(), expectation()
        self._bench.free_outputs()
        expected = expectation()
        return self._launch(), expected

    def _twice(self, inputs: Sequence[Any]) -> Results:
        """Run twice, over outputs that are filled differently. Return the results if small."""
        first = [result.copy() for result in self._launch(NAN_BYTE)]
        second = self._launch(OTHER_BYTE)
        pairs = enumerate(zip(first, second, strict=True))
        position = next((i for i, (a, b) in pairs if differing(a, b).any()), None)
        is_deterministic = self._call.operator.deterministic
        if position is None and is_deterministic:
            return () if self._is_large else first
        wrong, expected = None, expect(self._call, inputs)
        try:
            for results in (first, second):
                judge_case(self._call, results, expected, self._epsilon)
        except Failure as failure:
            wrong = failure
        if position is not None and (wrong or is_deterministic):
            difference = self._difference(position, first, second)
            if is_deterministic or difference.cause != "unrepeatable":
                difference.hint = hints.ATOMICS * (not wrong and difference.cause == "unrepeatable")
                raise difference
        if wrong:
            raise wrong
        return () if self._is_large else first

    def _difference(self, position: int, first: Results, second: Results) -> Failure:
        a, b = first[position], second[position]
        unequal, sums = differing(a, b), [checksum(*first), checksum(*second)]
        cause, what = "unrepeatable", "differ between two runs on the same inputs"
        values = f": {a[first_index(unequal)]}, then {b[first_index(unequal)]}"
        # Sums of atomics never repeat, but show the NaN that they were added to.
        keeps_nan = not self._call.operator.deterministic and (a != a).sum() > (b != b).sum()
        if (untouched := np.asarray(_holds(a, NAN_BYTE) & _holds(b, OTHER_BYTE))).any():
            cause, what, unequal, values = "unwritten", "were never written", untouched, ""
        elif keeps_nan or sums == [checksum(*self._launch(x)) for x in (NAN_BYTE, OTHER_BYTE)]:
            cause, what = "accumulates", "depend on what the output held before the call"
        message = f"{unequal.sum():,} of {a.size:,} elements {what}. "
        message += f"The first is at {list(first_index(unequal))}{values}."
        return Failure(cause, label(position, len(first)) + message, unequal)

    def _with_each_config(self, expected: Sequence[Expected]) -> None:
        """`triton.autotune` may pick any of its configurations on another day."""
        with closing(self._configs.each()) as configs:
            for config in configs:
                with stage("value", f"With the configuration {config}: "):
                    try:
                        judge(self._launch(), expected, self._epsilon)
                    except Failure as failure:
                        if not self._configs.passes_over(failure.__cause__):
                            raise

    def _off_alignment(self, inputs: Sequence[Any], expected: Sequence[Expected]) -> None:
        promised = self._call.operator.alignment
        self._bench.free_outputs()
        self._bench = Bench(self._call, self._backend, misaligned=True)
        self._bench.load(inputs)
        words = "a few elements off 16-byte alignment"
        words = f"aligned to only {promised} bytes" if promised > 1 else words
        try:
            with stage("unaligned", f"With each array {words}: "):
                judge(self._launch(), expected, self._epsilon)
        except Failure as failure:
            needed = max(VECTOR_BYTES, 2 * promised)
            failure.hint = f"If it may count on aligned arrays, declare alignment={needed}."
            raise

    def _on_new_values(
        self, inputs: Sequence[Any], expectation: Callable[[], list[Expected]], earlier: int
    ) -> list[Expected]:
        """`earlier` is the checksum of the results for the values that `inputs` replaced."""
        results, expected = self._outcome(expectation)
        try:
            with hints.on_ties(self._call, inputs):
                judge(results, expected, self._epsilon)
        except Failure:
            if checksum(*results) == earlier:
                message = "It gave its previous answer, although the arrays held new values."
                raise Failure("stale", message) from None
            raise
        self._as_adjoint(inputs, results, expected)
        return expected

    def _on_exact_sums(self, values: Sequence[Any], earlier: int) -> set[int]:
        """Return the outputs that were nothing but NaN."""
        call, inputs = self._call, self._bench.load(values)
        with long_sums.exact_stage():
            return all_nan(
                self._on_new_values(inputs, lambda: expect_exactly(call, inputs), earlier)
            )

    def _on_sparse_sums(self, dense: Sequence[Any], terms: int) -> None:
        call = self._call
        inputs = self._bench.load(long_sums.sparse_inputs(call, self._seed, dense, terms))
        with long_sums.sparse_stage(call):
            judge(*self._outcome(lambda: expect(call, inputs)))

    def _as_adjoint(
        self, inputs: Sequence[Any], results: Results, expected: Sequence[Expected]
    ) -> None:
        def allowed(block: Block) -> Any:
            if self._epsilon:
                return 2 * self._epsilon.largest * np.maximum(abs(widen(results[0][block])), 1)
            return tolerance(expected[0], block, results[0].dtype)

        if forward := self._call.operator.adjoint_of:
            rng = self._call.rng(self._seed, 3)
            require_adjoint(self._call, forward, inputs, results[0], allowed, rng)


def _holds(array: np.ndarray, byte: int) -> np.ndarray:
    return ~differing(array, np.full(array.itemsize, byte, np.uint8).view(array.dtype).reshape(()))
