"""Built on the papers' code, beyond the papers."""
