"""Settings as people type them, seen through `turnstop config`."""

import re

import pytest
from click.testing import CliRunner
from ruamel.yaml import YAML

from tests.support.needs import ROOT
from turnstop.cli.main import main
from turnstop.errors import SetupError
from turnstop.settings.schema import Settings


@pytest.fixture
def config(tmp_path):
    def run(*flags, file=None, **env):
        if file is not None:
            (tmp_path / "settings.yaml").write_bytes(file if isinstance(file, bytes) else file.encode())
            flags = ("--config", str(tmp_path / "settings.yaml"), *flags)
        result = CliRunner().invoke(main, ["config", *flags], env=env, catch_exceptions=False)
        result.shown = YAML(typ="safe").load(result.stdout)
        return result

    return run


def test_config_shows_the_defaults(config):
    expected = {"max_turns": 50, "max_total_tokens": 10**6, "max_duration": "10m", "max_cost_usd": None, "window": "1d"}
    expected |= {"max_consecutive_identical_tool_calls": 3, "listen": "127.0.0.1:8787", "max_request_bytes": 64 << 20}
    assert config().shown.items() >= expected.items()


def test_a_flag_beats_a_variable_the_file_the_preset_and_the_default(config):
    file = "preset: coding\nmax_turns: 1\nmax_total_tokens: 1\nmax_stale_turns: 1\n"
    shown = config("--max-turns", "3", file=file, TURNSTOP_MAX_TURNS="2", TURNSTOP_MAX_TOTAL_TOKENS="2").shown
    keys = ("max_turns", "max_total_tokens", "max_stale_turns", "session_max_turns", "upstream_retries")
    assert [shown[key] for key in keys] == [3, 2, 1, 2000, 1]


@pytest.mark.parametrize(
    ("key", "typed", "meant"),
    [
        *(("max_total_tokens", typed, 10**6) for typed in ("1000000", "1_000_000", "1M", "1000k", "1e6")),
        *(("max_turns", typed, None) for typed in ("off", "Off", "false", "null")),
        ("max_turns", "0", 0),
        ("max_turns", "010", 10),
        ("max_turns", str(2**64 - 1), 2**64 - 1),
        *(("max_duration", typed, "1m30s") for typed in ("90", "90s", "1m30s", "1.5m", '{"secs": 90, "nanos": 0}')),
        ("max_duration", "0.5", "0.5s"),
        ("max_duration", "1H30M", "1h30m"),
        ("max_duration", "500MS", "0.5s"),
        ("client_token", "off", None),
        ("max_cost_usd", "$2.50", 2.5),
        ("warn_at", "80%", 0.8),
        ("cut_in_flight", "false", False),
        ("ignore_tools", "wait, sleep_*", ["wait", "sleep_*"]),
        ("force_run", "007", "007"),
        ("listen", "0.0.0.0:80", "0.0.0.0:80"),
        ("preset", "Coding", "coding"),
        ("mode", "OBSERVE", "observe"),
        ("unmetered", "Pass", "pass"),
        ("window", "Month", "month"),
        ("notes", "FALSE", False),
    ],
)
def test_a_value_means_the_same_in_a_flag_a_variable_and_a_file(config, key, typed, meant):
    ways = [
        config(f"--{key.replace('_', '-')}", typed),
        config(**{f"TURNSTOP_{key.upper()}": typed}),
        config(file=f"{key}: {typed}"),
    ]
    assert [way.shown[key] for way in ways] == [meant] * 3


@pytest.mark.parametrize(
    "file",
    [
        b"\xef\xbb\xbf# Ours\r\n\r\nmax_turns: 7  # enough\r\n\r\n",
        "max_turns: 7\r\n".encode("utf-16"),
        b"---\nmax_turns: '7'",
        b'{\n\t"max_turns": 7,\n\t"max_cost_usd": null\n}',
        b"max_turns: 7\nproviders:\nprices:\nignore_tools:\n",
    ],
    ids=range(5),
)
def test_a_file_gives_the_same_settings_however_it_is_saved(config, file):
    assert config(file=file).shown == config("--max-turns", "7").shown


