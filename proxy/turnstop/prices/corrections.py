"""What the providers' own pages say, and genai-prices does not. A rule goes once the list has it."""

import re
from collections.abc import Collection

from turnstop.prices.families import parse_name
from turnstop.prices.listed import Entry
from turnstop.prices.tariff import Tariff

_PINNED_REGION = 1.1  # Anthropic's pricing page: on all tokens, from Claude 4.5 on
_BEDROCK_TIERS = {"priority": 1.75, "flex": 0.5}  # Bedrock's pricing page
_ONE_SEARCH_FEE = re.compile(r"(?:google/)?gemini-(?:live-)?[12]\.")  # Gemini's guide to grounding
_VERTEX_REGION = re.compile(r"https://(?:[a-z0-9-]+-aiplatform|aiplatform\.[a-z]+\.rep)\.googleapis\.com")


def corrected(tariff: Tariff, entry: Entry | None, hosts: Collection[str], tier: str, region: str) -> Tariff:
    """These hold for an entry of `prices` too. `hosts` are ids in the list."""
    if entry and _ONE_SEARCH_FEE.match(entry.model.id):
        tariff = tariff._replace(search=0, searched=tariff.search)
    if "aws" in hosts and tier in _BEDROCK_TIERS:
        tariff = tariff.with_tokens_times(_BEDROCK_TIERS[tier])
    return tariff.with_tokens_times(_PINNED_REGION) if region == "us" and "aws" not in hosts else tariff


def at_endpoint(tariff: Tariff, entry: Entry, url: str) -> Tariff:
    """The list has regional rates for Bedrock, but only global ones for Vertex."""
    family, version = parse_name(entry.model.id)
    regional = "claude" in family and version >= (4, 5) and _VERTEX_REGION.match(url)
    return tariff.with_tokens_times(_PINNED_REGION) if regional else tariff
