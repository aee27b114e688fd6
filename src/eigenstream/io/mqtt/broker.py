"""Reaching an MQTT broker: its address, credentials, certificates and protocol version."""

import os
import re
import socket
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
KEY_PASSWORD_VARIABLE = "EIGENSTREAM_MQTT_KEY_PASSWORD"
ANSWER_SECONDS = 10
#: Some 3.1.1 brokers misread an MQTT 5 greeting, and wait for the rest of it for ever.
_TRIAL_SECONDS = 3
#: The first and the longest wait before connecting again; it doubles in between.
BACK_OFF_SECONDS = (0.25, 30)

#: OpenSSL's codes for a certificate that lacks what RFC 5280 requires, as Python checks from 3.13.
_STRICT_ERRORS = range(78, 95)
_REISSUE = """Python 3.13 and later require a key usage in the authority's certificate, and key \
identifiers in the broker's. Make both again from their keys, and sign any client's again:
  openssl req -new -x509 -key ca.key -subj /CN=Authority -days 3650 -out ca.crt \
-addext keyUsage=critical,keyCertSign,cRLSign
  openssl req -new -x509 -key server.key -subj /CN=Broker -days 3650 -out server.crt \
-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName={kind}:{host}"""

# urllib would take the wildcard "#" for the start of a fragment.
_URL = re.compile(
    r"(?P<origin>(?i:mqtt(?P<tls>s?))://(?:(?P<user>[^/:]+)@)?(?P<host>[\w.-]+|\[[\w:.]+\])"
    r"(?::(?P<port>\d{1,5}))?)/(?P<topic>.+)"
)


class Address(NamedTuple):
    """A topic on a broker. ``origin`` is the URL without the topic."""

    url: str
    origin: str
    host: str
    port: int
    topic: str
    user: str | None
    tls: bool

    @property
    def filter(self) -> str:
        """The topic without the prefix of a shared subscription."""
        return re.sub(r"^\$share/[^/]+/", "", self.topic)


def parse_address(url: str) -> Address:
    """Split ``mqtt[s]://[user@]host[:port]/topic``. Errors never repeat a URL that is wrong."""
    parts = _URL.fullmatch(url)
    if not parts and re.search(r"://[^/]*:.*@", url):
        raise InputError(
            "The URL holds a password, which other users can see in the list of processes. "
            f"Write mqtt://user@host/topic and put the password in {PASSWORD_VARIABLE}."
        )
    if not parts or not 0 < int(parts["port"] or 1) < 65536:
        raise InputError(
            "The URL is not of the form mqtt://[user@]host[:port]/topic, or mqtts:// for TLS. "
            "Download a file from any other kind of URL first."
        )
    tls = bool(parts["tls"])
    port = int(parts["port"] or (8883 if tls else 1883))
    user = parts["user"] and unquote(parts["user"])
    host = parts["host"].strip("[]")
    return Address(url, parts["origin"], host, port, parts["topic"], user, tls)


class Connection(NamedTuple):
    """A client that a broker has accepted."""

    client: Any
    session_present: bool
    #: The limits that the broker states. MQTT 3.1.1 has none.
    granted: Any


class RefusedError(InputError):
    """The broker turned a connection down, or is not to be trusted."""


