"""The names in a snapshot, and their places.

x           (group, index)                   a variable, in a group of values that were pickled together
np, pi      (IMPORT, "module attribute")     a variable that is carried as an import
<random>    (group, index)                   a library's settings
./a.csv     (digest, "MODE MTIME_NS")        a file; the group is its compressed content
            (FOLDER, "") or (LINK, target)   an empty folder, or a symbolic link
"""

IMPORT, FOLDER, LINK = "import", "folder", "link"


def is_file(name: str) -> bool:
    return name.startswith("./")


def is_library(name: str) -> bool:
    return name.startswith("<")


def is_result(name: str) -> bool:
    return name in ("_", "__", "___") or (name.startswith("_") and name[1:].isdecimal())


def file_name(path: str) -> str:
    return f"./{path}"


def library_name(module: str) -> str:
    return f"<{module}>"


def input_name(variable: str) -> str:
    """Of the blob that holds a value which the client gave."""
    return f"={variable}"


def bare(name: str) -> str:
    """A file's path, a library's module, or a variable's name."""
    if is_library(name):
        return name[1:-1]
    return name[2:] if is_file(name) else name
