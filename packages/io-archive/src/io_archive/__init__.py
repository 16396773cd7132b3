"""Files of numbers: tensor archives, ParaView series, CSV and STL.

Import from the submodules, so that reading a CSV loads neither torch nor vtk.
"""

__version__ = "0.3.0"
