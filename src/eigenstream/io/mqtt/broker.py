"""Reaching an MQTT broker: its address, credentials, certificates and the first connection."""

import os
import re
import ssl
import time
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import unquote

from eigenstream.extras import require
from eigenstream.io.options import InputError, ReadOptions
from eigenstream.io.source import Notify

paho = require("paho.mqtt.client", "mqtt")

PASSWORD_VARIABLE = "EIGENSTREAM_MQTT_PASSWORD"
ANSWER_SECONDS = 10
#: The first and the longest wait before connecting again; it doubles in between.
BACK_OFF_SECONDS = (0.25, 30)

# urllib would take the wildcard "#" for the start of a fragment.
_URL = re.compile(
    r"(?i:mqtt(?P<tls>s?))://(?:(?P<user>[^/:]+)@)?(?P<host>[\w.-]+|\[[\w:.]+\])"
    r"(?::(?P<port>\d{1,5}))?/(?P<topic>.+)"
)


class Address(NamedTuple):
    """A topic on a broker."""

    url: str
    host: str
    port: int
    topic: str
    user: str | None
    tls: bool


def parse_address(url: str) -> Address:
    """Split ``mqtt[s]://[user@]host[:port]/topic``. Errors never repeat a URL that is wrong."""
    if re.search(r"://[^/]*:.*@", url):
        raise InputError(
            "The URL holds a password, which other users can see in the list of processes. "
            f"Write mqtt://user@host/topic and put the password in {PASSWORD_VARIABLE}."
        )
    parts = _URL.fullmatch(url)
    if not parts or not 0 < int(parts["port"] or 1) < 65536:
        raise InputError(
            "The URL is not of the form mqtt://[user@]host[:port]/topic, or mqtts:// for TLS. "
            "Download a file from any other kind of URL first."
        )
    tls = bool(parts["tls"])
    port = int(parts["port"] or (8883 if tls else 1883))
    user = parts["user"] and unquote(parts["user"])
    return Address(url, parts["host"].strip("[]"), port, parts["topic"], user, tls)


def make_client(address: Address, options: ReadOptions, notify: Notify, **settings: Any) -> Any:
    """An MQTT 5 client with its credentials, which verifies the broker's certificate."""
    client = paho.Client(paho.CallbackAPIVersion.VERSION2, protocol=paho.MQTTv5, **settings)
    if address.user:
        password = os.environ.get(PASSWORD_VARIABLE)
        client.username_pw_set(address.user, password)
        if password and not address.tls and address.host not in ("localhost", "127.0.0.1", "::1"):
            notify(f"{address.url}: the password travels unencrypted. Use mqtts:// if you can.")
    if address.tls:
        try:
            client.tls_set_context(ssl.create_default_context(cafile=options.ca_file))
        except OSError as error:
            raise InputError(
                f"--ca-file {options.ca_file} cannot be used: {error}. Give a PEM certificate."
            ) from None
    return client


def connect(client: Any, address: Address, is_ready: Callable[[], bool], **settings: Any) -> None:
    """Connect for the first time and run the client until ``is_ready``, or say why it failed."""
    refusals = []
    on_connect = client.on_connect

    def check(client: Any, data: Any, flags: Any, reason: Any, properties: Any) -> None:
        if reason.is_failure:
            refusals.append(str(reason))
        elif on_connect:
            on_connect(client, data, flags, reason, properties)

    client.on_connect = check
    try:
        client.connect(address.host, address.port, **settings)
    except ssl.SSLCertVerificationError as error:
        raise InputError(
            f"{address.url}: the broker's certificate is not trusted ({error.verify_message}). "
            "Use the host name that it was issued for, and --ca-file for a private authority."
        ) from None
    except (OSError, ValueError) as error:
        raise InputError(
            f"{address.url}: cannot connect to port {address.port} ({error}). Check the host, "
            "the port, and whether the broker speaks mqtt:// or mqtts:// there."
        ) from None
    deadline = time.monotonic() + ANSWER_SECONDS
    while not is_ready() and not refusals and time.monotonic() < deadline and not client.loop(0.1):
        pass
    client.on_connect = on_connect
    if refusals:
        raise InputError(
            f"{address.url}: the broker refused the connection ({refusals[0]}). It must speak "
            f"MQTT 5; give the user in the URL and the password in {PASSWORD_VARIABLE}."
        )
    if not is_ready():
        raise InputError(
            f"{address.url}: port {address.port} did not answer as an MQTT 5 broker. Check the "
            "port, and whether it needs mqtts://."
        )
