"""Make one call of a Hail PythonJob. This file's text is sent to the node, and is run there.

It may use only the standard library and dill, because the job's image has no Surefoot.
"""

import base64
import io
import json
import sys
from typing import Any


def main(version: str, function_file: str, arguments_file: str, paths_file: str) -> None:
    if (own := "{}.{}".format(*sys.version_info)) != version:
        sys.exit(f"The script has Python {version}, but the job has {own}, at {sys.executable}.")
    try:
        import dill
    except ImportError:
        sys.exit(f"A Python job needs the module dill, which {sys.executable} does not have.")
    with open(paths_file, errors="surrogateescape", newline="") as file:
        paths = file.read().split("\0")

    class Unpickler(dill.Unpickler):
        def persistent_load(self, resource: Any) -> Any:
            kind, at = resource
            if kind == "group":
                return {name: paths[index] for name, index in at.items()}
            if kind == "file":
                return paths[at]
            with open(paths[at], "rb") as result:
                return dill.load(result)

    def load(path: str) -> Any:
        with open(path, "rb") as encoded:
            return Unpickler(io.BytesIO(base64.b64decode(encoded.read()))).load()

    function = load(function_file)
    args, kwargs, outputs = load(arguments_file)
    result = function(*args, **kwargs)
    with open(paths[outputs.pop("pickle")], "wb") as pickled:
        dill.dump(result, pickled, recurse=True)
    formats: Any = {"json": json.dumps, "str": str, "repr": repr}
    for name, at in outputs.items():
        with open(paths[at], "w") as text:
            text.write(formats[name](result) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
