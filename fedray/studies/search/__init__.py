"""Searching for the strongest attack on a defense, or the best defense against an attack."""
