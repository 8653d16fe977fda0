"""How this process reaches other hosts."""

import contextlib
import functools
import os
import ssl
import urllib.request

from yarl import URL

# Where people name their company's authority for an agent. It is trusted beside the usual ones, as the agents do.
_EXTRA_AUTHORITIES = ("NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE")
CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", *_EXTRA_AUTHORITIES)


@functools.cache
def trusted() -> ssl.SSLContext | bool:
    """For aiohttp's `ssl`, where True is its own context."""
    if not (extra := [os.environ[name] for name in _EXTRA_AUTHORITIES if os.environ.get(name)]):
        return True
    context = ssl.create_default_context()
    context.set_alpn_protocols(["http/1.1"])
    for file in extra:
        with contextlib.suppress(OSError):  # Node goes on without a file that it cannot read
            context.load_verify_locations(file)
    return context


def proxy_for(url: URL) -> str | None:
    """The forward proxy that HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY choose."""
    if urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    proxies = urllib.request.getproxies_environment()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return proxy if not proxy or "://" in proxy else f"http://{proxy}"
