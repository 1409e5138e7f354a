"""Exchanges: what clients and server send each other."""
