"""The user and the labels that a request names."""

from urllib.parse import quote, unquote

from multidict import MultiMapping

from turnstop.apis.document import Document
from turnstop.apis.lenient_json import Object
from turnstop.limits.budgets.payer import NOBODY, Payer
from turnstop.server.http.errors import ProxyError
from turnstop.settings.budgets import MAX_LABELS, label, payer_value

USER_HEADER, LABELS_HEADER = "x-turnstop-user", "x-turnstop-labels"


def read_payer(headers: MultiMapping[str], given: Payer = NOBODY) -> Payer:
    """`given` is that of the request's key, or of `exec`. It wins, since the agent cannot change it."""
    if USER_HEADER not in headers and LABELS_HEADER not in headers:
        return given
    user = given.user or _user(USER_HEADER, headers.get(USER_HEADER, ""))
    try:
        return Payer(user, _labels(",".join(headers.getall(LABELS_HEADER, ()))) | given.labels)
    except ValueError as error:
        raise ProxyError(400, "invalid_label", f"{LABELS_HEADER}: {error}") from None


def payer_headers(payer: Payer) -> dict[str, str]:
    labels = ",".join(f"{name}={quote(value, safe='')}" for name, value in payer.labels.items())
    return {name: value for name, value in ((USER_HEADER, payer.user), (LABELS_HEADER, labels)) if value}


def user_in(document: Document | Object) -> str:
    """The end user whom an application names to the provider."""
    for field in ("safety_identifier", "user", "metadata.user_id"):
        key, _, inner = field.partition(".")
        named = document.get(key)
        if inner:
            named = named.get(inner) if isinstance(named, dict) else None
        if isinstance(named, str | int) and (user := _user(field, named)):
            return user
    return ""


def _user(place: str, given: object) -> str:
    try:
        return payer_value(given)
    except ValueError as error:
        raise ProxyError(400, "invalid_user", f"{place}: {error}") from None


def _labels(header: str) -> dict[str, str]:
    """W3C baggage, whose properties mean nothing here. A label with no value is left out, as an unset variable is."""
    members = [member.partition(";")[0] for member in header.split(",") if member.strip()]
    if len(members) > MAX_LABELS:
        raise ValueError(f"there are more than {MAX_LABELS} labels")
    labels = dict(label(unquote(member)) for member in members)
    return {name: value for name, value in labels.items() if value}
