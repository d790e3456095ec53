"""Only here so that older imports work. support/moved.py says where everything went."""

import support  # noqa: F401
