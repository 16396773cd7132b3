"""Small problems for the tests of the commands."""

LINE, SQUARE, TIME = "x = [0, 1]\n", "x = [0, 1]\ny = [0, 1]\n", "t = [0, 1]\n"
MOMENTUM = ["u*u_x + v*u_y + p_x = nu*lap(u)", "u*v_x + v*v_y + p_y = nu*lap(v)"]
LID = 'y_max = ["u = 1", "v = 0"]\nboundary = ["u = 0", "v = 0"]\n[definitions]\nnu = 0.01\n'


def text(fields, equations, domain, rest):
    head = f"fields = {list(fields)}\nequations = {equations}\n"
    return f"{head}[domain]\n{domain}\n[conditions]\n{rest}\n"


HEAT = text("u", ["u_t = 0.1*u_xx"], LINE + TIME, 'initial = "u = sin(pi*x)"\nboundary = "u = 0"')
CAVITY = text("uvp", [*MOMENTUM, "u_x + v_y = 0"], SQUARE, LID)
