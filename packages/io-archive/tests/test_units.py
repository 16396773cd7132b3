import pytest
from hypothesis import given
from hypothesis import strategies as st

from io_archive.units import to_si

FACTORS = {
    1: "m|K|-|W/mK|W/m K|W/(m·K)|W/m-K|W/m2K|J/kg°C|kg/m3|m s-1|ms-1|Pa.s|Nm|1/°C|a.u.",
    1e-3: "mm|MM|ms|mPa s|mV/K|10^-3 m|1e-3 m",
    1e3: "kPa|KPa|kJ/kgK|g/cm³|mol/L|kNm",
    1e6: "MPa|N/mm2",
    60: "min|Min|minutes",
    0.01: "%|cm",
}


@pytest.mark.parametrize("factor", FACTORS)
def test_a_unit_is_read_as_engineers_mean_it(factor):
    for unit in FACTORS[factor].split("|"):
        assert to_si(unit) == pytest.approx((factor, 0)), unit


@pytest.mark.parametrize(
    ("unit", "boiling"), [("°C", 100), ("deg C", 100), ("℃", 100), ("°F", 212)]
)
def test_temperatures_become_kelvin(unit, boiling):
    factor, offset = to_si(unit)
    assert boiling * factor + offset == pytest.approx(373.15)


@pytest.mark.parametrize("text", ["C", "measured", "9^9^9^9", "m/", "2 m", "(("])
def test_what_is_no_certain_unit_has_no_factor(text):
    assert to_si(text) is None


@given(st.text("mKs°C019^*/-(). e%", max_size=12))
def test_any_text_is_a_unit_or_none(text):
    conversion = to_si(text)
    assert conversion is None or len(conversion) == 2
