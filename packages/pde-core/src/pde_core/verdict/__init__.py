"""How an answer is judged, whichever method gave it."""
