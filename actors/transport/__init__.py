"""How jobs and uploads move between the server and the client actors."""
