"""Google's routes name the model in the path: `…/models/MODEL:method`."""

import re
from urllib.parse import quote, unquote

_MODEL = re.compile(r"/(?:models|tunedModels|endpoints)/((?:(?!/models/).)+?)(?=(?::|%3A)[a-z]+/*$)", re.IGNORECASE)


def model_in(path: str) -> str:
    match = _MODEL.search(path)
    return unquote(match[1]) if match else ""


def with_model(path: str, model: str) -> str:
    return _MODEL.sub("/models/" + quote(model.removeprefix("models/"), safe="@"), path)
