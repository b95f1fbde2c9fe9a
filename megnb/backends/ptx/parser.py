"""Read a PTX module. A function's body is read only when it is asked for."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager

from megnb.backends.base import CompileError
from megnb.backends.ptx.operands import Scope, integer
from megnb.backends.ptx.syntax import (
    BITS,
    Function,
    Label,
    Line,
    Place,
    Register,
    Statement,
    Variable,
)

_COMMENT = re.compile(r'("[^"\n]*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_LINKAGE = r"(?:\.(?:visible|weak|extern|common)\s+)*"
_TOP_LEVEL = re.compile(
    rf"""\s*(?:
      \.file \s+ (?P<file>\d+) \s+ "(?P<path>[^"]*)" [^\n]*
    | \.(?:version|target|address_size)\b [^\n]*
    | \.section\b [^{{]* \{{ [^}}]* \}}
    | {_LINKAGE} \.(?P<kind>entry|func)\b \s* (?:\.attribute\s*\((?:[^()]|\([^()]*\))*\)\s*)?
      (?:\((?P<results>[^)]*)\))? \s* (?P<name>[\w$]+) \s* (?:\((?P<parameters>[^)]*)\))?
      (?P<directives>(?:\.pragma[^;]*;|[^;{{])*) (?P<end>[;{{])
    | {_LINKAGE} (?P<variable>\.(?:global|const|shared)\b[^;]*);
    | \.(?:pragma|alias)\b [^;]*;
    | \Z )""",
    re.VERBOSE,
)
_IN_BODY = re.compile(
    r"\s*(?:(?P<brace>[{}])|\.loc\s(?P<loc>[^\n]*)|(?P<label>[\w$%]+)\s*:|(?P<text>[^;]*);|\Z)"
)
_INSTRUCTION = re.compile(
    r"(?:@\s*(!?)\s*([\w$%]+)\s+)?([a-z][a-z0-9_]*)((?:\s*\.[\w:]+)*)(.*)", re.DOTALL
)
_DECLARATION = re.compile(
    r"((?:\s*\.(?:align\s+\d+|attribute\s*\([^)]*\)|\w+))+)\s*([^=]*?)\s*(?:=\s*(.*))?", re.DOTALL
)
_DECLARED = re.compile(r"\s*([\w$%]+)\s*(?:<(\d+)>)?\s*((?:\[\s*\d*\s*\]\s*)*)")
_SPACES = (".reg", ".local", ".shared", ".param", ".global", ".const")
_IGNORED = (".pragma", ".callprototype", ".calltargets")


class Module:
    def __init__(self, text: str, filename: str) -> None:
        self.filename = filename  # what stands for the source where it gives no lines
        self.scope = Scope()
        self.functions: dict[str, Function] = {}
        self.variables: list[Variable] = []
        self._files: dict[int, str] = {}
        text = _COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n") or " ", text)
        position = counted = 0
        line = 1
        while position < len(text):
            found = _TOP_LEVEL.match(text, position)
            start = len(text) - len(text[position:].lstrip()) if not found else found.end()
            line, counted = line + text.count("\n", counted, start), start
            with self._reading(line):
                if not found:
                    raise ValueError(f"{text[start : start + 40].split()[0]} starts no declaration")
                position = found.end()
                if found["file"]:
                    self._files[int(found["file"])] = found["path"]
                elif found["variable"]:
                    self.variables += _declare(found["variable"], self.scope)
                elif found["kind"]:
                    function = self._function(found)
                    if found["end"] == "{":
                        position = _closing_brace(text, position)
                        function.text = text[found.end() : position - 1]
                        function.first_line = line

    def body(self, function: Function) -> list[Statement | Label]:
        scope = Scope(self.scope)
        scope.names |= {x.name: x for x in (*function.parameters, *function.results)}
        # Names are looked up afterwards, since a branch may come before its label.
        items: list[Label | tuple[str, Scope, int, Place, bool]] = []
        inlined: dict[tuple[str, ...], Place] = {}
        # The maths library's functions have no lines. A leading slash marks what is CUDA's own.
        is_from_source = self._files and not function.is_kernel
        place: Place = (Line(f"/{function.name}", 1),) if is_from_source else ()
        has_line, text = True, function.text or ""
        position, line = 0, function.first_line
        while position < len(text):
            if not (found := _IN_BODY.match(text, position)):
                with self._reading(line):
                    raise ValueError("a statement lacks its semicolon")
            line += text.count("\n", position, found.end())
            position = found.end()
            if found["text"]:
                if found["text"].startswith(_SPACES):
                    with self._reading(line):
                        _declare(found["text"], scope)
                elif not found["text"].startswith(_IGNORED):
                    own = place or (Line(self.filename, line),)
                    items.append((found["text"], scope, line, own, has_line))
            elif found["loc"]:
                with self._reading(line):
                    located = self._locate(found["loc"], inlined)
                has_line = located[0].number > 0
                place = located if has_line else place
            elif found["label"]:
                items.append(scope.names.setdefault(found["label"], Label(found["label"])))
            elif found["brace"]:
                scope = Scope(scope) if found["brace"] == "{" else scope.outer or scope
        return self._resolve(items)

    def _resolve(self, items: list) -> list[Statement | Label]:
        body: list[Statement | Label] = []
        for item in items:
            if isinstance(item, Label):
                body.append(item)
                continue
            text, scope, line, place, has_line = item
            try:
                if text.startswith(".branchtargets") and isinstance(table := body.pop(), Label):
                    table.targets = scope.operands(text.removeprefix(".branchtargets"))
                    continue
                if not (parts := _INSTRUCTION.fullmatch(text)):
                    raise ValueError(f"{text.split()[0]} is no instruction")
                guard = scope.operand(parts[2]) if parts[2] else None
                if guard and not isinstance(guard, Register):
                    raise ValueError(f"{parts[2]} is no predicate")
            except (ValueError, IndexError) as error:
                raise self._error(line, error) from None
            name, *modifiers = "".join((parts[3], *parts[4].split())).split(".")
            try:
                operands = scope.operands(parts[5])
            except (ValueError, IndexError):  # it gets a name that nothing knows
                name, modifiers, operands = f"`{' '.join(text.split())}`", [], []
            body.append(
                Statement(name, (*modifiers,), operands, place, guard, bool(parts[1]), has_line)
            )
        return body

    def _function(self, found: re.Match[str]) -> Function:
        def declared(text: str | None) -> list[Variable]:
            parts = (part.strip() for part in (text or "").split(","))
            return [x for part in parts if part for x in _declare(part, Scope())]

        directives = {
            name: tuple(map(int, re.findall(r"\d+", numbers)))
            for name, numbers in re.findall(r"\.(\w+)([\s\d,]*)", found["directives"])
        }
        name = found["name"]
        function = self.functions.setdefault(name, Function(name, False, [], [], {}))
        function.is_kernel, function.directives = found["kind"] == "entry", directives
        function.parameters = declared(found["parameters"])
        function.results = declared(found["results"])
        self.scope.names[name] = function
        return function

    def _locate(self, text: str, inlined: dict[tuple[str, ...], Place]) -> Place:
        """From `.loc FILE LINE COLUMN, function_name LABEL, inlined_at FILE LINE COLUMN`."""

        def line_of(words: tuple[str, ...]) -> Place:
            return (Line(self._files.get(int(words[0]), self.filename), int(words[1])),)

        own = tuple(text.partition(",")[0].split())
        caller = tuple(text.partition("inlined_at")[2].split())
        callers = (inlined.get(caller) or line_of(caller)) if caller else ()
        inlined[own] = line_of(own) + callers
        return inlined[own]

    def _error(self, line: int, reason: Exception) -> CompileError:
        return CompileError(f"line {line} of the PTX is broken: {reason}")

    @contextmanager
    def _reading(self, line: int) -> Iterator[None]:
        try:
            yield
        except (ValueError, IndexError) as error:
            raise self._error(line, error) from None


def _closing_brace(text: str, start: int) -> int:
    depth = 1
    for brace in re.compile(r"[{}]").finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.end()
    raise ValueError("a function lacks its closing brace")


def _declare(text: str, scope: Scope) -> list[Variable]:
    """Add a declaration's names to the scope, and return those that are no registers."""
    parts = _DECLARATION.fullmatch(text)
    words = re.findall(r"\.(\w+)", parts[1]) if parts else []
    type_ = next((word for word in words if word in BITS), None)
    if not (parts and type_):
        raise ValueError(f"{text:.60} declares no known type")
    lanes = next((int(word[1]) for word in words if word in ("v2", "v4")), 1)
    size = BITS[type_] // 8 * lanes
    aligned = re.search(r"\.align\s+(\d+)", parts[1])
    alignment = integer(aligned[1]) if aligned and "ptr" not in words else size
    variables = []
    for declared in parts[2].split(","):
        if not (found := _DECLARED.fullmatch(declared)):
            raise ValueError(f"{declared:.60} is no name")
        name, count, axes = found.groups()
        if words[0] == "reg" and count:
            scope.ranges[name] = int(count), type_
        elif words[0] == "reg" and lanes > 1:
            scope.names[name] = elements = [Register(BITS[type_]) for _ in range(lanes)]
            scope.names |= {f"{name}.{x}": y for x, y in zip("xyzw", elements, strict=False)}
        elif words[0] == "reg":
            scope.names[name] = Register(BITS[type_], type_ == "pred")
        else:
            length = math.prod(int(x or 0) for x in re.findall(r"\[\s*(\d*)", axes))
            variable = Variable(name, words[0], type_, size * length, max(alignment, 1), bool(axes))
            variable.is_pointer, variable.initialiser = "ptr" in words, parts[3] or ""
            variables.append(scope.names.setdefault(name, variable))
    return variables
