from .search import for_all  # noqa: F401 (a fixture)
