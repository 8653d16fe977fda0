"""The kinds of value that a setting can have, as types that pydantic checks."""

from typing import Annotated

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    PlainValidator,
)

from turnstop.settings import values
from turnstop.settings.values import (
    ListenAddress,
    never_empty,
    optional,
    or_off,
    show_duration,
    without_secrets,
)

Count = Annotated[int, BeforeValidator(values.count)]
CountLimit = Annotated[int | None, BeforeValidator(or_off(values.count))]
TimeLimit = Annotated[
    float | None, BeforeValidator(or_off(values.duration)), PlainSerializer(show_duration, when_used="json-unless-none")
]
Window = Annotated[
    float | str,
    PlainValidator(values.window),
    PlainSerializer(lambda value: value if isinstance(value, str) else show_duration(value), when_used="json"),
]
TokenPrice = Annotated[float, BeforeValidator(values.token_price)]
CachePrice = Annotated[float | None, BeforeValidator(or_off(values.token_price))]
DollarLimit = Annotated[float | None, BeforeValidator(or_off(values.dollars))]
Names = Annotated[tuple[str, ...], BeforeValidator(values.names)]
Listener = Annotated[ListenAddress, PlainValidator(values.address), PlainSerializer(str, when_used="json")]
masked_url = PlainSerializer(without_secrets, when_used="json-unless-none")
Id = Annotated[str | None, BeforeValidator(optional(values.identifier))]
ForcedId = Annotated[str | None, BeforeValidator(never_empty(values.identifier))]
Word = Annotated[str | None, BeforeValidator(optional(values.token))]
masked = PlainSerializer(lambda _: values.MASK, when_used="json-unless-none")
Secret = Annotated[str | None, BeforeValidator(never_empty(values.own_token)), masked]
SecretVariable = Annotated[str | None, BeforeValidator(never_empty(values.token))]
SecretFile = Annotated[str | None, BeforeValidator(never_empty(str))]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, validate_default=True, defer_build=True)
