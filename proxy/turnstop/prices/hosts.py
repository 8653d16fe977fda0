"""Whose prices hold for a request. That is often not the host in the URL, which may be a gateway or a private one."""

import ipaddress
import re
from functools import lru_cache
from urllib.parse import urlsplit

from turnstop.model import BEDROCK_HOST, FREE_HOST

OLLAMA_CLOUD = "https://ollama.com"
_TIER = "/?tier="
_OLLAMA_PORT = 11434
_CLOUD_MODEL = re.compile(r":(?:.*-)?cloud$", re.IGNORECASE)
_BEDROCK_MODEL = re.compile(r"(?:^|/)(?:[a-z-]+\.)?anthropic\.claude")
_CLAUDE_ON_VERTEX = re.compile(r"/locations/([a-z0-9-]+)/publishers/anthropic/")
_LOCAL_NAME = re.compile(r"^[^.]*$|\.(?:localhost|local|internal|lan|svc|home\.arpa|ts\.net)$")


@lru_cache(maxsize=512)
def price_url(of_api: str, provider: str, base: str, path: str, model: str, tier: str = "") -> str:
    """`of_api` is the host that the format belongs to, if it has one. `tier` is the one that Bedrock was asked for."""
    url = urlsplit(base)
    host = url.hostname or ""
    if of_api == FREE_HOST or provider == "ollama" or url.port == _OLLAMA_PORT:
        return OLLAMA_CLOUD if is_cloud_model(model) else FREE_HOST if _is_local(host) else base
    if of_api == BEDROCK_HOST or "bedrock-mantle" in host or _BEDROCK_MODEL.search(model):
        return BEDROCK_HOST + (tier and _TIER + tier)
    if place := _CLAUDE_ON_VERTEX.search(url.path + path):
        return f"https://{place[1]}-aiplatform.googleapis.com".replace("//global-", "//")
    return base


def tier_asked(url: str) -> str:
    """It holds unless the reply names another."""
    return url.partition(_TIER)[2]


def is_cloud_model(model: str) -> bool:
    """Whether a local Ollama hands it to Ollama's cloud."""
    return bool(_CLOUD_MODEL.search(model))


def _is_local(host: str) -> bool:
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return bool(_LOCAL_NAME.search(host))
