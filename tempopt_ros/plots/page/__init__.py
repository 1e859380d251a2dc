"""A web page in which a motion plays. It is one file, and needs no network."""
