"""What the two OpenAI formats share."""

import re
from urllib.parse import quote

from turnstop.apis.base import Api
from turnstop.apis.document import Document
from turnstop.apis.lenient_json import Object

_DEPLOYMENT = re.compile(r"(?<=/deployments/)[^/]+", re.IGNORECASE)


class OpenAiApi(Api):
    provider = "openai"

    def error(self, status: int, code: str, message: str) -> Object:
        kind = "server_error" if status >= 500 else "invalid_request_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}

    def pin_model(self, document: Document, path: str, model: str) -> str:
        """Set the deployment in the path too, since Azure ignores the model in the body."""
        return _DEPLOYMENT.sub(quote(model, safe=""), super().pin_model(document, path, model))
