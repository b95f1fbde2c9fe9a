"""The few changes that CUDA source needs beyond macros. None of them moves a line."""

import re

PARENTHESES = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"  # nested up to three deep
_QUALIFIER = rf"(?:(?:extern|static|volatile|__device__)\b|(?:alignas|__align__)\s*{PARENTHESES})"
_COMMENT = r"//[^\n]*|/\*.*?\*/"
_CONSTRUCTS = re.compile(
    rf"""
      {_COMMENT} | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])'
    | (?P<shared> \b(?:{_QUALIFIER}\s*)* __shared__\b (?:\s*{_QUALIFIER})* )
      (?P<unsized> [^;\[\#]* \[\s*\] [^;\n]* ; )?
    | \b__launch_bounds__ \s* (?P<bounds>{PARENTHESES}) (?:{_COMMENT}|[^;{{\#/]|/(?![/*]))* \{{
    | (?P<leave> \breturn\s*; )
    """,
    re.VERBOSE | re.DOTALL,
)


def for_host(source: str) -> str:
    return _CONSTRUCTS.sub(_replace, source)


def _replace(found: re.Match[str]) -> str:
    if found["shared"]:
        text = _shared(found)
    elif found["bounds"]:
        bounds = found["bounds"].replace("\n", " ")
        text = f"{found[0]} megnb_host::declare_launch_bounds<megnb_host::first_of{bounds}>();"
    elif found["leave"]:
        text = "{ megnb_host::leave(); return; }"
    else:
        return found[0]
    return text + "\n" * (found[0].count("\n") - text.count("\n"))


def _shared(found: re.Match[str]) -> str:
    """Drop what __shared__ brings itself, and bind an extern array to the dynamic memory."""
    volatile = "volatile " * ("volatile" in found["shared"])
    if not found["unsized"]:
        return f"__shared__ {volatile}"
    reference = r"(&\1)[]\2 = reinterpret_cast<decltype(\1)>(megnb_dynamic_shared)"
    return f"static {volatile}" + re.sub(r"(\w+)\s*\[\s*\]([^,;]*)", reference, found["unsized"])
