"""Models and decoding that are ours, not the papers'. support/rooms.py says what asks for each.

Each file opens with what it adds and what that is worth. Scores are × 100, of one seed, and a pair
in brackets is a 95% interval. "OpenStax" is the 343 test pictures of `prepare.py openstax`.
"Flickr8k" is 500 held-out photographs after training on 2,000, with five sentences as a paragraph.
"""
