"""Whose key or login a request carries, where that shows. A credential must go to its own host alone."""

import base64
import re
from collections.abc import Mapping
from typing import NamedTuple

from yarl import URL

from turnstop.apis import lenient_json
from turnstop.settings.schema import PUBLIC_URLS


class Issuer(NamedTuple):
    credential: str  # as a message calls it
    provider: str  # a default provider, or the name that a message suggests
    url: str
    prefixes: tuple[str, ...] = ()
    subscription: bool = False  # a person's plan pays, so no held key may take its place
    domains: tuple[str, ...] = ()  # of its hosts, where it has several
    is_cloud: bool = False  # each customer has a host of their own, under any name

    def is_served_by(self, provider: str, url: str) -> bool:
        host = f".{URL(url).host}"
        return provider == self.provider or host.endswith((f".{URL(self.url).host}", *self.domains))

    def advice(self) -> str:
        entry = f'`providers: {{{self.provider}: {{url: "{self.url}"}}}}`'
        return f"Add {entry} to turnstop's settings, and put /p/{self.provider} in the base URL"


CHATGPT = Issuer("a ChatGPT login", "chatgpt", PUBLIC_URLS["chatgpt"], subscription=True)
CLAUDE = Issuer("a Claude subscription", "anthropic", PUBLIC_URLS["anthropic"], ("sk-ant-oat",), subscription=True)
CODE_ASSIST = Issuer("a Google login", "code-assist", "https://cloudcode-pa.googleapis.com", subscription=True)
VERTEX = Issuer("a route of Vertex AI", "vertex", "https://LOCATION-aiplatform.googleapis.com", is_cloud=True)
_AZURE = Issuer("an Azure key or login", "azure", "https://RESOURCE.openai.azure.com", is_cloud=True)
COPILOT = Issuer(
    "a GitHub login",
    "copilot",
    "https://api.githubcopilot.com",
    ("gho_", "ghu_", "ghp_", "ghs_", "github_pat_", "tid="),
    subscription=True,
    domains=(".githubcopilot.com", ".github.ai", ".ghe.com"),
)
# But for the first, these speak the default providers' formats on the same paths.
_BY_PREFIX = (
    CLAUDE,
    COPILOT,
    Issuer("an OpenRouter key", "openrouter", "https://openrouter.ai/api/v1", ("sk-or-",)),
    Issuer("a Groq key", "groq", "https://api.groq.com/openai/v1", ("gsk_",)),
    Issuer("an xAI key", "xai", "https://api.x.ai/v1", ("xai-",)),
    Issuer("a Perplexity key", "perplexity", "https://api.perplexity.ai", ("pplx-",)),
    Issuer(
        "a Hugging Face token",
        "huggingface",
        "https://router.huggingface.co/v1",
        ("hf_",),
        domains=(".huggingface.co", ".huggingface.cloud"),
    ),
    Issuer("an NVIDIA key", "nvidia", "https://integrate.api.nvidia.com/v1", ("nvapi-",), domains=(".nvidia.com",)),
    Issuer("a Fireworks key", "fireworks", "https://api.fireworks.ai/inference/v1", ("fw_",)),
    Issuer("a Cerebras key", "cerebras", "https://api.cerebras.ai/v1", ("csk-",)),
    Issuer("a Together key", "together", "https://api.together.xyz/v1", ("tgp_",), domains=(".together.ai",)),
    Issuer("a Vercel key", "vercel", "https://ai-gateway.vercel.sh/v1", ("vck_",)),
)
_PREFIXES = tuple(prefix for issuer in _BY_PREFIX for prefix in issuer.prefixes)
_BY_PATH = (
    (re.compile(r"/v\d+internal[:/]"), CODE_ASSIST),
    (re.compile(r"(/v1(beta1)?)?/(projects/[^/]+/locations|publishers)/"), VERTEX),
    (re.compile(r"/openai/deployments/"), _AZURE._replace(credential="a route of Azure OpenAI")),
)
_LOCATION = re.compile(r"/locations/(?:(us|eu)|([a-z]+-[a-z]+\d+))/")
_MICROSOFT = ("https://sts.windows.net/", "https://login.microsoftonline.com/")


def keys_in(query: str, headers: Mapping[str, str]) -> list[str]:
    """Wherever a request may carry one."""
    in_query = ("&" + query).partition("&key=")[2]
    bearer = headers.get("authorization", "").rpartition(" ")[2]
    return [key for key in (bearer, headers.get("x-api-key"), headers.get("x-goog-api-key"), in_query) if key]


def issuer_of(query: str, headers: Mapping[str, str]) -> Issuer | None:
    """None for a default provider's API key, and for anything that is not known."""
    for key in keys_in(query, headers):
        if key.startswith(_PREFIXES):
            return next(issuer for issuer in _BY_PREFIX if key.startswith(issuer.prefixes))
        if "chatgpt-account-id" in headers and not key.startswith(("sk-", "tsk_")):
            return CHATGPT
        if key[52:58] == "JQQJ99":  # Microsoft marks its keys
            return _AZURE
        if key.startswith("eyJ") and (issuer := _signer_of(key)):
            return issuer
    if "copilot-integration-id" in headers:
        return COPILOT
    return _AZURE if "api-key" in headers else None


def host_of(path: str) -> Issuer | None:
    """For a path that only one cloud has."""
    return next((issuer for pattern, issuer in _BY_PATH if pattern.match(path)), None)


def vertex_host(path: str) -> str:
    """Vertex AI has a host for each location, and one client may use several."""
    area, region = found.groups() if (found := _LOCATION.search(path)) else (None, None)
    if area:
        return f"https://aiplatform.{area}.rep.googleapis.com"
    return VERTEX.url.replace("LOCATION-", f"{region}-" if region else "")


def _signer_of(jwt: str) -> Issuer | None:
    """By the token's own claims, which are not verified: they only choose where it may go."""
    try:
        claims = lenient_json.obj(lenient_json.parse(base64.urlsafe_b64decode(jwt.split(".")[1] + "==")))
    except (ValueError, IndexError):
        return None
    if lenient_json.obj(claims.get("https://api.openai.com/auth")).get("chatgpt_account_id"):
        return CHATGPT
    return _AZURE if lenient_json.text(claims.get("iss")).startswith(_MICROSOFT) else None
