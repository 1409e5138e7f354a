"""Searching for the attack that breaks a defense, or for the defense that holds best."""
