from virtual_mdp._core.units import same_units

#: The spellings in one row are one unit, and no two rows are.
SPELLINGS = [
    ["m s**-1", "m/s", "m s-1", "m.s-1", "m s^-1", "ms-1", "M/S", "meter/second"],
    ["K", "degK", "kelvin", "Kelvin", "degrees K"],
    ["degC", "°C", "C", "degrees Celsius", "deg_C"],
    ["", None, "1", "(0 - 1)", "Proportion", "kg kg-1", "dimensionless"],
    ["%", "percent"],
    ["hPa", "mb", "millibars", "100 Pa"],
    ["Pa", "pa", "Pascal", "N m-2"],
    ["W*m**-2", "W/m2", "Wm-2", "J m-2 s-1"],
    ["m", "gpm", "m of water equivalent"],
    ["mm"],
    ["kg m-2"],
    ["degrees", "Degree true", "deg"],
    ["rad"],
    ["(Code table 4.222)"],
    ["m**9**9**9"],
]


def test_units_are_compared_by_what_they_mean():
    rows = {spelling: number for number, row in enumerate(SPELLINGS) for spelling in row}
    pairs = [(first, second) for first in rows for second in rows]
    assert [pair for pair in pairs if same_units(*pair) != (rows[pair[0]] == rows[pair[1]])] == []


def test_shares_of_different_things_differ():
    shares = ["kg kg**-1", "mol/mol", "m3 m-3"]
    assert [same_units(share, "kg/kg") for share in shares] == [True, False, False]
    assert all(same_units(share, "1") for share in shares)
