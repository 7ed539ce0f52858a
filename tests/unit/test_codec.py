"""Variables in and out: the data-only codec, and `-i` and `-o` through the API and the magic."""

import collections
import datetime
import decimal
import json
import subprocess
import sys
import zlib
import zoneinfo

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image

from remote_kernel import UsageError
from remote_kernel.wire.codec import values as codec
from tests.support.damage import damaged
from tests.support.helpers import old_python, paid
from tests.support.interpreter import unpack

keys = st.one_of(
    *(
        st.none(),
        st.booleans(),
        st.integers(),
        st.integers(min_value=2**64),
        st.floats(),
        st.binary(),
        st.text(st.characters()),
    ),
    *(st.complex_numbers(), st.decimals(allow_nan=False), st.dates(), st.times(), st.timedeltas()),
    st.datetimes(timezones=st.none() | st.just(datetime.timezone(datetime.timedelta(hours=2)))),
)
values = st.recursive(
    keys | st.builds(range, st.integers()) | st.binary().map(bytearray),
    lambda inner: st.one_of(
        *(
            st.lists(inner),
            st.lists(inner).map(tuple),
            st.lists(inner).map(collections.deque),
            st.sets(st.integers(0, 7)),
        ),
        *(st.dictionaries(keys, inner), st.dictionaries(keys, inner).map(collections.OrderedDict)),
    ),
    max_leaves=12,
)


def round_trip(value):
    return codec.loads(codec.dumps(value, "x"), "x")


@given(values)
def test_plain_values_keep_their_type_and_value(value):
    assert repr(round_trip(value)) == repr(value)


@old_python
def test_plain_values_through_python_3_8(tmp_path):
    echo = "import sys; from packed.wire.codec import values as codec\nfor line in sys.stdin: print(codec.dumps(codec.loads(bytes.fromhex(line), 'x'), 'x').hex(), flush=True)"
    with subprocess.Popen(["python3.8", "-B", "-c", echo], cwd=unpack(tmp_path), stdin=-1, stdout=-1, text=True) as old:

        @given(values)
        def check(value):
            print(codec.dumps(value, "x").hex(), file=old.stdin, flush=True)
            assert repr(codec.loads(bytes.fromhex(old.stdout.readline()), "x")) == repr(value)

        check()


@given(
    arrays.arrays(
        arrays.scalar_dtypes() | arrays.unicode_string_dtypes() | st.just(np.dtype([("a", "<i4"), ("b", "<f8", (2,))])),
        arrays.array_shapes(min_dims=0, min_side=0),
    )
)
def test_arrays(array):
    copy = round_trip(array.T)
    assert (copy.dtype, copy.shape, copy.tobytes(), copy.flags.writeable) == (
        array.dtype,
        array.T.shape,
        array.T.tobytes(),
        True,
    )


FRAME = pd.DataFrame(
    {
        "float": [1.5, np.nan, np.inf],
        "text": ["é", None, ""],
        "string": pd.array(["a", None, "c"], "string"),
        "mixed": [b"\xff", decimal.Decimal("1.10"), None],
        "objects": pd.Series(["a", "b", "c"], dtype=object),
        "category": pd.Categorical(["b", None, "a"], ["b", "a", "unused"], ordered=True),
        "Int": pd.array([2**62, None, 3], "Int64"),
        "boolean": pd.array([True, None, False], "boolean"),
        "time": pd.to_datetime(["2020-01-01 00:00:00.000000001", None, "2021-01-01"], format="ISO8601"),
        "zoned": pd.date_range("2020-03-28", periods=3, tz="Europe/Paris"),
        "span": pd.to_timedelta([1, None, 3], "D"),
        "period": pd.period_range("2020-01", periods=3, freq="M"),
        "bins": pd.cut([1, 5, 9], 2),
        7: np.array([1, 2, 3], "u1"),
    }
)
FRAMES = [
    FRAME,
    FRAME.set_index(["category", "zoned"]),
    FRAME.set_axis(pd.date_range("2020", periods=3, freq="W", name="week")),
    FRAME.set_axis(["same"] * 3).set_axis(["same"] * 14, axis=1),
    FRAME.groupby("text")[["float", 7]].agg(["sum", "max"]),
    FRAME.iloc[:0],
    FRAME[[]],
]