@pytest.mark.parametrize(
    ("file", "said"),
    [
        ("max_turn: 3", "'max_turn'.*'max_turns'"),
        ("providers: {a: {ulr: x}}", "'providers.a.ulr'.*'url'"),
        *((f"max_turns: {typed}", "max_turns") for typed in ("-1", "1.5", "true", "many", "[1]", 2**64)),
        *((f"max_duration: {typed}", "max_duration") for typed in ("-1", "10x", ".inf", "nan")),
        ("mode: watch", "mode"),
        ("window: 0", "window"),
        ("window: 1e-9", "window"),
        *((f"{key}: {typed}", f"{key}: .*months") for key, typed in [("window", "1M"), ("retention", "3 M")]),
        ("teams: {a: {window: 1M15d}}", "teams.a.window: .*months"),
        ("max_cost_usd: 1e99k", "max_cost_usd: .*up to"),
        ("max_duration: 1e99d", "max_duration: .*up to"),
        *((f"{key}: #SECRET", f"{key} has no value") for key in ("client_token", "admin_token", "webhook_secret")),
        ("client_token: &SECRET", "client_token has no value"),
        ("client_token: ' '", "client_token: it is empty"),
        ("client_token: ${TOKEN}", "client_token: .*does not expand"),
        ("teams:\n  a:\n    token_env:\n", "line 3: token_env has no value"),
        ("teams: {a: {token_file: ''}}", "teams.a.token_file: it is empty"),
        ("providers: {openai: {api_key_env: ''}}", "providers.openai.api_key_env: it is empty"),
        ("prices: {m: {input: 3e-6, output: 15}}", "prices.m.input: .*per million"),
        ("prices: {m: {input: 3, output: 15, cache_read: 0.0000003}}", "prices.m.cache_read: .*per million"),
        ("warn_at: 80", "warn_at"),
        ("refusal_status: 200", "refusal_status"),
        ("upstream: localhost:8000", "upstream"),
        ("listen: here", "listen"),
        ("force_run: a/b", "force_run"),
        ("force_run: #12", "force_run has no value"),
        ("store: postgres://db", "store"),
        ("store: valkey.default:6379", "store"),
        ("store: redis:/:SECRET@db:6379/0", "store"),
        ("store: redis://db/one", "store"),
        ("prices: {m: {input: 1}}", "prices.m.output"),
        ("prices: {m: 3}", "prices.m: expected input and output, such as"),
        ("preset: cooking", "preset: expected coding"),
        ("webhook_secret: whsec_a", "webhook_secret: expected whsec_"),
        ("teams: {a: {max_turn: 3}}", "'teams.a.max_turn'.*'max_turns'"),
        ("teams: {a: {listen: 1}}", "'teams.a.listen'.*only at the top level"),
        ("teams: {a: {token: SECRET}}", "'teams.a.token'.*'token_(env|file)'"),
        ("teams: {a: {mode: watch}}", "teams.a.mode: expected enforce or observe"),
        ("teams: {a: 3}", "teams.a: expected `key: value`"),
        ("teams: [a, b]", "teams: expected `key: value`"),
        ("teams: {a.b: }", "teams.a.b: .* no a under teams"),
        ("teams: {a: , a.b.c: }", "teams.a.b.c: .* no a.b under teams"),
        *((f"teams: {{a: , '{name}': }}", f"teams.{name}: expected TEAM") for name in ("a~b", "a b", "a.", "a..b", "")),
        ("teams: {a: {token_env: T}, b: {token_env: T}}", "teams.b: .*teams.a"),
        ("teams: {a: {token_env: T, token_file: t}}", "teams.a: .*not both"),
        ("teams: {a: }\nteam: b", "team: there is no b"),
        ("max_turns: 1\nmax_turns: 2", "line 2.*max_turns"),
        ("max_turns: [", "line 1"),
        ("- max_turns", "key: value"),
        (b"\xff\x00\xfe", "not YAML"),
    ],
)
def test_a_bad_file_ends_with_status_2_and_names_the_cause(config, file, said):
    result = config(file=file)
    assert (result.exit_code, result.stdout) == (2, "")
    assert re.search(said, result.stderr)


