"""The page on the admin listener. Its files hold no data, so they need no token; what it shows comes from the API."""

from functools import partial
from pathlib import Path

from aiohttp import web

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_FILES = {
    "/" if file.name == "index.html" else f"/static/{file.name}": file
    for file in Path(__file__).with_name("static").iterdir()
    if file.suffix in _TYPES
}
PATHS = frozenset(_FILES)

_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",  # the browser refuses to parse any string as markup
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",  # so that an upgrade never mixes old modules with new
}


def add_page(app: web.Application) -> None:
    app.add_routes(web.get(path, partial(_serve, file)) for path, file in _FILES.items())


async def _serve(file: Path, request: web.Request) -> web.FileResponse:
    return web.FileResponse(file, headers=_HEADERS | {"Content-Type": f"{_TYPES[file.suffix]}; charset=utf-8"})
