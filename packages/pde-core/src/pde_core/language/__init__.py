"""From the text of a problem file to expressions, tables and measurements."""
