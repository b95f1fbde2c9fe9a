"""What a run comes to: its verdict, its failures, and what it ran on."""

from collections import Counter
from typing import NamedTuple

from megnb.records import CheckRecord, TimingRecord
from megnb.report.results import Breakage, NotebookRun, Run
from megnb.report.tables import Table, count
from megnb.timing import roles

Row = CheckRecord | TimingRecord

_ENDINGS = {"timeout": "timed out", "exited": "exited early", "died": "lost its kernel"}
_NOTHING = "nothing was checked (results come from `run` of a Checker or Benchmarker)"
_ALL_SKIPPED = "every workload was skipped"


class Verdict(NamedTuple):
    word: str  # "passed" or "failed"; for one notebook also "broken" or "unchecked"
    sentence: str

    def __str__(self) -> str:
        return f"{self.word.capitalize()}: {self.sentence}."


class Failure(NamedTuple):
    title: str
    message: str


def verdict(run: Run) -> Verdict:
    problems = [f"{notebook.name} is broken" for notebook in run.notebooks if notebook.broken]
    problems += _problems(run)
    if not problems and not _checked_anything(run):
        problems.append(_NOTHING)
    elif roles.all_skipped(run.timings):
        problems.append(_ALL_SKIPPED)
    return Verdict("failed", "; ".join(problems)) if problems else Verdict("passed", _tally(run))


def verdict_on(notebook: NotebookRun) -> Verdict:
    if notebook.broken:
        return Verdict("broken", "; ".join([_ending(notebook.broken), *_problems(notebook)]))
    if problems := _problems(notebook):
        return Verdict("failed", "; ".join(problems))
    if not _checked_anything(notebook):
        return Verdict("unchecked", _NOTHING)
    if roles.all_skipped(notebook.timings):
        return Verdict("unchecked", _ALL_SKIPPED)
    return Verdict("passed", _tally(notebook))


def failures(notebook: NotebookRun) -> list[Failure]:
    """The breakage, if any, and then each failed check and wrong timed result."""
    found = []
    if broken := notebook.broken:
        source = "".join(f"\n    {line}" for line in broken.source.splitlines())
        found.append(Failure(f"{notebook.name}: {_ending(broken)}", f"{broken.message}\n{source}"))
    rows: list[Row] = [check for check in notebook.checks if check.status == "failed"]
    rows += [timing for timing in notebook.timings if roles.is_failure(timing)]
    return found + [Failure(f"{subject(row)}: {case(row)}", row.message) for row in rows]


def subject(row: Row) -> str:
    return row.operator if row.impl == roles.OURS else f"{row.operator} ({row.impl})"


def case(row: Row) -> str:
    named = isinstance(row, TimingRecord) and row.workload
    return f"{named}, {row.dtype}" if named else row.case


def overview(run: Run) -> Table:
    rows = [(each.name, *verdict_on(each), f"{each.seconds:,.0f}") for each in run.notebooks]
    return Table(("notebook", "verdict", "found", "seconds"), rows, range(3, 4))


def caveats(found: Run | NotebookRun) -> Table:
    """What was skipped, which peers failed and which timings were flagged, by reason."""
    rows: list[Row] = [*found.checks, *found.timings]
    reasons: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        if row.status == "skipped" or (row.impl in roles.PEERS and row.status != "timed"):
            reasons.setdefault((row.status, row.message), []).append(row)
        for flag in row.flags if isinstance(row, TimingRecord) else ():
            reasons.setdefault(("flagged", flag), []).append(row)
    table = [
        (status, f"{subject(first)}: {case(first)}" + f" and {len(more):,} more" * bool(more), why)
        for (status, why), (first, *more) in reasons.items()
    ]
    return Table(("", "what", "why"), table)


def setting(run: Run) -> dict[str, str]:
    """What the run ran on, by label, leaving out what does not apply."""
    environment = run.environment
    facts = {"Device": environment.device, "Backend": environment.backend}
    if environment.backend == "cuda":
        watts = environment.power_limit_w
        facts["Driver"] = environment.driver
        facts["Power limit"] = f"{watts:,.0f} W" if watts else ""
        facts["Other work on the card"] = environment.other_work
    if best := run.ceilings:
        rates = (f"{t} {r / 1e12:,.1f}" for t, r in best.flops_per_second.items())
        source = f" ({best.matrix_source})" * bool(best.matrix_source)
        facts["Measured ceilings"] = (
            f"{best.launch_us:.1f} µs a launch; {best.bytes_per_second / 1e9:,.0f} GB/s; "
            f"TFLOP/s{source}: {', '.join(rates)}"
        )
    facts["Versions"] = ", ".join(map(" ".join, environment.versions.items()))
    facts["Commit"] = environment.commit
    facts["Time"] = environment.time.replace("T", " ")
    facts["Seed"] = str(environment.seed)
    facts["Command"] = environment.command
    return {label: fact or "unknown" for label, fact in facts.items()}


def _problems(found: Run | NotebookRun) -> list[str]:
    checks = Counter(check.status for check in found.checks)
    ran = count(checks["failed"] + checks["passed"], "check")
    bad = sum(map(roles.is_failure, found.timings))
    problems = [f"{checks['failed']:,} of {ran} failed"] * bool(checks["failed"])
    return problems + [f"{count(bad, 'timed call')} went wrong"] * bool(bad)


def _statuses(found: Run | NotebookRun) -> Counter[str]:
    own: list[Row] = [row for row in found.timings if row.impl not in roles.PEERS]
    return Counter(row.status for row in own + list(found.checks))


def _checked_anything(found: Run | NotebookRun) -> bool:
    return not _statuses(found).keys().isdisjoint(("passed", "timed"))


def _tally(found: Run | NotebookRun) -> str:
    statuses = _statuses(found)
    phrases = {
        "passed": count(statuses["passed"], "check"),
        "timed": count(statuses["timed"], "kernel timing"),
        "skipped": f"{statuses['skipped']:,} skipped",
    }
    return ", ".join(phrase for status, phrase in phrases.items() if statuses[status])


def _ending(broken: Breakage) -> str:
    return f"cell {broken.cell} {_ENDINGS.get(broken.cause, 'raised an exception')}"
