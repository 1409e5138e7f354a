"""What travels between clients and server. Importing this registers the built-in exchanges."""

from fedray.exchanges.base import AnyExchange
from fedray.exchanges.deltas import Deltas
from fedray.exchanges.logits import Logits
from fedray.exchanges.lora import Lora
from fedray.exchanges.offsite import Offsite

__all__ = ["AnyExchange", "Deltas", "Logits", "Lora", "Offsite"]
