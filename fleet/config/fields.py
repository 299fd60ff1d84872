"""The value types of the configuration file."""

from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, WithJsonSchema

from fleet import quantity

_TEXT_OR_NUMBER = WithJsonSchema({"type": ["string", "number"]})


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)


class Portion(NamedTuple):
    """A count (`3`) or a share of some total (`10%`)."""

    value: float
    is_share: bool

    def of(self, whole: float) -> float:
        return self.value * whole if self.is_share else self.value


def _duration(value: Any) -> float:
    return 0.0 if str(value) == "0" else quantity.seconds(str(value))


def _percent(value: Any) -> float:
    text = str(value).strip()
    if not text.endswith("%"):
        raise ValueError(f"{text[:40]!r} is not a percentage; write it with its sign, like 70%")
    return quantity.millis(text[:-1]) / 100_000


def _portion(value: Any) -> Portion:
    text = str(value).strip()
    if text.endswith("%"):
        return Portion(_percent(text), True)
    if not text.isdecimal():
        raise ValueError(f"{text[:40]!r} is neither a count nor a percentage; write it like 3 or 10%")
    return Portion(int(text), False)


Name = Annotated[str, Field(pattern=r"^[a-z0-9]([-a-z0-9]{0,38}[a-z0-9])?$")]
Count = Annotated[int, Field(ge=0, le=100_000)]
Dollars = Annotated[float, Field(gt=0)]
Cpu = Annotated[int, BeforeValidator(lambda value: quantity.millis(str(value))), _TEXT_OR_NUMBER]
Bytes = Annotated[int, BeforeValidator(lambda value: quantity.whole(str(value))), _TEXT_OR_NUMBER]
Duration = Annotated[float, BeforeValidator(_duration), _TEXT_OR_NUMBER]
Percent = Annotated[float, Field(gt=0, le=1), BeforeValidator(_percent), WithJsonSchema({"type": "string"})]
CountOrShare = Annotated[Portion, PlainValidator(_portion), _TEXT_OR_NUMBER]
