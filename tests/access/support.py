"""A proxy that holds a key, two teams with tokens, and made-up logins."""

import base64
import json

from turnstop.settings.schema import PUBLIC_URLS

HELD = "held-secret"
CLAUDE_LOGIN = "sk-ant-oat01-made-up"


def bearer(token):
    return {"authorization": f"Bearer {token}"}


def jwt(claims):
    parts = (base64.urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=") for part in ({"alg": "none"}, claims))
    return f"{b'.'.join(parts).decode()}.c2ln"


CHATGPT_CLAIMS = {"chatgpt_account_id": "account-1", "chatgpt_plan_type": "plus", "chatgpt_user_id": "user-1"}
CHATGPT_LOGIN = jwt({"exp": 4_000_000_000, "https://api.openai.com/auth": CHATGPT_CLAIMS})


def secret_file(folder, name, secret):
    (folder / name).write_text(secret)
    return str(folder / name)


def holding(url, folder):
    """Every default provider at `url`, with a held key."""
    return {name: {"url": url, "api_key_file": secret_file(folder, "held", HELD)} for name in PUBLIC_URLS}


def teams_in(folder, *names):
    """The token of each is NAME-token."""
    return {name: {"token_file": secret_file(folder, name, f"{name}-token")} for name in names}


async def issue(rig, **wanted):
    return await rig.control("POST", "/keys", json=wanted)


def count_transactions(rig, monkeypatch):
    """Gives a list that gains an entry for each one that a request causes."""
    transactions, counted = rig.proxy.runtime.transactions, []
    commit = transactions.commit

    def counting(rule, *arguments, **options):
        if "control" not in getattr(rule, "__module__", "") and "lease" not in repr(rule):  # periodic work
            counted.append(rule)
        return commit(rule, *arguments, **options)

    monkeypatch.setattr(transactions, "commit", counting)
    return counted