@pytest.mark.parametrize("frame", FRAMES, ids=range(len(FRAMES)))
def test_frames_keep_index_dtypes_and_missing_values(frame):
    pd.testing.assert_frame_equal(round_trip(frame), frame, check_index_type=True, check_column_type=True)
    for _, column in frame.items():
        pd.testing.assert_series_equal(round_trip(column), column)


def test_scalars_and_images():
    zone = zoneinfo.ZoneInfo("Asia/Tokyo")
    scalars = [
        np.float32(1.5),
        np.str_("a"),
        pd.NA,
        pd.NaT,
        pd.Timestamp("2020", tz=zone),
        pd.Period("2020Q1"),
        datetime.datetime(2020, 1, 1, tzinfo=zone),
    ]
    assert repr(round_trip(scalars)) == repr(scalars)
    for mode in ("1", "P", "RGBA", "F"):
        image = Image.effect_noise((9, 5), 50).convert(mode)
        assert round_trip(image).convert("RGBA").tobytes() == image.convert("RGBA").tobytes()


def tree(blob):
    header, _, tail = zlib.decompress(blob).partition(b"\n")
    return json.loads(header), tail


@settings(max_examples=300)
@given(st.data())
def test_a_malformed_value_is_an_error_of_ours(data):
    header, tail = tree(
        codec.dumps(
            [FRAME.iloc[:, data.draw(st.integers(0, 13))], Image.new("P", (2, 2)), {1: datetime.datetime(2020, 1, 1)}],
            "x",
        )
    )
    try:
        decoded = codec.loads(zlib.compress(json.dumps(data.draw(damaged(header))).encode() + b"\n" + tail), "x")
    except codec.TransferError:
        return
    assert codec.dumps(decoded, "x")  # whatever it is, it is of the codec's own types


BOMBS = """
import json, resource, sys, zlib
import pandas
from remote_kernel.wire.codec import values as codec
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
huge, text = ["range", 0, 10**11, 1], lambda tree: json.dumps(tree).encode()
index = ["range_index", ["range", 0, 10**8, 1], None]
for bomb in [
    b"1\\n" + bytes(200_000_000), b"[" * 10**6, b'["list"' + b',["list"]' * 9_000_000 + b"]",
    text(["bytearray", 10**11]), text(["bytes", 10**11]), text(["objects", ["tuple", 10**11], huge]),
    text(["array", "<f8", ["tuple", 10**11], ["bytes", 0]]), text(["array", "|O8", ["tuple", 0], ["bytes", 0]]),
    text(["series", index, None, 1]), text(["frame", ["dict"], index, index, huge]), text(["index", huge, None, None]),
    text(["image", "RGB", ["tuple", 10**5, 10**5], ["bytes", 0], None, None]), text(["eval", "1"]),
    text(["set", *(["int", hex(n * (2**61 - 1))] for n in range(200_000))]),
]:
    try:
        codec.loads(zlib.compress(bomb + b"\\n", 1), "x")
        sys.exit(f"accepted {bomb[:60]}")
    except codec.TransferError as error:
        assert "MemoryError" not in str(error), bomb[:60]
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000)
"""


