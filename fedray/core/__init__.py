"""What every layer shares: errors, kinds, random streams and the payload types."""
