"""One module for each source of articles; each writes the same corpus format."""

import support  # noqa: F401  (it answers for the modules that have moved)