@pytest.mark.parametrize("key", ["client_token", "admin_token", "webhook_secret"])
def test_a_secret_is_never_empty_in_a_flag_or_a_variable(config, key):
    for result in (config(f"--{key.replace('_', '-')}", ""), config(**{f"TURNSTOP_{key.upper()}": ""})):
        assert (result.exit_code, f"{key}: it is empty" in result.stderr) == (2, True)


def test_the_cheapest_real_prices_and_free_models_are_taken(config):
    assert config(file="prices: {m: {input: 0.01, output: 0, cache_read: 0.002}}").exit_code == 0


@pytest.mark.parametrize("key", ["client_token", "admin_token"])
async def test_the_mask_that_config_prints_is_no_token(start, key):
    with pytest.raises(SetupError, match=f"{key}: put the real value"):
        await start(**{key: "***"})


@pytest.mark.parametrize("key", ["max_cost_usd", "max_duration", "warn_at"])
async def test_a_runs_own_limit_is_refused_or_can_be_read_back(start, key):
    rig = await start()
    for typed, status in (("1e99k", 400), ("1e99d", 400), (1e300, 400), ("0." + "0" * 29 + "1e-99", 200)):
        assert (await rig.admin("PUT", "/runs/job", json={key: typed})).status == status


def test_an_empty_flag_does_not_lift_a_limit(config):
    assert config("--max-cost-usd", "").exit_code == 2


def test_a_misspelt_variable_gives_a_warning(config):
    assert "did you mean TURNSTOP_MAX_TURNS" in config(TURNSTOP_MAX_TURN="3", TURNSTOP_PORT="tcp://x").stderr


def test_secrets_are_not_shown(config):
    flags = ["--admin-token", "SECRET", "--client-token", "SECRET", "--store", "redis://me:SECRET@db:6379/0"]
    assert "SECRET" not in config(*flags, "--upstream", "https://host.test/v1?key=SECRET").output
    assert "SECRET" not in config(file="admin_token: two SECRET words\nupstream: ftp://SECRET").output


def test_what_is_printed_reads_back_the_same(config):
    printed = config(
        "--preset", "coding", "--warn-at", "0.8", "--max-cost-usd", "0.00001", file="prices: {m: {input: 1, output: 2}}"
    ).stdout
    assert config(file=printed).stdout == printed


def test_a_preset_takes_effect_in_any_letter_case(config):
    assert config("--preset", "CODING").shown == config("--preset", "coding").shown


def test_teams_are_shown_with_their_own_keys_alone_and_read_back_the_same(config):
    file = """
    webhook_url: https://host.test/SECRET
    teams:
      search: {token_env: TOKEN, preset: Coding, max_turns: off, max_duration: 90, webhook_secret: whsec_SECRETAA}
      search.nightly:
    """
    result = config(file=file, TOKEN="SECRET")
    own = {
        "token_env": "TOKEN",
        "preset": "coding",
        "max_turns": None,
        "max_duration": "1m30s",
        "webhook_secret": "***",
    }
    assert result.shown["teams"] == {"search": own, "search.nightly": {}}
    assert "SECRET" not in result.output
    assert config(file=result.stdout).stdout == result.stdout


def test_config_finds_a_shared_token_and_needs_no_token(config):
    file = "teams: {a: {token_env: A}, b: {token_env: B}}"
    assert config(file=file).exit_code == 0
    assert "teams.b: its token is the same as that of teams.a" in config(file=file, A="same", B="same").stderr


def test_the_example_and_the_manual_have_every_key(config):
    example = (ROOT / "config/turnstop.yaml").read_text()
    assert config(file=example).shown == config().shown
    uncommented = "\n".join(re.findall(r"^# ( *[a-z_-]+:(?: .*)?)$", example, re.MULTILINE))
    assert config(file=uncommented).exit_code == 0
    assert YAML(typ="safe").load(uncommented).keys() == Settings.model_fields.keys()
    manual = (ROOT / "docs/reference.md").read_text()
    assert [key for key in Settings.model_fields if f"`{key}`" not in manual] == []
