"""Check that all public code has numpydoc with its parameters, results and errors.

Give files or folders to check, or nothing for the whole package. A property needs only a summary,
and a method that overrides another may rely on that one's docstring.
"""

import ast
import importlib
import re
import sys
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1] / "src"


def section(docstring, title):
    match = re.search(rf"(?ms)^{title}\n-+\n(.*?)(?=^\w[\w ]*\n-+\n|\Z)", docstring)
    return match[1] if match else ""


def own_nodes(node):
    """What is in a function, less the functions that are defined within it."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.FunctionDef | ast.Lambda):
            yield child
            yield from own_nodes(child)


def missing_parameters(function, docstring):
    entries = re.findall(r"(?m)^\S[^:\n]*", section(docstring, "Parameters"))
    described = set(re.findall(r"\w+", " ".join(entries)))
    names = [node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)]
    names = [name for name in names if name not in ("self", "cls") and not name.startswith("_")]
    return [f"the parameter {name}" for name in names if name not in described]


def missing_from_function(function):
    docstring = ast.get_docstring(function)
    decorators = " ".join(map(ast.unparse, function.decorator_list))
    if re.search(r"overload|\.setter", decorators):
        return []
    if not docstring:
        return ["a docstring"]
    if re.search(r"property|\.command", decorators):  # a command's docstring is its --help
        return []
    missing = missing_parameters(function, docstring)
    gives_nothing = ast.unparse(function.returns) in ("None", "Iterator[None]", "NoReturn")
    if not (gives_nothing or section(docstring, "Returns") or section(docstring, "Yields")):
        missing.append("Returns or Yields")
    raised = [node.exc for node in own_nodes(function) if isinstance(node, ast.Raise)]
    if any(isinstance(error, ast.Call) for error in raised) and not section(docstring, "Raises"):
        missing.append("Raises")
    return missing


def faults_of_class(definition, module):
    docstring = ast.get_docstring(definition)
    if not docstring:
        yield definition, ["a docstring"]
    bases = getattr(module, definition.name).__mro__[1:]
    for method in definition.body:
        if not isinstance(method, ast.FunctionDef):
            continue
        if method.name == "__init__":
            yield definition, missing_parameters(method, docstring or "")
        elif method.name[0] != "_" and not any(hasattr(base, method.name) for base in bases):
            yield method, missing_from_function(method)


def faults_of_file(file):
    name = ".".join(file.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__")
    for node in ast.parse(file.read_text(encoding="utf-8")).body:
        if isinstance(node, ast.FunctionDef) and node.name[0] != "_":
            yield node, missing_from_function(node)
        elif isinstance(node, ast.ClassDef) and node.name[0] != "_":
            yield from faults_of_class(node, importlib.import_module(name))


def main():
    report = []
    for path in [Path(argument).resolve() for argument in sys.argv[1:]] or [SOURCE]:
        for file in sorted(path.rglob("*.py")) if path.is_dir() else [path]:
            for node, missing in faults_of_file(file):
                if missing:
                    report.append(f"{file}:{node.lineno}: {node.name} lacks {', '.join(missing)}")
    sys.exit("\n".join(report) or None)


if __name__ == "__main__":
    main()
