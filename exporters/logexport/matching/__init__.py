"""Whether two accounts are of one training. `rules.py` decides, and `matcher.py` is the way in."""
