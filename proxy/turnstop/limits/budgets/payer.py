"""Who pays for a request, as far as a budget can be per it."""

from collections.abc import Sequence

from msgspec import Struct

from turnstop.settings.budgets import USER


class Payer(Struct, frozen=True, gc=False):
    user: str = ""
    labels: dict[str, str] = {}

    def value_for(self, per: Sequence[str]) -> str | None:
        """Which allowance of a budget is this payer's. None if it lacks a label, and so is not bound."""
        parts = []
        for name in per:
            if (part := self.user if name == USER else self.labels.get(name)) is None:
                return None
            parts.append(part)
        return joined(parts)


NOBODY = Payer()


def joined(parts: Sequence[str]) -> str:
    """Several values as one, with commas between. A comma within one is escaped, so that no two look alike."""
    if len(parts) == 1:
        return parts[0]
    return ",".join([part.replace("%", "%25").replace(",", "%2C") for part in parts])
