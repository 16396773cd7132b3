"""Pictures and the HTML report, for every shape of domain."""

import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

BALL = '\nregion = "box - ball"\n[shapes]\nball = { center = [0.5, 0.5, 0.5], radius = 0.3 }'


def write_problem(axes, more=""):
    timed = "t" in axes
    Path("p.toml").write_text(
        f'fields = ["u"]\nequations = ["{"u_t" if timed else "u"} = 1"]\n'
        + ('conditions = { initial = "u = 0" }\n' if timed else "")
        + "[domain]\n"
        + "\n".join(f"{axis} = [0, 1]" for axis in axes)
        + more
    )


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(Path(folder, "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("axes", ["t", "x", "xt", "xy", "xyt", "xyz", "xyzt"])
def test_every_kind_of_domain_gets_a_self_contained_report(corrix, scripted, axes):
    write_problem(axes, BALL * ("z" in axes))
    scripted(problem="p.toml", answer={"u": "sin(3*" + "+".join(axes) + ")"})
    page = Page("run")
    assert "could not be drawn" not in page.text
    links = [a[key] for _, a in page.tags for key in ("src", "href") if key in a]
    assert all(link.startswith(("data:", "#")) for link in links)
    assert [a["alt"] for _, a in page.tags if a.get("alt")] == ["fields", "residual", "history"]
    frames = [a for _, a in page.tags if a.get("class") == "frame"]
    assert (len(frames) > 10) == (len(axes) > 1 and "t" in axes)
    if axes != "t":
        corrix("check", "p.toml", "--picture=domain.png")
        assert imread("domain.png").std() > 0.02


def test_a_hole_is_drawn_at_its_size(scripted):
    write_problem("xy", BALL.replace("0.5, 0.5, 0.5", "0.5, 0.5"))
    scripted(problem="p.toml", answer={"u": "x"})
    grey = (np.abs(imread("run/fields.png")[..., :3] - 0.85) < 0.005).all(-1)
    assert grey.sum() / 300**2 == pytest.approx(np.pi * 0.3**2, rel=0.05)


def test_the_users_text_stays_text(corrix, scripted):
    title = r"<script>alert(1)</script> $\frac$ ${x} 熱 & co"
    scripted(f"--set=title={title}", estimate=0.5)
    page = Page("run")
    assert page.text.count(title) == 2 and "Follows <the> script." in page.text
    assert [tag for tag, _ in page.tags].count("script") == 1
    assert re.search(r"equation: .*u_t.* = 0", page.text) and "Verdict: doubtful" in page.text
    corrix("check", "rod.toml", f"--set=title={title}")


@pytest.mark.parametrize("answer", ["1e308*sin(9*x)", "log(x - 2)", "0"])
def test_a_failed_run_is_drawn_whatever_its_numbers(scripted, answer):
    scripted(answer={"u": answer}, diverge_at=0, code=3)
    assert "Verdict: failed" in Page("run").text and Path("run/fields.png").exists()
