"""The forms of a problem file that not every method takes."""

import enum


class Form(enum.StrEnum):
    """Each value names the form in a message: "the deep network does not take ..."."""

    INNER_PLACE = "conditions inside the domain"
    JUMP = "jump(...)"
    DELTA = "delta(...)"
    NESTED_JUMP = "a coefficient that jumps under two derivatives"
    FACETED_INSIDE = "inside(...) of a solid, or of a polygon that is concave or has over 8 sides"
    INTEGRAL = "integral(...) in an equation or a condition"
    CONSTRAINTS = "constraints"
    EIGEN = "[eigen]"
    BOTH_ENDS = "conditions at both the first and the last time"
    FINAL = "conditions at the last time"
    SIZES = "[parameters] in the sizes of the domain or its shapes"
    MANY_DIMENSIONS = "more than three space dimensions"
