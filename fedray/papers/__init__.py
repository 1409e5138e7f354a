"""What one paper alone needs. These modules import the core, and nothing imports them."""
