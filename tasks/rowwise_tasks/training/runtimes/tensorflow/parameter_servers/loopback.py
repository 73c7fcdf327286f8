"""Restricts a TensorFlow server to the loopback interface.

By default it listens on every interface, whatever its address, and runs any graph that it is sent.
"""

import ipaddress
import socket
from contextlib import suppress
from typing import Any

import psutil

from rowwise_tasks.config import host_and_port
from rowwise_tasks.errors import Refusal


def confine(address: str) -> None:
    """Bind this process's server to loopback, and close any outside connection that came first.

    Call it once the server listens. A server whose address is not a loopback one is left as it is.
    """
    host, port = host_and_port(address)
    if not _is_loopback(host):
        return
    for listener in _sockets(port):
        if listener.status == psutil.CONN_LISTEN:
            with socket.fromfd(listener.fd, listener.family, listener.type) as same:
                try:
                    same.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
                except (AttributeError, OSError) as error:
                    raise Refusal(
                        f"TensorFlow's server cannot be kept to loopback ({error}), which needs "
                        "Linux 5.7 or later. Set ROWWISE_CLUSTER to addresses on a private network."
                    ) from None
    for early in _sockets(port):
        if early.raddr and not _is_loopback(early.raddr.ip):
            with suppress(OSError), socket.fromfd(early.fd, early.family, early.type) as same:
                same.shutdown(socket.SHUT_RDWR)


def _sockets(port: int) -> list[Any]:
    return [each for each in psutil.Process().net_connections("tcp") if each.laddr.port == port]


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback
    return host == "localhost"
