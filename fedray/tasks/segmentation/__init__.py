"""Cardiac MRI scans, to be segmented slice by slice."""
