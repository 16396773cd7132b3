"""Narrow waves along a line, followed along their characteristics with no grid."""
