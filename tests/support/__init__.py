"""What the tests share. The helpers that most of them need can be imported from here."""

from support.data import ROOT, double, reference, shared
from support.scenarios import attackers, built_in, set_up, tiny
from support.simulation import play, simulate

__all__ = [
    "ROOT",
    "attackers",
    "built_in",
    "double",
    "play",
    "reference",
    "set_up",
    "shared",
    "simulate",
    "tiny",
]
