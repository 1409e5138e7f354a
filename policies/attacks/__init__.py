"""Attacks, with one file for each method or family of methods."""
