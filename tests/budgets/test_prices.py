"""Which price holds for a usage, and which rates a request can incur."""

import random
from datetime import UTC, datetime
from importlib.metadata import version

import genai_prices
import pytest
from genai_prices.data import providers

from turnstop.model import Usage
from turnstop.prices import Prices, listed
from turnstop.settings.schema import Price

WHEN = datetime(2026, 12, 27, 12, tzinfo=UTC)
NOW, HOST = WHEN.timestamp(), "http://127.0.0.1:1"
AZURE, OPENROUTER = "https://mine.openai.azure.com", "https://openrouter.ai/api/v1"
PLAIN = Usage(1000, 1000)


def prices(**own):
    return Prices({model: Price(input=rates[0], output=rates[1]) for model, rates in own.items()})


def dollars(book, served, asked=None, usage=PLAIN, url=HOST):
    priced = book.charge([usage], served, asked or served, url, NOW)
    return priced and pytest.approx(priced.cost / 1e9)


def test_the_date_of_the_bundled_prices_is_that_of_the_locked_release():
    assert version("genai-prices") == listed.BUNDLED_VERSION


@pytest.mark.parametrize("maker", ["anthropic", "openai", "google"])
def test_the_arithmetic_agrees_with_the_librarys_and_stays_under_the_dearest_rates(maker):
    chance, book, compared = random.Random(1), prices(), 0
    provider = next(provider for provider in providers if provider.id == maker)
    for model in provider.models:
        if listed.in_force.find(model.id, HOST) != listed.Entry(model):
            continue
        for tier, speed in [("", ""), ("priority", ""), ("flex", ""), ("", "fast")]:
            part = [chance.randrange(1000) for _ in range(8)]
            hour = part[0] if model.get_prices(WHEN).cache_write_1h_mtok else 0
            usage = Usage(
                chance.choice([20_000, 200_000, 200_001, 900_000]), 5000, 3000, 2000, hour,
                input_audio=1000 + part[1], cache_read_audio=part[2], input_image=part[3], output_audio=part[4],
                output_image=part[5], searches=part[6], tier=tier, speed=speed,
            )  # fmt: skip
            per_prompt = maker == "google" and any(old in model.id for old in ("-1.5", "-2.0", "-2.5"))
            makes = "video" if model.get_prices(WHEN).output_video_mtok else "image"  # a usage has one count for both
            theirs = genai_prices.Usage(
                input_tokens=usage.prompt, output_tokens=5000, cache_read_tokens=3000, cache_write_tokens=2000,
                cache_write_1h_tokens=hour, input_audio_tokens=usage.input_audio, cache_audio_read_tokens=part[2],
                input_image_tokens=part[3], cache_image_read_tokens=0, output_audio_tokens=part[4],
                web_searches=1 if per_prompt else part[6], **{f"output_{makes}_tokens": part[5]},
            )  # fmt: skip
            price = model.get_prices(WHEN, {"service_tier": tier, "speed": speed})
            assert float(price.calc_price(theirs)["total_price"]) == dollars(book, model.id, usage=usage), model.id
            kinds = usage._replace(prompt=0, output=0)
            rates = book.rates(model.id, HOST, NOW, usage.prompt, kinds)
            charged = book.charge([usage._replace(searches=0)], model.id, model.id, HOST, NOW).cost
            assert charged <= rates.input * usage.prompt + rates.output * usage.output + 1, model.id
            compared += 1
    assert compared > 80


@pytest.mark.parametrize(
    ("model", "relative"),
    [
        ("claude-opus-5-9", "claude-opus-5-6"),
        ("claude-opus-6-20270301", "claude-opus-5-6"),
        ("anthropic/claude-opus-5.9", "claude-opus-5-6"),
        ("us.anthropic.claude-haiku-6-v1:0", "claude-haiku-5-5"),
        ("gpt-6.9-sol", "gpt-6.2-sol"),
        ("gpt-7-mini", "gpt-5.4-mini"),
        ("o5-mini", "o4-mini"),
        ("models/gemini-5-flash", "gemini-3.8-flash"),
    ],
)
def test_a_new_model_takes_its_familys_price(model, relative):
    book = prices()
    assert book.charge([PLAIN], model, model, HOST, NOW) == (book.charge([PLAIN], relative, "", HOST, NOW).cost, True)


@pytest.mark.parametrize(("model", "same"), [("gpt-5.2-2027-01-01", "gpt-5.2"), ("openai.gpt-5.5", "gpt-5.5")])
def test_another_name_of_a_listed_model_is_no_guess(model, same):
    book = prices()
    assert book.charge([PLAIN], model, model, HOST, NOW) == (book.charge([PLAIN], same, "", HOST, NOW).cost, False)


