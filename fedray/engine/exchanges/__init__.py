"""What travels between clients and server. Importing this registers the built-in exchanges."""

from fedray.engine.exchanges.base import AnyExchange
from fedray.engine.exchanges.deltas import Deltas
from fedray.engine.exchanges.logits import Logits
from fedray.engine.exchanges.lora import Lora
from fedray.engine.exchanges.offsite import Offsite

__all__ = ["AnyExchange", "Deltas", "Logits", "Lora", "Offsite"]
