"""Sends plain HTTP requests."""

import json
import ssl
import urllib.error
import urllib.request
from collections.abc import Mapping
from email.message import Message

from tests.harness.waiting import PATIENCE_S


def http(
    url: str,
    body: object = None,
    key: str | None = None,
    headers: Mapping[str, str] | None = None,
    context: ssl.SSLContext | None = None,
) -> tuple[int, Message, bytes]:
    """Returns the response's status, headers and body, even if the status is an error.

    With a `body` it sends a POST. Bytes go as they are, and any other body as JSON.
    """
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    request = urllib.request.Request(url, data, dict(headers or {}))
    if key is not None:
        request.add_header("Authorization", f"Bearer {key}")
    try:
        response = urllib.request.urlopen(request, timeout=PATIENCE_S, context=context)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, response.headers, response.read()
