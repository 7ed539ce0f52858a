"""The paths that code spells out."""

import pytest

from remote_kernel.model.cells import to_python
from remote_kernel.state.paths import paths_in


@pytest.mark.parametrize(
    ("code", "read", "written"),
    [
        ("pd.read_csv('a.csv').to_csv('b.csv'); open('b.csv')", "a.csv", "b.csv"),
        ("open(os.path.join('data', 'a.csv'))", "data/a.csv", ""),
        ("root = Path('data'); load(root / 'a.csv'); (root / 'b').write_text(x)", "data/a.csv", "data/b"),
        ("root = Path('data')", "data", ""),
        ("load(root / 'a.csv')", "*/a.csv a.csv", ""),
        (
            "[load(f'data/{y}{m}.csv'), load('d/%d.csv' % y), load('e/{}.csv'.format(y))]",
            "data/*.csv d/*.csv e/*.csv",
            "",
        ),
        ("Path('data').rglob('*.txt'), glob.glob('*')", "data/**/*.txt *", ""),
        ("print('*', a / b, f'{a}/{b}', f'{n}s', frame['data'], {'data': 1}, folder.glob('*'))", "", ""),
        ("out = 'a.png'; plt.savefig(out); Path('b').open(mode); gzip.open('c', mode=w)", "b c", "a.png"),
        ("x = 1 if open('a', 'wb') else open('w')", "w", "a wb"),
        (
            "d.to_csv('a', mode=m); d.to_hdf('b'); subprocess.run(f'wc {x}.csv', shell=True)",
            "a b wc *.csv wc *.csv",
            "",
        ),
        ("root.glob('*.csv'), load(f'{root}/{n}.csv'), load('*/*.txt')", "*/*.txt", ""),
        ("%time rows = load('a.csv')", "a.csv", ""),
        ("!sort data/*.csv >out; wc 'out'", "sort data/*.csv wc", "out"),
        ("%%writefile m.py\nopen('a')", "", "m.py"),
        ("sql(\"'a.parquet'\"), connect('sqlite:///b.db')", "'a.parquet' a.parquet b.db", ""),
    ],
)
def test_paths(code, read, written):
    found = paths_in(to_python(code))
    assert (" ".join(found.read), " ".join(found.written)) == (read, written)


def test_modules():
    code = "%%time\nimport a.b, c\nfrom d import e\nimportlib.import_module('f')"
    assert paths_in(to_python(code)).modules == ("a.b", "c", "d.e", "f")
