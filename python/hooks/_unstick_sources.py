"""The text of the modules that are compiled on first use, in order. cmake/python_hooks.cmake adds it here."""

SOURCES: dict[str, str] = {}
FUNCTIONS: list[str] = []  # Those of the library's that any module calls.
