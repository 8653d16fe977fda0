"""Every setting, declared once. Flags, variables, `turnstop config` and the control API are derived from this."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    field_serializer,
    field_validator,
    model_validator,
)

from turnstop import clients
from turnstop.settings import values
from turnstop.settings.budgets import NamedBudgets, time_zone
from turnstop.settings.fields import (
    CachePrice,
    CountLimit,
    DollarLimit,
    ForcedId,
    Id,
    Listener,
    Names,
    Secret,
    SecretFile,
    SecretVariable,
    Strict,
    TimeLimit,
    TokenPrice,
    Window,
    Word,
    masked,
    masked_url,
)
from turnstop.settings.values import (
    choice,
    never_empty,
    optional,
    or_masked,
    or_off,
)

read_preset = optional(choice("coding", "interactive"))

PUBLIC_URLS = {
    "openai": "https://api.openai.com/v1",
    "chatgpt": "https://chatgpt.com/backend-api/codex",
    "anthropic": "https://api.anthropic.com",
    "gemini": "https://generativelanguage.googleapis.com",
    "bedrock": "https://bedrock-runtime.AWS_REGION.amazonaws.com",  # the variable's value takes the place of its name
    "ollama": "http://127.0.0.1:11434",
}

PRESETS: dict[str, dict[str, object]] = {
    "coding": {
        "max_turns": 200,
        "max_total_tokens": "10M",
        "max_duration": "1h",
        "session_max_turns": 2000,
        "max_stale_turns": 4,
        "max_reply_repetition": 8000,
        "allow_polling": True,
        "ignore_tools": clients.WAITING_TOOLS,
    }
}
PRESETS["interactive"] = PRESETS["coding"] | {"max_duration": "off", "session_max_turns": "off"}  # waiting is free


class ProviderSettings(Strict):
    url: Annotated[str, BeforeValidator(values.url), masked_url]
    api_key_env: SecretVariable = None
    api_key_file: SecretFile = None
    sign: Annotated[Literal["aws"] | None, BeforeValidator(optional(choice("aws")))] = None

    @model_validator(mode="after")
    def _has_one_key(self) -> Self:
        if self.api_key_env and self.api_key_file:
            raise ValueError("give api_key_env or api_key_file, not both")
        if self.sign and (self.api_key_env or self.api_key_file):
            raise ValueError("give `sign` or a key, not both")
        return self

    @property
    def named(self) -> bool:
        """False for a default provider that the settings do not mention."""
        return bool(self.model_fields_set)


class Price(Strict):
    """US dollars per million tokens. A cache rate that is left out is the input rate. `per_request` is a fee."""

    input: TokenPrice
    output: TokenPrice
    cache_read: CachePrice = None
    cache_write: CachePrice = None
    per_request: Annotated[float, BeforeValidator(values.dollars)] = 0

    @model_validator(mode="before")
    @classmethod
    def _fee_alone(cls, given: Any) -> Any:
        """Only a fee can stand without the rates, so that one that was forgotten is not taken for none."""
        return {"input": 0, "output": 0} | given if isinstance(given, dict) and set(given) == {"per_request"} else given


def _setting(default: object, description: str) -> Any:
    return Field(default, description=description)


class RunLimits(Strict):
    """The settings that one run can be given for itself."""

    max_turns: CountLimit = _setting(50, "Turns per run.")
    max_total_tokens: CountLimit = _setting("1M", "Tokens per run: each turn's whole prompt and its output.")
    max_duration: TimeLimit = _setting("10m", "Time per run, from its first turn.")
    max_cost_usd: DollarLimit = _setting(None, "US dollars per run.")
    cut_in_flight: bool = _setting(True, "Cut a turn in flight when time is up; false checks between turns only.")
    max_consecutive_identical_tool_calls: CountLimit = _setting(
        3, "Steer at this many identical calls in a row, and stop when it happens again."
    )
    max_stale_turns: CountLimit = _setting(None, "Steer after N turns that brought nothing new; stop after 2N.")
    max_reply_repetition: CountLimit = _setting(
        None, "Cut a stream that repeats itself for this many characters; stop at the second."
    )
    allow_polling: bool = _setting(False, "A repeated call whose result changed starts a new streak.")
    ignore_tools: Names = _setting((), "Globs of tools that the loop rules skip.")
    ignore_arguments: Names = _setting((), "Top-level argument names left out when calls are compared.")
    notes: bool = _setting(True, "Add notes for the model to read; false adds no new ones.")
    warn_at: Annotated[float | None, BeforeValidator(or_off(values.share))] = _setting(
        None, "At this share of any run limit, tell the model once what is left."
    )
    final_answer: bool = _setting(False, "Make the last turn allowed a summary, with tools forbidden.")


class TeamLimits(RunLimits):
    """The settings that a team can be given for itself."""

    preset: Annotated[Literal["coding", "interactive"] | None, BeforeValidator(read_preset)] = _setting(
        None, "A set of defaults: coding, or interactive, which has no time or session limit."
    )
    mode: Annotated[Literal["enforce", "observe"], BeforeValidator(choice("enforce", "observe"))] = _setting(
        "enforce", "enforce, or observe to only report what would stop."
    )
    prompt_gap: TimeLimit = _setting("1m", "Quiet time after which new user text is a new prompt.")
    session_deadline: TimeLimit = _setting(None, "Time per session, from its first turn.")
    session_max_turns: CountLimit = _setting(None, "Turns per session.")
    session_max_total_tokens: CountLimit = _setting(None, "Tokens per session.")
    session_max_cost_usd: DollarLimit = _setting(None, "US dollars per session.")
    window_max_tokens: CountLimit = _setting(None, "Tokens per window, for everything that shares the store.")
    window_max_cost_usd: DollarLimit = _setting(None, "US dollars per window.")
    window: Window = _setting("24h", "Length of a window, aligned to UTC; or day, week or month in `timezone`.")
    budgets: NamedBudgets = _setting({}, "Budgets by name: per user or label, over any period, and rates.")
    hard_limits: bool = _setting(False, "Never pass a token limit either, and admit a prompt on its upper bound.")
    auto_cache: bool = _setting(False, "Ask for prompt caching where a client does not: on Messages and Bedrock.")
    pause_for: TimeLimit = _setting(None, "At a budget, hold the request this long for a person to grant more.")
    webhook_url: Annotated[str | None, BeforeValidator(optional(or_masked(values.exact_url))), masked] = _setting(
        None, "Post warn, pause, stop and unlinked events here."
    )
    webhook_secret: Annotated[str | None, BeforeValidator(never_empty(or_masked(values.webhook_secret))), masked] = (
        _setting(None, "Sign webhooks with this, as Standard Webhooks does.")
    )
    model: Word = _setting(None, "Send every turn to this model.")
    models: Annotated[tuple[str, ...] | None, BeforeValidator(values.or_off(values.globs))] = _setting(
        None, "Globs of the models that a request may ask for; by default all."
    )

    @field_validator("budgets", mode="before")
    @classmethod
    def _empty_is_no_budgets(cls, given: object) -> object:
        return optional(lambda entries: entries)(given) or {}

    @property
    def enforcing(self) -> bool:
        return self.mode == "enforce"

    @property
    def has_window(self) -> bool:
        return self.window_max_tokens is not None or self.window_max_cost_usd is not None


class Team(TeamLimits):
    token_env: SecretVariable = None
    token_file: SecretFile = None

    @model_validator(mode="before")
    @classmethod
    def _empty_is_no_keys(cls, given: object) -> object:
        return {} if given is None else given

    @model_validator(mode="after")
    def _has_one_token(self) -> Self:
        if self.token_env and self.token_file:
            raise ValueError("give token_env or token_file, not both")
        return self


class Settings(TeamLimits):
    teams: dict[Annotated[str, BeforeValidator(values.team_name)], Team] = _setting(
        {}, "Teams and kinds of job, by name."
    )
    team: Id = _setting(None, "The team of requests that name none.")
    force_session: ForcedId = _setting(None, "Put all traffic in this session.")
    force_run: ForcedId = _setting(None, "Put all traffic in this run.")
    timezone: Annotated[str, BeforeValidator(time_zone)] = _setting("UTC", "Where a day, a week and a month begin.")
    listen: Listener = _setting("127.0.0.1:8787", "Where agents connect.")
    admin_listen: Listener = _setting("127.0.0.1:9787", "Where health, metrics and control are served.")
    public_url: Annotated[str | None, BeforeValidator(optional(values.page_url))] = _setting(
        None, "Where people reach the page, for links to it."
    )
    allow_origins: Annotated[Names, AfterValidator(values.origins)] = _setting(
        (), "Origins of web pages that may call the proxy."
    )
    upstream: Annotated[str | None, BeforeValidator(optional(values.url)), masked_url] = _setting(
        None, "One provider URL for all traffic."
    )
    providers: dict[str, ProviderSettings] = _setting({}, "Providers by name.")
    prices: dict[str, Price] = _setting({}, "Prices by model.")
    prices_url: Annotated[str | None, BeforeValidator(optional(values.exact_url)), masked_url] = _setting(
        None, "Refresh the list prices daily from this URL."
    )
    store: Annotated[str | None, BeforeValidator(optional(values.store)), masked_url] = _setting(
        None, "memory, a SQLite file or a redis:// URL; by default a file in the state folder."
    )
    retention: Annotated[TimeLimit, AfterValidator(values.above_zero)] = _setting(
        "7d", "Forget runs this long after their last turn."
    )
    upstream_retries: Annotated[int, BeforeValidator(lambda value: or_off(values.count)(value) or 0)] = _setting(
        1, "Further tries when no byte of an answer came."
    )
    refusal_status: Annotated[int | None, BeforeValidator(optional(values.error_status))] = _setting(
        None, "HTTP status of a refusal; by default the one that suits each API."
    )
    unmetered: Annotated[Literal["refuse", "pass"], BeforeValidator(choice("refuse", "pass"))] = _setting(
        "refuse", "refuse or pass routes whose text cannot be counted."
    )
    max_request_bytes: Annotated[int | None, BeforeValidator(or_off(values.size))] = _setting(
        "64MiB", "Largest turn request, after decompression."
    )
    admin_token: Secret = _setting(None, "Bearer token for control; by default generated into the state folder.")
    client_token: Secret = _setting(None, "Token that agents must send as their API key.")

    @field_validator("prices", "teams", mode="before")
    @classmethod
    def _empty_is_no_entries(cls, given: object) -> object:
        return optional(lambda entries: entries)(given) or {}

    @field_validator("providers", mode="before")
    @classmethod
    def _merge_over_public_providers(cls, given: object) -> object:
        given = cls._empty_is_no_entries(given)
        if not isinstance(given, dict):
            return given
        merged: dict[str, object] = {
            name: ProviderSettings.model_construct(set(), url=url) for name, url in PUBLIC_URLS.items()
        }
        for name, entry in given.items():
            public = {"url": PUBLIC_URLS[name]} if name in PUBLIC_URLS else {}
            if public and str(entry).strip().lower() in ("off", "false"):
                del merged[name]
            else:
                merged[values.identifier(name)] = public | entry if isinstance(entry, dict) else entry
        return merged

    @field_serializer("providers", mode="wrap", when_used="json")
    def _with_those_turned_off(self, providers: object, usual: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return dict.fromkeys(PUBLIC_URLS, "off") | dict(usual(providers))

    @model_validator(mode="after")
    def _teams_fit_together(self) -> Self:
        if self.team and self.team not in self.teams:
            raise ValueError(f"team: there is no {self.team} under teams")
        sources: dict[tuple[str | None, str | None], str] = {}
        for name, team in self.teams.items():
            if (parent := name.rpartition(".")[0]) and parent not in self.teams:
                raise ValueError(f"teams.{name}: a kind of job needs its team, and there is no {parent} under teams")
            if any(source := (team.token_env, team.token_file)) and (first := sources.setdefault(source, name)) != name:
                raise ValueError(
                    f"teams.{name}: its token is the same as that of teams.{first}; give each team its own"
                )
        return self

    @field_serializer("teams", when_used="json")
    def _only_own_keys(self, teams: dict[str, Team]) -> dict[str, Any]:
        """A default that was written out would beat what the team inherits."""
        return {name: team.model_dump(mode="json", exclude_unset=True) for name, team in teams.items()}


SECRETS = ("admin_token", "client_token", "webhook_secret")
NEVER_EMPTY = (*SECRETS, "api_key_env", "api_key_file", "token_env", "token_file", "force_session", "force_run")
FILE_ONLY = ("budgets", "providers", "prices", "teams")
