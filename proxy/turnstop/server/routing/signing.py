"""AWS signatures. A client's is made for the proxy's address and never holds upstream, so the proxy makes its own."""

import asyncio
import importlib.util
import os
import re
import time
from typing import TYPE_CHECKING

from multidict import CIMultiDict
from yarl import URL

from turnstop.errors import SetupError
from turnstop.server.http.errors import ProxyError

if TYPE_CHECKING:
    from botocore.credentials import Credentials, ReadOnlyCredentials

SIGNATURE_HEADERS = ("x-amz-date", "x-amz-security-token", "x-amz-content-sha256")  # beside Authorization
_SIGNED_WITH = re.compile(r"AWS4-\S+ +Credential=([^/]*)")
_REGION = r"[a-z]{2,4}(?:-[a-z]+)+-\d+"
_MANTLE = "bedrock-mantle"  # the host that serves Anthropic's and OpenAI's own routes
_REUSED_SECONDS = 60  # botocore renews credentials ten minutes or more before they expire
_LOOK_UP_SECONDS = 30


def access_key_id(authorization: str) -> str | None:
    """The id of the key that signed a request, or None if this header holds no AWS signature."""
    return found[1] if (found := _SIGNED_WITH.match(authorization)) else None


def aws_region() -> str:
    region = (os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "").strip()
    return region if re.fullmatch(_REGION, region) else ""


class AwsSigner:
    """Signs for Bedrock, with the credentials that any AWS tool would find in the proxy's place."""

    def __init__(self, provider: str, url: str) -> None:
        host = URL(url).host or ""
        in_host = re.search(rf"\.({_REGION})\.", host)
        self._service = _MANTLE if _MANTLE in host else "bedrock"
        self._provider, self._region = provider, in_host[1] if in_host else aws_region()
        if not self._region:
            raise SetupError(f"providers.{provider}.sign: set AWS_REGION to a region, such as us-east-1")
        if not importlib.util.find_spec("botocore"):
            raise SetupError(f"providers.{provider}.sign needs the extra `aws`: pip install 'turnstop[aws]'")
        self._source: Credentials | None = None
        self._look_up: asyncio.Future[ReadOnlyCredentials | str] | None = None
        self._good_until = 0.0

    async def signed(self, method: str, url: URL, headers: CIMultiDict[str], body: bytes) -> CIMultiDict[str]:
        """A copy of the headers, with a signature for exactly this URL and body."""
        credentials = await self._credentials()
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        covered = {name: value for name, value in headers.items() if name.lower().startswith("x-amz")}
        request = AWSRequest(method, str(url), covered, body)
        SigV4Auth(credentials, self._service, self._region).add_auth(request)
        signed = headers.copy()
        signed.update(request.headers.items())
        return signed

    async def _credentials(self) -> "ReadOnlyCredentials":
        """A look-up may run a program or ask a server, so it is made in a thread, and once for all who wait."""
        if not self._look_up or (self._look_up.done() and time.monotonic() > self._good_until):
            self._look_up = asyncio.get_running_loop().run_in_executor(None, self._find_credentials)
        if not (look_up := self._look_up).done():
            await asyncio.wait([look_up], timeout=_LOOK_UP_SECONDS)
        found = look_up.result() if look_up.done() else "the look-up takes too long"
        if isinstance(found, str):
            message = f"the provider '{self._provider}' has `sign: aws`, but the proxy has no AWS credentials ({found})"
            raise ProxyError(502, "provider_unreachable", message, {"x-should-retry": "false"})
        return found

    def _find_credentials(self) -> "ReadOnlyCredentials | str":
        """Or why there are none. That is never an error's own text, which may hold what a program printed."""
        from botocore.session import Session

        try:
            source, self._source = self._source or Session().get_credentials(), None
            if not source:
                return "none were found"
            credentials = source.get_frozen_credentials()
        except Exception as error:  # a profile may name any program or file
            return type(error).__name__
        self._source, self._good_until = source, time.monotonic() + _REUSED_SECONDS
        return credentials
