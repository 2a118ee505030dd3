"""Results that are kept from one pass for the next."""
