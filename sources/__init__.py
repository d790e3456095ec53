"""One module for each source of articles; each writes the same corpus format."""
