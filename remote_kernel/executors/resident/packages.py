"""Well-known packages, which are installed unasked so that a pasted cell works."""

from ...model.cells import Cell
from ...state.reach import Reach, mentions
from ...wire.names import file_name

# A fixed list: installing whatever a cell imports would run a typo's namesake.
KNOWN = {
    **{name: name for name in "numpy pandas matplotlib scipy sympy seaborn statsmodels networkx".split()},
    **{name: name for name in "requests tqdm jinja2 polars pyarrow openpyxl tabulate".split()},
    "sklearn": "scikit-learn",
    "PIL": "pillow",
    "bs4": "beautifulsoup4",
    "yaml": "pyyaml",
}
# What pandas imports only when one of these is called
_PANDAS_EXTRAS = {
    **dict.fromkeys(("plot", "hist", "boxplot", "plotting"), "matplotlib"),
    "style": "jinja2",
    "to_markdown": "tabulate",
    **dict.fromkeys(("read_excel", "to_excel"), "openpyxl"),
    **dict.fromkeys(("read_parquet", "to_parquet"), "pyarrow"),
}


def well_known(cell: Cell, reach: Reach) -> dict[str, str]:
    """Modules that the cell needs, and the package of each."""
    found = mentions(cell.source)
    if "pip" in found.words:  # the user is choosing the versions
        return {}
    modules = reach.modules | cell.input_modules
    if "pandas" in modules:
        modules |= {module for word, module in _PANDAS_EXTRAS.items() if word in found.words}
    return {
        module: KNOWN[module]
        for module in sorted(modules)
        if module in KNOWN and file_name(f"{module}.py") not in reach.snapshot.files
    }


def will_install(cell: Cell, reach: Reach) -> bool:
    """A guess that errs towards yes: what the sandbox came with is not known."""
    installed = {name.lower().replace("_", "-") for name in reach.snapshot.packages}
    return {"pip", "install"} <= mentions(cell.source).words or bool(set(well_known(cell, reach).values()) - installed)
