"""Read workloads from YAML or JSON.

Scalars stay text until `schema` converts them, so that YAML's guesses (`010` is eight, `no` is
false, `1e3` is a string) never change a shape or a name.
"""

import functools
import json
import reprlib
from pathlib import Path
from typing import Any

import yaml

from megnb.suites.workloads.entries import Workload
from megnb.suites.workloads.schema import require_distinct, workloads_of

MAX_FILE_BYTES = 2**20


def read(path: Path) -> list[Workload]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise ValueError(f"a workloads file may have at most {MAX_FILE_BYTES:,} bytes")
        return list(_workloads(data, path.suffix.lower() == ".json"))
    except RecursionError:
        raise ValueError(f"{path}: it is nested too deeply to be a list of workloads") from None
    except (UnicodeError, yaml.reader.ReaderError) as error:
        raise ValueError(f"{path}: it is not plain text ({error}): save it as UTF-8") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"{path}: it is not valid JSON: {error}") from None
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise ValueError(f"{path}: {error}") from None


@functools.lru_cache(maxsize=8)  # each operator asks for the same file
def _workloads(data: bytes, is_json: bool) -> tuple[Workload, ...]:
    if is_json:
        entries = json.loads(data, object_pairs_hook=_object, parse_int=str, parse_float=str)
    else:
        entries = _only_document(data)
    return workloads_of(entries)


def _only_document(data: bytes) -> Any:
    """A closing `---` starts an empty document, which does not count."""
    documents = list(filter(None, yaml.load_all(data, _TextLoader)))
    if len(documents) > 1:
        raise ValueError(f"it holds {len(documents)} YAML documents: remove the `---` between them")
    return documents[0] if documents else None


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text, keeps `<<` merges and refuses a repeated key."""

    def peek(self, index: int = 0) -> str:
        """PyYAML takes only spaces, but YAML allows a tab anywhere but in indentation.

        No-break spaces come with text that was copied from a web page.
        """
        character = super().peek(index)
        is_blank = character == "\xa0" or (character == "\t" and not self._indents(index))
        return " " if is_blank else character

    def scan_to_next_token(self) -> None:
        super().scan_to_next_token()
        if self.peek() == "\t":
            raise ValueError(f"line {self.line + 1} is indented with a tab, but YAML needs spaces")

    def _indents(self, index: int) -> bool:
        if self.flow_level or self.column + index:
            return False
        while (character := super().peek(index)) in " \t":
            index += 1
        return character not in "#\r\n\0"

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        guessed = kind is yaml.ScalarNode and value != "<<"
        return self.DEFAULT_SCALAR_TAG if guessed else super().resolve(kind, value, implicit)

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        place = f"line {node.start_mark.line + 1}:"
        if not all(isinstance(key, yaml.ScalarNode) for key, _ in node.value):
            raise ValueError(f"{place} keys must be words")
        require_distinct("key", (key.value for key, _ in node.value), f"from {place} ")
        return node

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        super().flatten_mapping(node)
        # Merges of merges would otherwise keep every overridden key, and grow exponentially.
        node.value = list({key.value: (key, value) for key, value in node.value}.values())


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entry = dict(pairs)
    place = f"in {reprlib.repr(entry['name'])}: " if "name" in entry else ""
    require_distinct("key", (key for key, _ in pairs), place)
    return entry
