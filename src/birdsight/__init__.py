"""One bird's-eye map of people from any cameras."""