class Broker:
    """Makes connections, in MQTT 5 or, where the broker lacks that, in 3.1.1.

    Its errors leave the topic out: in ``mqtt://ada:12/34@host/a``, that is part of a password.
    """

    def __init__(self, address: Address, options: ReadOptions, notify: Notify) -> None:
        self._address = address
        self._versions = [paho.MQTTv5, paho.MQTTv311]
        self._tls = _tls_context(options) if address.tls else None
        self._password = os.environ.get(PASSWORD_VARIABLE) if address.user else None
        is_local = address.host in ("localhost", "127.0.0.1", "::1")
        if self._password and not address.tls and not is_local:
            notify(f"{address.origin}: the password travels unencrypted. Use mqtts:// if you can.")

    def connect(
        self, name: str, prepare: Callable[[Any], None] | None = None, session: Any = None
    ) -> Connection:
        """Connect as ``name``, once ``prepare`` has set the client up.

        ``session`` holds the MQTT 5 properties of a persistent session. Without it, the broker
        discards any session of that name.
        """
        for version in self._versions:
            if connection := self._try(version, name, prepare, session):
                self._versions = [version]
                return connection
        needs = "a client certificate (`cert_file`)" if self._tls else "mqtts://"
        raise InputError(
            f"{self._address.origin}: port {self._address.port} did not answer as an MQTT broker. "
            f"Check the port, and whether it needs {needs}."
        )

    def _try(
        self, version: int, name: str, prepare: Callable[[Any], None] | None, session: Any
    ) -> Connection | None:
        address, is_clean, answers = self._address, session is None, []
        is_5 = version == paho.MQTTv5
        client = paho.Client(
            paho.CallbackAPIVersion.VERSION2,
            name,
            clean_session=None if is_5 else is_clean,
            protocol=version,
            reconnect_on_failure=False,
            manual_ack=True,
        )
        if address.user:
            client.username_pw_set(address.user, self._password)
        if self._tls:
            client.tls_set_context(self._tls)
        client.on_socket_open = _send_at_once
        if prepare:
            prepare(client)
        client.on_connect = lambda client, data, *answer: answers.append(answer)
        terms = {"clean_start": is_clean, "properties": session} if is_5 else {}
        try:
            client.connect(address.host, address.port, **terms)
        except ssl.SSLCertVerificationError as error:
            remedy = (
                "Use the host name that it was issued for, and `ca_file` for a private authority."
            )
            if error.verify_code in _STRICT_ERRORS:
                kind = "IP" if re.fullmatch(r"[\d.]+|.*:.*", address.host) else "DNS"
                remedy = _REISSUE.format(kind=kind, host=address.host)
            raise RefusedError(
                f"{address.origin}: the broker's certificate is not trusted "
                f"({error.verify_message}). {remedy}"
            ) from None
        except (OSError, ValueError) as error:
            raise InputError(
                f"{address.origin}: cannot connect to port {address.port} ({error}). Check the "
                "host, the port, and whether the broker speaks mqtt:// or mqtts:// there."
            ) from None
        is_trial = version != self._versions[-1]
        deadline = time.monotonic() + (_TRIAL_SECONDS if is_trial else ANSWER_SECONDS)
        while not answers and time.monotonic() < deadline and not client.loop(0.1):
            pass
        # Faced with a version that it lacks, a broker says so or just hangs up.
        if not answers or answers[0][1] == "Unsupported protocol version":
            client.disconnect()
            return None
        flags, reason, granted = answers[0]
        if reason.is_failure:
            raise RefusedError(
                f"{address.origin}: the broker refused the connection ({reason}). Give the user "
                f"in the URL and the password in {PASSWORD_VARIABLE}, or `cert_file`."
            )
        return Connection(client, flags.session_present, granted)


def _send_at_once(client: Any, data: Any, connection: socket.socket) -> None:
    """Nagle's algorithm would hold back each window's last acknowledgements for 40 ms."""
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _tls_context(options: ReadOptions) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=options.ca_file)
    except OSError as error:
        raise InputError(
            f"`ca_file` {options.ca_file} cannot be used: {error}. Give a PEM certificate."
        ) from None
    if options.cert_file:
        try:
            # Given no password at all, OpenSSL would ask for one on the terminal.
            password = os.environ.get(KEY_PASSWORD_VARIABLE, "")
            context.load_cert_chain(options.cert_file, options.key_file, password)
        except OSError as error:
            raise InputError(
                f"`cert_file` {options.cert_file} cannot be used: {error}. Give a PEM certificate, "
                f"its key as `key_file`, and any password of the key in {KEY_PASSWORD_VARIABLE}."
            ) from None
    elif options.key_file:
        raise InputError("`key_file` needs the certificate that it belongs to, as `cert_file`.")
    return context
