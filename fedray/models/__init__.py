"""Networks, and the kinds that build them."""
