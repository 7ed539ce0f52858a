"""Well-formed JSON values, with one part spoilt."""

from hypothesis import strategies as st

scalars = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=12)
    | st.sampled_from(["0x", "1" * 5000, "\ud800", "\x1b]0;x\x07"])
)
junk = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=6,
)


@st.composite
def damaged(draw, value):
    """`value` with one part replaced or removed, at any depth."""
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []
    if not keys or draw(st.integers(0, 9)) == 0:
        return draw(junk)
    key, copy = draw(st.sampled_from(keys)), value.copy()
    if draw(st.integers(0, 5)) == 0:
        del copy[key]
    else:
        copy[key] = draw(damaged(value[key]))
    return copy


def shape_at(value, path):
    """What kind of thing is there: `dict`, `list`, "a scalar" or "nothing"."""
    try:
        for key in path:
            value = value[key]
    except (KeyError, IndexError, TypeError):
        return "nothing"
    return type(value) if isinstance(value, dict | list) else "a scalar"
