"""What attackers, defenders and clients do."""
