"""Samples from an MQTT broker, and events to one."""
