"""Getting a monitor's events and state to people: over MQTT, by Apprise and as metrics."""

from eigenstream.runtime.delivery.outlets import Delivery, open_delivery
from eigenstream.runtime.delivery.status import Status, event_id

__all__ = ["Delivery", "Status", "event_id", "open_delivery"]
