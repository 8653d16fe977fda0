"""The fewest tokens that a model's provider caches, from the providers' guides."""

from turnstop.prices.families import parse_name

_USUAL = 1024
_OPUS: dict[tuple[int, ...], int] = {(4, 5): 4096, (4, 6): 4096, (4, 7): 2048}


def least_cached(model: str) -> int:
    family, version = parse_name(model)
    if "gemini" in family:
        return 4096 if version >= (3,) else 2048
    if "claude" not in family:
        return _USUAL
    if version >= (5, 5) or (version >= (5,) and "sonnet" not in family and "haiku" not in family):
        return 512
    if "haiku" in family:
        return 4096 if version >= (4, 5) else 2048
    return _OPUS.get(version, _USUAL) if "opus" in family else _USUAL