@pytest.mark.parametrize("model", ["home-made", "model-1", "llama3.2", "qwen3:8b", "gpt-7-nova", "claude", "7", ""])
def test_a_model_of_no_known_family_has_no_price(model):
    assert (dollars(prices(), model), prices().rates(model, HOST, NOW, 1, Usage(0, 0))) == (None, None)


@pytest.mark.parametrize(
    ("own", "asked", "served", "url", "cost"),
    [
        ({"free": (0, 0)}, "free", "gpt-4o", HOST, 0.0125),
        ({"free": (0, 0)}, "free", "weights.gguf", HOST, 0),
        ({"alias": (50, 50)}, "alias", "gpt-4o", HOST, 0.1),
        ({"gpt-5.5": (50, 50)}, "gpt-5.5", "gpt-4o", HOST, 0.0125),
        ({"gpt-4o": (1, 1)}, "gpt-4o", "gpt-4o-2024-08-06", HOST, 0.002),
        ({"gpt-4o": (1, 1)}, "free", "gpt-4o", HOST, 0.002),
        ({"deployment": (1, 1)}, "deployment", "gpt-4o-2024-08-06", AZURE, 0.002),
        ({}, "gpt-4o", "internal-name", HOST, 0.0125),
    ],
)
def test_the_model_that_served_sets_the_price(own, asked, served, url, cost):
    assert dollars(prices(**own), served, asked, url=url) == cost


def test_a_reported_cost_beats_all_but_an_own_price_of_the_model_that_served():
    usage, book = PLAIN._replace(reported_cost=0.5), prices(mine=(1, 1))
    assert [dollars(book, "gpt-4o", asked, usage) for asked in ("gpt-4o", "mine")] == [0.5, 0.5]
    assert dollars(book, "mine", usage=usage) == 0.002
    assert dollars(book, "gpt-4o", usage=PLAIN._replace(reported_cost=0.0)) == 0


def test_an_own_price_moves_with_the_tier_as_the_list_does():
    assert dollars(prices(**{"gpt-5.5": (1, 1)}), "gpt-5.5", usage=PLAIN._replace(tier="priority")) == 0.005


def test_each_part_pays_its_own_models_price():
    def with_advisor(model):
        return prices().charge([PLAIN, PLAIN._replace(model=model)], "claude-sonnet-4-5", "", HOST, NOW)

    assert with_advisor("claude-opus-5-5") == (42_000_000, False)
    assert with_advisor("claude-opus-5-9").guessed
    assert with_advisor("home-made") is None
    assert prices().rates("claude-sonnet-4-5", HOST, NOW, 1, Usage(0, 0, model="home-made")) is None


@pytest.mark.parametrize(
    ("model", "prompt", "kinds", "rates"),
    [
        ("claude-opus-5-5", 1000, None, (4, 20)),
        ("claude-opus-5-5", 1000, {"cache_write": 1}, (5, 20)),
        ("claude-opus-5-5", 1000, {"cache_write_1h": 1, "speed": "fast", "region": "us"}, (17.6, 44)),
        ("claude-haiku-4-5", 1000, {"model": "claude-opus-5-5"}, (5, 20)),
        ("gpt-5.5", 1000, {"tier": "flex"}, (5, 30)),
        ("gpt-6.3-astra", 272_000, {"cache_write_12h": 1}, (20, 40)),
        ("gpt-6.3-astra", 272_001, {"tier": "priority"}, (40, 120)),
        ("gpt-audio", 1000, {}, (2.5, 10)),
        ("gpt-audio", 1000, {"input_audio": 1, "output_audio": 1}, (32, 64)),
        ("gemini-3-pro-image", 1000, {}, (2, 120)),
    ],
)
def test_the_dearest_rates_of_a_request(model, prompt, kinds, rates):
    found = prices().rates(model, HOST, NOW, prompt, None if kinds is None else Usage(0, 0, **kinds))
    assert [rate / 1000 for rate in found] == pytest.approx(rates)


def test_a_host_is_known_to_report_costs_by_its_name():
    assert prices().rates("new/thing", OPENROUTER, NOW, 1, Usage(0, 0))
    assert Prices({}, {"openrouter": HOST}).rates("new/thing", HOST, NOW, 1)
    assert not Prices({}, {"local": HOST}).rates("new/thing", HOST, NOW, 1)


def test_a_host_that_reported_a_cost_is_remembered_with_its_dearest_token():
    book = prices()
    for cost in (0.2, 0.02):
        dollars(book, "thing", usage=PLAIN._replace(reported_cost=cost))
    assert Prices({}, earlier=book).rates("other", HOST, NOW, 1) == (100_000, 100_000)
    assert book.charge([PLAIN], "thing", "thing", HOST, NOW) == (200_000_000, True)  # a reply that broke off
    assert book.rates("thing", "http://127.0.0.1:2", NOW, 1) is None
