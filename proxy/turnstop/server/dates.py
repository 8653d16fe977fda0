"""The rules count in seconds since 1970. The control API and the report of `exec` give dates."""

from datetime import UTC, datetime

import msgspec

from turnstop.limits.views import View


def dated(view: View) -> View:
    if "started_at" not in view:
        return view
    return view | {"started_at": msgspec.to_builtins(datetime.fromtimestamp(view["started_at"], UTC))}
