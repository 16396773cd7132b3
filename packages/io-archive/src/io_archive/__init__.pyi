from .archive import ArchiveFormat as ArchiveFormat
from .atomic import FileInUse as FileInUse
from .atomic import replacing as replacing
from .atomic import write_file as write_file
from .errors import FormatError as FormatError
from .paraview import Frame as Frame
from .paraview import read_series as read_series
from .paraview import write_region_series as write_region_series
from .paraview import write_series as write_series
from .regions import CutLattice as CutLattice
from .regions import cut_lattice as cut_lattice
from .stl import read_stl as read_stl
from .stl import stl_text as stl_text
from .tables import csv_header as csv_header
from .tables import csv_rows as csv_rows
from .tables import read_csv as read_csv
from .tables import read_csv_with_units as read_csv_with_units
from .units import to_si as to_si

__version__: str
