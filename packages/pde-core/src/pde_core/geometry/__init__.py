"""Domains, the named places on their boundaries, and points drawn from both."""

from pde_core.geometry.domain import Domain
from pde_core.geometry.naming import Predicate, places_for, read_place, uncovered
from pde_core.geometry.places import Place
from pde_core.geometry.reading import read_domain
from pde_core.geometry.streams import Stream

__all__ = [
    "Domain",
    "Place",
    "Predicate",
    "Stream",
    "places_for",
    "read_domain",
    "read_place",
    "uncovered",
]
