"""Turn parsed JSON into dataclasses, holding each value to its annotation."""

import dataclasses
import reprlib
from types import UnionType
from typing import Any, Literal, get_args, get_origin


def decode(annotation: Any, value: Any, where: str) -> Any:
    """Return `value` as an `annotation`, or raise a ValueError that names its place.

    Unknown keys are ignored, so that a release can add fields without a new format version.
    """
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is UnionType:  # always `X | None`
        return None if value is None else decode(arguments[0], value, where)
    if origin is Literal and value in arguments:
        return value
    if origin is list and isinstance(value, list):
        return [decode(arguments[0], item, f"{where}[{i}]") for i, item in enumerate(value)]
    if origin is dict and isinstance(value, dict):
        return {key: decode(arguments[1], item, f"{where}.{key}") for key, item in value.items()}
    if dataclasses.is_dataclass(annotation) and isinstance(value, dict):
        return _decode_fields(annotation, value, where)
    if type(value) is annotation or {annotation, type(value)} == {int, float}:
        return value
    raise ValueError(f"{where} cannot be {reprlib.repr(value)}")


def _decode_fields(record_type: Any, value: dict[str, Any], where: str) -> Any:
    found = {}
    for field in dataclasses.fields(record_type):
        if field.name in value:
            found[field.name] = decode(field.type, value[field.name], f"{where}.{field.name}")
        elif field.default is field.default_factory is dataclasses.MISSING:
            raise ValueError(f"{where} lacks {field.name!r}")
    return record_type(**found)
