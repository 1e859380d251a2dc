"""From a first guess to a verified trajectory."""
