"""Cardiac MRI scans, to be segmented slice by slice."""

from fedray.tasks.cardiac import data, dps, unet

__all__ = ["data", "dps", "unet"]
