"""Defenses: a file a method or close family."""
