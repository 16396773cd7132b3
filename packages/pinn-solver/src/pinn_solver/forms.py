"""The special forms of a problem file that each network takes. It refuses the others by name."""

from pde_core import Form

PATCHWORK_FORMS = frozenset(Form) - {Form.MANY_DIMENSIONS, Form.SIZES}
DEEP_FORMS = frozenset({Form.MANY_DIMENSIONS})
