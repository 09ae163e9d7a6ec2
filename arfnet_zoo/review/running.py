"""Serving a review until its model is saved."""

import secrets
import socket
import threading
from contextlib import suppress

from arfnet_zoo.review.app import create_app
from arfnet_zoo.review.loop import Review
from arfnet_zoo.serve.listening import Server, url_of
from arfnet_zoo.system.progress import log

# Time for the page to fetch the verdict. A tab in the background may ask only once a minute.
_LINGER_SECONDS = 65


def conduct(review: Review, listener: socket.socket) -> None:
    """The slow steps run in the caller's thread, where Ctrl-C can stop them."""
    token, delivered = secrets.token_urlsafe(24), threading.Event()
    server = Server(create_app(review, token, delivered), listener)
    with server.in_thread():
        # A browser sends a fragment to no server, and a cookie to every port of this machine.
        log.info("Open this link in a browser: %s/#%s", url_of(listener), token)
        while not review.work(0.5):  # On Windows, Ctrl-C cannot interrupt an endless wait.
            pass
        with suppress(KeyboardInterrupt):
            delivered.wait(_LINGER_SECONDS)
