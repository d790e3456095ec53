"""Models and decoding that are ours, not the papers'. support/rooms.py says what asks for each."""
