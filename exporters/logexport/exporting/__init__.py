"""For each run: what is there already, what to send, and whether it arrived."""
