"""A course on the two papers: notebooks to project, and assignments that mark themselves."""
