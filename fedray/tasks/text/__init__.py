"""Sentences with a class to predict, for pretrained language models."""
