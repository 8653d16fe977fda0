"""Issue, find, list and revoke keys. A key's id is the start of its digest, so either finds its record."""

import hmac
from hashlib import sha256

from msgspec.structs import replace

from turnstop.limits.state.access import Key
from turnstop.limits.state.repository import Repository

PREFIX = "tsk_"
_PER_PAGE, _PAGES_AT_ONCE = 100, 20
_MAX_TOKENS = 20_000


def digest_of(secret: str) -> str:
    return sha256(secret.encode(errors="replace")).hexdigest()[:32]


def id_of(digest: str) -> str:
    return f"k-{digest[:16]}"


def find(repo: Repository, digest: str) -> Key | None:
    """The key that has this digest, if it is in force."""
    key = repo.key(id_of(digest))
    return key if key and hmac.compare_digest(key.digest, digest) and not key.has_expired(repo.now) else None


def issue(repo: Repository, wanted: Key) -> Key:
    """Doing this twice is harmless."""
    if issued := repo.key(wanted.id):
        return issued
    key = replace(wanted, number=repo.keys_issued() + 1)
    repo.save_keys_issued(key.number)
    repo.save_key(key)
    repo.save_key_page(key.number // _PER_PAGE, [*repo.key_page(key.number // _PER_PAGE), key.id])
    if key.role == "agent" and key.team not in (access := repo.access()).keyed_teams:
        repo.save_access(replace(access, keyed_teams=[*access.keyed_teams, key.team]))
    return key


def revoke(repo: Repository, key_id: str) -> Key | None:
    if key := repo.key(key_id):
        repo.delete_key(key)
        page = key.number // _PER_PAGE
        repo.save_key_page(page, [each for each in repo.key_page(page) if each != key_id])
    return key


def newest(repo: Repository, before: int | None, most: int) -> tuple[list[Key], int | None]:
    """Up to `most` keys with numbers below `before`, and the `before` that goes on if there may be more."""
    before = min(before or 2**63, repo.keys_issued() + 1)
    first = (before - 1) // _PER_PAGE
    last = max(0, first - _PAGES_AT_ONCE + 1)
    found: list[Key] = []
    for page in range(first, last - 1, -1):
        found += [key for key in repo.keys(repo.key_page(page)[::-1]) if key.number < before]
        if len(found) > most:
            return found[:most], found[most - 1].number
    return found, last * _PER_PAGE or None


def remember_tokens(repo: Repository, digests: frozenset[str]) -> None:
    """So that each is still known for ours, on every replica, once it has left the settings."""
    access = repo.access()
    if not digests <= set(access.tokens):
        earlier = [digest for digest in access.tokens if digest not in digests]
        repo.save_access(replace(access, tokens=[*earlier[-_MAX_TOKENS:], *sorted(digests)]))
