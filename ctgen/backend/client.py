"""JSON over HTTP to a model's server, with timeouts and retries. The key never reaches a message."""

import os
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter, Retry

from ctgen.errors import CtgenError

KEY = "CTGEN_API_KEY"
TIMEOUT = (5, 120)  # seconds to connect, and to answer
BUSY = (429, 502, 503, 504)
# Our requests change nothing on the server, so a POST may be repeated too.
RETRY = Retry(3, backoff_factor=0.5, status_forcelist=BUSY, allowed_methods=None, raise_on_status=False)


class Client:
    """`url` is the server's address, with or without its /v1."""

    def __init__(self, url: str) -> None:
        if "@" in urlsplit(url).netloc or "?" in url:
            raise CtgenError(f"give the server's address without a password or a query; put a key in {KEY}")
        self.root, self._key = url.rstrip("/").removesuffix("/v1"), os.environ.get(KEY, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise CtgenError(f"{KEY} holds a character that cannot be part of a key")
        self.session = requests.Session()
        for scheme in ("http://", "https://"):
            self.session.mount(scheme, HTTPAdapter(max_retries=RETRY))
        if self._key:
            self.session.headers["Authorization"] = f"Bearer {self._key}"

    def ask(self, path: str, body: dict[str, Any] | None = None) -> Any:
        """The answer to a GET, or to a POST of `body`."""
        try:
            reply = self.session.request(
                "POST" if body else "GET", self.root + path, json=body, timeout=TIMEOUT
            )
            if reply.ok:
                return reply.json()
            said = reply.text.replace(self._key, "***") if self._key else reply.text
            problem = f"answered {path} with status {reply.status_code}: {' '.join(said.split())[:200]}"
            if reply.status_code in (401, 403):
                problem = f"wants a valid key; set {KEY}"
        except requests.JSONDecodeError:
            problem = f"did not answer {path} with JSON"
        except requests.RequestException as error:
            problem = f"does not answer ({type(error).__name__})"
        raise CtgenError(f"the server at {self.root} {problem}")
