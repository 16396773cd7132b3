"""Draws the pictures of gallery.md from real runs, and writes that page.

python docs/make_gallery.py [NAME...]
"""

import re
import sys
import warnings
from pathlib import Path

import attrs

import corrix

DOCS = Path(__file__).parent
PAGE = DOCS / "gallery.md"
SPEED = "|velocity|"
BRIEFLY = {"simulate.effort": "5"}
"""A long run would go on to refine its steps, which a picture does not show."""

INTRODUCTION = """\
# Gallery

The examples that come with Corrix. `corrix examples NAME` prints one as a file to start from, and
every command takes its name in place of a file.

Each picture is from the command above it. Most flows ask for a coarse grid so as to take seconds,
and so their [verdict](verdict.md) is often `doubtful`. Without the options a run refines by itself.
`python docs/make_gallery.py [NAME...]` draws the pictures, or those named, and writes this page.
"""


@attrs.frozen
class Exhibit:
    example: str
    caption: str
    shown: str | tuple[str, ...]
    """What `Result.plot` takes. With none, the picture is `fields.png`."""
    cells: str | None = None
    changes: dict[str, str] = attrs.field(factory=dict)
    method: str = "simulate"

    @property
    def command(self) -> str:
        cells = [f"--cells {self.cells}"] if self.cells else []
        changes = [f"--set '{key}={value}'" for key, value in self.changes.items()]
        return " ".join(["corrix", self.method, self.example, *cells, *changes])

    @property
    def picture(self) -> str:
        return f"gallery/{self.example}.png"

    def draw(self) -> str:
        """Saves the picture, and returns the verdict."""
        cells = {"cells": self.cells} if self.cells else {}
        result = getattr(corrix, self.method)(self.example, False, overrides=self.changes, **cells)
        shown = [self.shown] if isinstance(self.shown, str) else self.shown
        result.plot(*shown).savefig(DOCS / self.picture, bbox_inches="tight")
        return str(result.verdict)

    def verdict_in(self, page: str) -> str | None:
        found = re.search(rf"`{re.escape(self.command)}` \((\w+)\)", page)
        return found[1] if found else None

    def text(self, verdict: str) -> str:
        return (
            f"### {self.example}\n\n{self.caption}\n\n`{self.command}` ({verdict})\n\n"
            f"![The result of {self.example}]({self.picture})\n"
        )


def solved(example: str, caption: str, *shown: str) -> Exhibit:
    return Exhibit(example, caption, shown, method="solve")


SECTIONS = {
    "From the trades": [
        solved("plate-with-hole", "Solid mechanics: a stress from the displacements.", "von_mises"),
        solved("loaded-beam", "Structures: a point load, and the bending moment."),
        solved("contact-resistance", "Heat transfer: the temperature jumps at a contact."),
        solved("fibre", "Materials: a shape that conducts better draws the flux in."),
        solved("duct", "Hydraulics: a constraint on the flow rate finds the pressure gradient."),
        solved("drum", "Acoustics: five modes, of which four come in pairs."),
        solved("optimal-control", "Control: a value function, from its last time backwards."),
    ],
    "Patterns and waves": [
        Exhibit("allen-cahn", "Two phases separate, with sharp fronts between them.", "u"),
        Exhibit("kdv", "Korteweg-de Vries: a cosine steepens and breaks into solitons.", "u"),
        Exhibit("kuramoto-sivashinsky", "A smooth start on its way to chaos.", "u"),
        Exhibit("gray-scott", "Two chemicals react and diffuse in a plane.", "v", "64x64", BRIEFLY),
    ],
    "Steady flows": [
        Exhibit(
            "cavity-3200",
            "The speed under a sliding lid, at Re 3200. `cavity-400`, `cavity-7500`,\n"
            "`cavity-10000` and `cavity-20000` are the same at other Reynolds numbers.",
            SPEED,
            "96x96",
        ),
        Exhibit("heated-cavity", "Air between a hot and a cold wall, at Ra 1e5.", "T", "64x64"),
        Exhibit("cylinder", "A cylinder in a channel at Re 20, with its forces.", SPEED, "128x64"),
        Exhibit("airfoil", "A NACA 0012 at 7 degrees and Re 1000.", SPEED, "128x80"),
        Exhibit("two-airfoils", "Two of them, staggered, at Re 500.", SPEED, "128x80"),
        Exhibit("three-squares", "Three square cylinders at Re 25.", SPEED, "96x64"),
    ],
    "Flows in time": [
        Exhibit("rayleigh-benard", "A layer heated from below, at Ra 1e5.", "T", "96x32"),
    ],
    "For `corrix hybrid`": [
        Exhibit("burgers-forced", "Shocks under a random forcing.", "u", "256", BRIEFLY),
        Exhibit("ks-chaos", "Kuramoto-Sivashinsky chaos from a random start.", "u", "128", BRIEFLY),
        Exhibit(
            "vortex-street",
            "The wake of a block, here off centre so that it sheds soon. The file has\n"
            "Re 500 to 700, which needs a finer grid than this.",
            SPEED,
            "96x48",
            {"Re": "150", "height": "2", "shapes.block.y": "[-0.8,1.2]"} | BRIEFLY,
        ),
        Exhibit(
            "backward-step",
            "The flow over a step at Re 1400, while it still sheds vortices.",
            "u",
            "256x32",
            {"Re": "1400", "domain.t": "[0,30]"} | BRIEFLY,
        ),
    ],
}
CONCLUSION = """\
### channel

A turbulent channel at Re_τ 590, in 3D. It has no picture here: its turbulence comes from the noise
that `corrix hybrid train channel` adds, in a run of
[minutes](hybrid-benchmarks.md#turbulent-channel).
"""


def main() -> None:
    warnings.filterwarnings("ignore", "The result is doubtful")  # the page says so
    parts, named, page = [INTRODUCTION], sys.argv[1:], PAGE.read_text(encoding="utf-8")
    for heading, exhibits in SECTIONS.items():
        parts.append(f"## {heading}\n")
        for exhibit in exhibits:
            kept = exhibit.verdict_in(page) if named and exhibit.example not in named else None
            parts.append(exhibit.text(kept or exhibit.draw()))
    PAGE.write_text("\n".join([*parts, CONCLUSION]), encoding="utf-8")


if __name__ == "__main__":
    main()