def test_oversized_values_are_refused_under_a_cap_on_memory_and_time():
    done = subprocess.run(
        ["sh", "-c", 'ulimit -d 1500000; exec "$0" -c "$1"', sys.executable, BOMBS], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("provider", ["sandboxd", "blockrun"])
def test_in_and_out_through_the_api(sandbox, provider):
    result = sandbox(provider).run(
        "out = frame.iloc[::-1]; total = n + grid.sum()",
        inputs={"frame": FRAME, "n": 1, "grid": np.ones(3)},
        outputs=["out", "total"],
    )
    pd.testing.assert_frame_equal(result.variables["out"], FRAME.iloc[::-1])
    assert repr(result.variables["total"]) == "np.float64(4.0)"


def test_in_and_out_through_the_magic(kernel):
    ours = kernel("execbox", magic=True)
    ours.run("import datetime; a = {1: b'\\xff'}; b = [datetime.date(2020, 1, 2)]; c = 'old'")
    assert ours.run("%%sandbox -i a, b -o c,d\nc = (a, b); d = 1").status == "ok"
    assert ours.run("c == (a, b), d").text == "(True, 1)"
    assert "`nope` is not defined here" in ours.run("%%sandbox -i nope\n1").error
    assert ours.run("%%sandbox -o d,missing\nd = 2").error.startswith("NameError") and ours.run("d").text == "1"


def test_anything_else_is_an_error_that_names_the_variable_and_type(sandbox, practice):
    box, cycle = sandbox(), []
    cycle.append(cycle)
    for bad, words in [
        ([object()], r"\(list\).*type object"),
        (cycle, "itself"),
        (collections.defaultdict(int), "defaultdict"),
    ]:
        with pytest.raises(UsageError, match=f"`x` .*{words}.*Nothing was charged"):
            box.run("1", inputs={"x": bad})
    assert not paid(practice)
    assert "`f` (function)" in box.run("f = lambda: 1", outputs="f").error.value


def trip(value):
    return codec.loads(codec.dumps(value, "x"), "x")


def test_what_is_beside_the_values_comes_too():
    series = pd.Series([1])
    series.attrs["unit"] = "m"
    row, masked = [0], np.ma.array([1], mask=[True], fill_value=7)
    grid = trip([row, row, {"a": row}])
    assert trip(series).attrs == {"unit": "m"} and grid[0] is grid[1] is grid[2]["a"] and trip(masked).fill_value == 7
    columns = trip(np.asfortranarray(np.arange(6).reshape(2, 3)))
    assert columns.flags.f_contiguous and columns.tolist() == [[0, 1, 2], [3, 4, 5]]


def test_repeats_cannot_stand_for_more_than_the_limit():
    node = ["list", 0]
    for number in range(60):
        node = ["list", node, ["again", number]]
    with pytest.raises(codec.TransferError, match="repeats too much"):
        codec.loads(zlib.compress(json.dumps(node).encode() + b"\n"), "x")


def test_polars_frames():
    pl = pytest.importorskip("polars")
    from polars.testing import assert_frame_equal

    frame = pl.DataFrame(
        {"n": [1, None], "f": [float("nan"), 1.5], "s": ["a", "b"], "d": [decimal.Decimal("1.50"), None]}
    )
    frame = frame.with_columns(
        when=pl.col("n").cast(pl.Datetime("ns", "Europe/Paris")),
        day=pl.col("n").cast(pl.Date),
        kind=pl.col("s").cast(pl.Enum(["b", "a", "c"])),
        label=pl.col("s").cast(pl.Categorical),
        small=pl.col("n").cast(pl.UInt8),
    ).with_columns(inner=pl.struct("when", "s"), many=pl.concat_list("day", "day"))
    assert_frame_equal(trip(frame), frame)
    assert trip(frame["n"]).equals(frame["n"])


def test_arrow_typed_columns():
    pa = pytest.importorskip("pyarrow")
    table = {
        "n": pa.array([1, None], pa.int16()),
        "s": pa.array(["a", None]),
        "when": pa.array([1, None], pa.timestamp("ns", "UTC")),
        "days": pa.array([[1], None], pa.list_(pa.date32())),
        "inner": pa.array([{"a": 1.5}, None]),
        "price": pa.array([decimal.Decimal("1.50"), None]),
        "kind": pa.array(["b", "a"]).dictionary_encode(),
    }
    frame = pa.table(table).to_pandas(types_mapper=pd.ArrowDtype)
    frame["text"] = pd.array(["a", None], "string[python]")
    pd.testing.assert_frame_equal(trip(frame), frame)
