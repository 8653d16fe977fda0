from turnstop.server.app import App
from turnstop.settings.schema import Settings


def proxy_for(upstream, events, **settings):
    """A proxy on a free port, with nothing on disk, which appends what it reports to `events`."""
    fixed = {"listen": "127.0.0.1:0", "upstream": upstream, "store": "memory"}
    return App(Settings.model_validate(fixed | settings), sinks=[events.append], admin=False)
