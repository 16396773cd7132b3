"""Steps and their adjoints as native code."""
