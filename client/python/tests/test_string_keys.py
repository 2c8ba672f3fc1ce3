"""The hash from strings to keys, which stored models depend on."""

import numpy as np
import pytest

import paramd

# From the xxhash package's xxh64. The last is long enough for the hash's main loop.
KNOWN = {
    "": -1205034819632174695,
    "abc": 4952883123889572249,
    "abc\x00": -407785461081678849,
    "naïve 東京": -8274378305149269170,
    "https://example.org/items/0123456789?page=2": -5426389665493720097,
}


def test_the_keys_never_change():
    assert paramd.string_keys(list(KNOWN)).tolist() == list(KNOWN.values())


@pytest.mark.parametrize(
    "form",
    [
        np.array,
        lambda rows: np.array(rows, dtype=object),
        lambda rows: np.array(rows, dtype=np.dtypes.StringDType()),
        lambda rows: np.char.encode(rows, "utf-8"),
        lambda rows: np.asfortranarray(rows),
        lambda rows: [(first.encode(), second) for first, second in rows],
    ],
)
def test_every_form_gives_the_same_keys_in_its_own_shape(form):
    rows = [["abc", ""], ["naïve 東京", "abc"]]
    keys = paramd.string_keys(form(rows))
    assert keys.dtype == np.int64
    assert keys.tolist() == [[KNOWN[each] for each in row] for row in rows]


def test_one_string_and_none():
    assert paramd.string_keys("abc").tolist() == KNOWN["abc"]
    assert paramd.string_keys([]).shape == (0,)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (["a", 7], "number 1 is not a str or bytes: 7"),
        (["a", float("nan")], "nan"),
        ([None], "None"),
        ([["a"], ["b", "c"]], "number 0"),
        (["\ud800"], "surrogates"),
    ],
)
def test_what_is_not_a_string_is_refused(given, cause):
    with pytest.raises(paramd.InvalidError, match=cause):
        paramd.string_keys(given)


def test_strings_name_rows_only_through_their_keys(ps):
    table = ps.create("table", shape=(None, 1))
    table.assign([[1], [2]], ids=paramd.string_keys(["ada", "grace"]))
    assert table.pull(paramd.string_keys("grace")).tolist() == [2]
    with pytest.raises(paramd.InvalidError, match="string_keys"):
        table.pull(["ada"])
