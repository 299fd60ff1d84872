"""The value types of the configuration file.

Every scalar of the file arrives here as the text that was typed, so the field decides what it means.
"""

import re
from pathlib import Path
from typing import Annotated, Any, NamedTuple
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    PlainValidator,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import CoreSchema, core_schema

from fleet.core import quantity

MAX_DURATION = 366 * 24 * quantity.HOUR


class KeyFault(ValueError):
    """A validator's complaint about one key beneath its section, so that the right line can be shown."""

    def __init__(self, message: str, *path: str | int) -> None:
        super().__init__(message)
        self.path = path


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        """A section's validator is built only once a file states that section, so commands start sooner.

        For the same reason, a section that is a default is made with `model_construct`.
        """
        if handler.field_name is None:
            return handler(source)
        return core_schema.with_info_plain_validator_function(
            lambda given, info: cls.model_validate(given, context=info.context),
            serialization=core_schema.plain_serializer_function_ser_schema(cls.model_dump),
            metadata={"section": cls},
        )

    @model_validator(mode="before")
    @classmethod
    def _skip_emptied(cls, given: Any) -> Any:
        """A section or list whose every line is commented out counts as left out."""
        if not isinstance(given, dict) or None not in given.values():
            return given
        fields = cls.model_fields
        nested = {name for name in fields if isinstance(fields[name].default, Section | tuple)}
        return {key: value for key, value in given.items() if value is not None or key not in nested}


class Portion(NamedTuple):
    """A count (`3`) or a share of some total (`10%`)."""

    value: float
    is_share: bool

    def of(self, whole: float) -> float:
        return self.value * whole if self.is_share else self.value


def _text(value: Any) -> str:
    if value is None:
        raise ValueError("has no value; give it one, or remove it")
    if isinstance(value, list | dict):
        raise ValueError("takes a single value, not a list or a section")
    return str(value).strip()


def _count(value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch(r"[0-9]+\.[0-9]{3}", value):
        raise ValueError(f"{value[:40]} may be a fraction or thousands; write it with digits alone")
    return value


def _cpu(value: Any) -> int:
    text = _text(value)
    if re.fullmatch(r"[0-9.]+[kMGTPE]i?", text):
        raise ValueError(f"{text[:40]!r} is not an amount of CPU; write cores (2) or millicores (600m)")
    return quantity.millis(text)


def _bytes(value: Any) -> int:
    text = _text(value)
    size = quantity.whole(text)
    if size and isinstance(value, str) and not re.search(r"[kMGTPE]i?$", text):
        number, unit = text.rstrip("mun"), "bytes" if text[-1] not in "mun" else "fractions of a byte"
        raise ValueError(f"{text} would be read as {unit}; give a unit, like {number}Mi or {number}Gi")
    return size


def _duration(value: Any) -> float:
    text = _text(value)
    span = 0.0 if text == "0" else quantity.seconds(text)
    if span > MAX_DURATION:
        raise ValueError(f"{text} is over a year; shorten it")
    return span


def _percent(value: Any) -> float:
    text = _text(value)
    if not re.fullmatch(r"[0-9]{1,6}(\.[0-9]{1,20})? ?%", text):
        raise ValueError(f"{text[:40]!r} is not a percentage; write it with its sign, like 70% or 72.5%")
    return quantity.millis(text[:-1]) / 100_000


def _share(value: Any) -> float:
    share = _percent(value)
    if not 0 < share <= 1:
        raise ValueError(f"{value} is out of range; give more than 0% and at most 100%")
    return share


def _ceiling(value: Any) -> float:
    if (share := _percent(value)) > 1:
        raise ValueError(f"{value} is out of range; give at most 100%")
    return share


def _portion(value: Any) -> Portion:
    text = _text(value)
    if text.endswith("%"):
        return Portion(_percent(text), True)
    if not re.fullmatch(r"[0-9]{1,6}", text):
        raise ValueError(f"{text[:40]!r} is neither a count nor a percentage; write it like 3 or 10%")
    return Portion(int(text), False)


def _name(text: str) -> str:
    if not re.fullmatch(_NAME, text):
        raise ValueError(
            f"{text[:50]!r} is not a name; use up to 40 lower-case letters, digits and inner hyphens"
        )
    return text


def _time_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{name[:40]!r} is not a time zone; name one like Europe/Berlin") from None
    return name


def _file(value: Any, info: ValidationInfo) -> Path:
    text = _text(value)
    if not text or not text.isprintable():
        raise ValueError("is not a path; name a file, or remove it")
    try:
        return Path((info.context or {}).get("folder", "")) / Path(text).expanduser()
    except RuntimeError:
        raise ValueError(f"{text[:40]!r} is in an unknown home folder; write the full path") from None


def _written(title: str, example: str, bare_numbers: bool = True) -> WithJsonSchema:
    kinds = ["string", "number"] if bare_numbers else "string"
    return WithJsonSchema({"type": kinds, "title": title, "examples": [example]})


_NAME = r"^[a-z0-9]([-a-z0-9]{0,38}[a-z0-9])?$"

Name = Annotated[str, AfterValidator(_name), WithJsonSchema({"type": "string", "pattern": _NAME})]
Count = Annotated[int, Field(ge=0, le=100_000), BeforeValidator(_count)]
Dollars = Annotated[float, Field(ge=0.0001, le=100_000)]
Cpu = Annotated[int, BeforeValidator(_cpu), _written("CPU", "600m")]
Bytes = Annotated[int, BeforeValidator(_bytes), _written("Size", "4Gi")]
Duration = Annotated[float, BeforeValidator(_duration), _written("Duration", "1h30m")]
Percent = Annotated[float, BeforeValidator(_share), _written("Percentage", "70%", bare_numbers=False)]
PercentOrZero = Annotated[float, BeforeValidator(_ceiling), _written("Percentage", "70%", bare_numbers=False)]
CountOrShare = Annotated[Portion, PlainValidator(_portion), _written("Count or percentage", "10%")]
TimeZone = Annotated[str, AfterValidator(_time_zone)]
File = Annotated[Path, BeforeValidator(_file)]
"""A relative path starts from the configuration file's folder."""
