"""Code that only one paper needs. These modules import the core, and nothing imports them."""
