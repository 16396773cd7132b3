r"""Files of numbers: tensor archives, ParaView series, CSV and STL.

>>> from io_archive import read_csv_with_units, to_si
>>> columns, units = read_csv_with_units(b"x [mm];T [K]\n0,5;300\n1,5;310\n", ["x", "T"])
>>> columns["x"].tolist(), to_si(units["x"])
([0.5, 1.5], (0.001, 0.0))
"""

import lazy_loader

__version__ = "0.3.0"
# The names in __init__.pyi load when they are first used, so that a CSV needs no torch or vtk.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
