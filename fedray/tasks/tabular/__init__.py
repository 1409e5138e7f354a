"""Rows of numbers and categories, with a class or an amount to predict."""
