"""The two kinds of HTTP answer besides plain text."""

from urllib.parse import quote

from aiohttp import web


def html(text: str, status: int = 200) -> web.Response:
    return web.Response(text=text, status=status, content_type="text/html")


def download(name: str, content: bytes) -> web.Response:
    """Never shown by the browser, whatever it holds."""
    headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}"}
    return web.Response(body=content, content_type="application/octet-stream", headers=headers)
