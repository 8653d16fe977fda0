"""`GET /status`, and `GET /turnstop/status` for an agent: what `turnstop status` shows."""

from functools import partial

from turnstop import __version__
from turnstop.limits import glance
from turnstop.limits.request import ExplicitIds
from turnstop.limits.views import View
from turnstop.server.runtime.services import Runtime


async def status(runtime: Runtime, ids: ExplicitIds, *, of_everyone: bool) -> View:
    """`of_everyone` adds what is not the caller's own."""
    settings, store = runtime.config.settings, runtime.transactions
    view: View = {"version": __version__, "mode": settings.mode, "today": None, "plans": []}
    view |= await store.run(partial(glance.at_prompt, ids=ids), writes=False)
    if of_everyone:
        wider = await store.run(glance.at_everyone, writes=False)
        view |= wider | {"held": view["held"] or wider["held"]}
        view |= {"listen": runtime.listen, "plans": runtime.client.plans.view(runtime.clock())}
    return view
