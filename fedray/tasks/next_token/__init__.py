"""Text by author, for next-token prediction with one client per author."""
