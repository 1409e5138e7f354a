"""Cardiac MRI scans, to be segmented slice by slice."""

from fedray.tasks.segmentation import data
from fedray.papers.k_fedshield import model
from fedray.models import unet

__all__ = ["data", "dps", "unet"]
